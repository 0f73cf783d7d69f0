"""DeepSpeed's names for ZeRO 3. Under any other stage they do nothing."""

import contextlib
import warnings
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import nn
from torch.nn.modules.module import register_module_parameter_registration_hook

from ._paging import open_pagings
from .reports import current

__all__ = ["GatheredParameters", "Init"]

_BYTES_WORTH_A_WARNING = 1 << 28


@contextlib.contextmanager
def GatheredParameters(
    params: torch.Tensor | Iterable[torch.Tensor] | None,
    modifier_rank: int | None = None,
    fwd_module: nn.Module | None = None,
    enabled: bool = True,
) -> Iterator[None]:
    """Gives these parameters their values for a block. All ranks enter it, each with any or none.

    What a rank writes is kept. If several write to one parameter, replica `modifier_rank`'s values
    count, or else the lowest one's. In a layer it does nothing, whatever `fwd_module` is: a layer
    has the parameters that it holds, and no others.
    """
    is_in_run = current.replicas is not None
    pagings = open_pagings() if enabled and not is_in_run else []
    wanted = [params] if isinstance(params, torch.Tensor) else list(params or ())
    owners = [paging for paging in pagings if any(map(paging.has, wanted))]
    with contextlib.ExitStack() as stack:
        # A rank that wants none must still give its shards to those that do.
        for paging in owners or pagings[-1:]:
            stack.enter_context(paging.gathering(wanted, modifier_rank))
        yield


@contextlib.contextmanager
def Init(*_arguments: Any, enabled: bool = True, **_options: Any) -> Iterator[None]:
    """Changes nothing: `initialize` builds LayerSpecs and the layers of `from_pretrained` one at a
    time anyway, and no rank knows its layers before that. It warns of a large model that is built
    whole.
    """
    built = 0

    def count(_module: nn.Module, _name: str, parameter: nn.Parameter) -> None:
        nonlocal built
        before, built = built, built + (0 if parameter.is_meta else parameter.nbytes)
        if enabled and before <= _BYTES_WORTH_A_WARNING < built:
            warnings.warn(
                "these modules are whole on every rank until initialize; to build a layer at a "
                "time, pass LayerSpecs, or use headrace.torch.from_pretrained",
                stacklevel=2,
            )

    with register_module_parameter_registration_hook(count):
        yield
