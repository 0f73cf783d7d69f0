"""Lets a tensor's version count the writes through its `.data`, which PyTorch hides."""

import functools
from typing import Any

import torch


class _Tracked:
    @property
    def data(self: Any) -> torch.Tensor:
        return self.detach()

    @data.setter
    def data(self: Any, value: torch.Tensor) -> None:
        is_cast = value.dtype != self.dtype and value.is_meta == self.is_meta
        if value is not self and not is_cast:
            torch.autograd.graph.increment_version(self)
        # A draft cannot take values. The count has it refused later, with the reason.
        if value.is_meta or not self.is_meta:
            torch.Tensor.data.__set__(self, value)

    def __deepcopy__(self, memo: dict[int, Any]) -> torch.Tensor:
        """A draft's copy is a draft, but a copy of a live parameter is nothing to the engine."""
        copy = super().__deepcopy__(memo)  # type: ignore[misc]
        if not copy.is_meta:
            untrack(copy)
        return copy


class _TrackedTensor(_Tracked, torch.Tensor):
    """For a draft's buffers. It has a name of its own so that it can be pickled."""

    def __deepcopy__(self, _memo: dict[int, Any]) -> torch.Tensor:
        return self.clone()


@functools.cache
def _tracked_kind(kind: type) -> type:
    return _TrackedTensor if kind is torch.Tensor else type(kind.__name__, (_Tracked, kind), {})


def track(tensor: Any) -> None:
    if not isinstance(tensor, _Tracked):
        kind: type = type(tensor)
        tensor.__class__ = _tracked_kind(kind)


def untrack(tensor: Any) -> None:
    if isinstance(tensor, _Tracked):
        tensor.__class__ = type(tensor).__bases__[1]
