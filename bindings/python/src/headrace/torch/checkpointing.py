"""DeepSpeed's activation checkpointing, for use in a layer or as `activation_checkpoint_func`."""

from collections.abc import Callable
from typing import Any

import torch.utils.checkpoint

__all__ = ["checkpoint", "configure", "non_reentrant_checkpoint"]


def checkpoint(function: Callable[..., Any], *arguments: Any) -> Any:
    """Keeps only the arguments, and calls the function again in the backward."""
    return torch.utils.checkpoint.checkpoint(function, *arguments, use_reentrant=False)


def non_reentrant_checkpoint(function: Callable[..., Any], *arguments: Any) -> Any:
    return checkpoint(function, *arguments)


def configure(*_arguments: Any, **_options: Any) -> None:
    """Does nothing: the config's `cpu_checkpointing` chooses where activations are kept."""
