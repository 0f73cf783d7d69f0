"""What passes between layers is a tensor or a tuple of them. The engine knows them by name."""

from collections.abc import Sequence
from typing import Any

import torch

from .._abi import abi

MOST_TENSORS = 16

Name = bytes | None


class Ports:
    """A lone tensor travels as `single`, and a tuple's as `numbered`."""

    def __init__(self, title: str, single: Name = None) -> None:
        self.title, self.single = title, single
        self.numbered = [f"{title}[{index}]".encode() for index in range(MOST_TENSORS)]
        # The engine takes no data for differentiable, so this empty tensor goes with any that is.
        # Its last size has a bit for each, since a shape can be read without waiting for a GPU.
        self.marker = f"which of {title} require a gradient".encode()

    @property
    def names(self) -> list[str]:
        return [name.decode() for name in (self.single, *self.numbered) if name is not None]

    def pack(self, value: Any) -> list[tuple[Name, torch.Tensor]]:
        if isinstance(value, torch.Tensor):
            return [(self.single, value)]
        found = type(value).__name__
        if isinstance(value, tuple | list):
            tensors_only = all(isinstance(item, torch.Tensor) for item in value)
            if tensors_only and 0 < len(value) <= MOST_TENSORS:
                return list(zip(self.numbered, value, strict=False))
            found = f"({', '.join(type(item).__name__ for item in value)})"
        raise TypeError(
            f"{self.title} must be a tensor or a tuple of 1 to {MOST_TENSORS} tensors, not {found}"
        )

    def given(self, item: int) -> Sequence[Name]:
        if abi.work_has_input(item, self.single):
            return (self.single,)
        count = 0
        while count < MOST_TENSORS and abi.work_has_input(item, self.numbered[count]):
            count += 1
        return self.numbered[:count]


LABELS = Ports("the labels", single=b"labels")


def inputs_of(layer: int) -> Ports:
    return Ports(f"the input of layer {layer}")
