"""The public names that scripts import from DeepSpeed's `runtime`, at the same paths."""

from . import activation_checkpointing, dataloader, pipe, utils

__all__ = ["activation_checkpointing", "dataloader", "pipe", "utils"]
