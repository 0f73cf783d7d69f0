"""Refuses to compute with a weight that another stage trains: this rank's copy never changes."""

import contextlib
import functools
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import nn

from .reports import current


def _reads_values(function: Any, arguments: Any) -> bool:
    """Its shape, type and device are still true, as for `x.to(weight)` or `zeros_like(weight)`."""
    name = getattr(function, "__name__", "")
    if name == "to" or name.endswith("_as"):
        return isinstance(arguments[0], _Stale)
    return not (name.startswith("new") or name.endswith("_like"))


class _Stale(nn.Parameter):
    @classmethod
    def __torch_function__(
        cls, function: Any, _: Any, arguments: Any = (), options: Any = None
    ) -> Any:
        with torch._C.DisableTorchFunctionSubclass():
            result = function(*arguments, **(options or {}))
        is_computing = current.forward is not None and isinstance(result, torch.Tensor)
        if is_computing and _reads_values(function, arguments):
            raise RuntimeError(
                f"a layer or loss_fn uses parameter {cls.__name__}, across a cut, so it would see "
                "no update and give no gradient; use a module that holds it, which ties it"
            )
        return result


@functools.cache
def _stale_kind(name: str) -> type:
    return type(name, (_Stale,), {})


@contextlib.contextmanager
def refusing_use(names: Mapping[Any, str]) -> Iterator[None]:
    parameters = {p: name for p, name in names.items() if type(p) is nn.Parameter}
    for parameter, name in parameters.items():
        parameter.__class__ = _stale_kind(name)
    try:
        yield
    finally:
        for parameter in parameters:
            parameter.__class__ = nn.Parameter
