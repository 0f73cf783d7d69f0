"""What passes between layers may be nested. The engine knows only its tensors, by name."""

from collections.abc import Callable
from typing import Any

import torch

from .._abi import abi
from ._nesting import flatten, unflatten

MOST_TENSORS = 32

Name = bytes | None


class Ports:
    """A lone tensor travels as `single`, and those of any other value as `numbered`. Unless that is
    a plain sequence of them, the rest of it travels as the bytes of `outline`.
    """

    def __init__(self, title: str, single: Name = None, most_tensors: int = MOST_TENSORS) -> None:
        self.title, self.single = title, single
        self.numbered = [f"{title}[{index}]".encode() for index in range(most_tensors)]
        self.outline = f"the outline of {title}".encode()
        # The engine takes no data for differentiable, so this empty tensor goes with any that is.
        # Its last size has a bit for each, since a shape can be read without waiting for a GPU.
        self.marker = f"which of {title} require a gradient".encode()

    @property
    def names(self) -> list[str]:
        names = self.single, self.outline, *self.numbered
        return [name.decode() for name in names if name is not None]

    def pack(self, value: Any, device: torch.device) -> list[tuple[Name, torch.Tensor]]:
        """Any outline comes last, and is on `device`."""
        if isinstance(value, torch.Tensor):
            return [(self.single, value)]
        outline, tensors = None, value
        is_sequence = isinstance(value, tuple | list) and len(value) > 0
        if not (is_sequence and all(isinstance(item, torch.Tensor) for item in value)):
            outline, tensors = flatten(value, self.title)
        if len(tensors) > len(self.numbered):
            raise TypeError(
                f"{self.title} has {len(tensors)} tensors, and the limit is {len(self.numbered)}"
            )
        packed: list[tuple[Name, torch.Tensor]] = list(zip(self.numbered, tensors, strict=False))
        if outline is not None:
            as_bytes = torch.frombuffer(bytearray(outline), dtype=torch.uint8)
            packed.append((self.outline, as_bytes.to(device)))
        return packed

    def unpack(self, item: int, read: Callable[[int, Name], torch.Tensor]) -> Any:
        """`read` gives one of an item's inputs. Gives None if it has none of these."""
        if abi.work_has_input(item, self.single):
            return read(item, self.single)
        tensors = []
        for name in self.numbered:
            if not abi.work_has_input(item, name):
                break
            tensors.append(read(item, name))
        if not abi.work_has_input(item, self.outline):
            return tuple(tensors) or None
        outline = bytearray(len(as_bytes := read(item, self.outline)))
        torch.frombuffer(outline, dtype=torch.uint8).copy_(as_bytes)
        return unflatten(bytes(outline), tensors)


LABELS = Ports("the labels", single=b"labels")


def inputs_of(layer: int, most_tensors: int = MOST_TENSORS) -> Ports:
    """The limit is for what layers give. That of the data is fixed."""
    return Ports(f"the input of layer {layer}", None, most_tensors if layer else MOST_TENSORS)
