"""The tensors that a forward holds at a cut, and their return to another rank's replay of it.

Both ranks are at the same line of the same code, so their variables have the same paths.
"""

import types
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from .absent import Absent, AbsentError

# A path's description is one of these kinds, with what it holds; or None if it cannot be carried.
Description = tuple[str, Any] | None

_PLAIN = (bool, int, float, str, type(None))
_OPAQUE = (nn.Module, type, types.ModuleType, types.FunctionType, types.MethodType)
_SEQUENCES = {"tuple": tuple, "list": list}


@dataclass
class Carried:
    """A tensor's elements in the order of its memory, without those that a broadcast repeats. With
    other strides than it had, a kernel could round differently.
    """

    elements: torch.Tensor
    device_type: str
    axes: list[int] | None = None
    shape: list[int] | None = None

    @staticmethod
    def of(tensor: torch.Tensor, device: torch.device) -> "Carried":
        kind, shape = tensor.device.type, list(tensor.shape)
        if tensor.is_contiguous():
            return Carried(tensor.to(device), kind)
        if not tensor.requires_grad:
            tensor = tensor[tuple(slice(1 if stride == 0 else None) for stride in tensor.stride())]
        order = sorted(range(tensor.dim()), key=tensor.stride, reverse=True)
        axes = [order.index(axis) for axis in range(len(order))]
        return Carried(tensor.permute(order).to(device), kind, axes, shape)

    def as_it_was(self) -> torch.Tensor:
        """Always a new object, which can be swapped."""
        tensor = self.elements.to(self.device_type)
        return (
            tensor.view_as(tensor)
            if self.axes is None
            else tensor.permute(self.axes).expand(self.shape)
        )


class Capture:
    """`known` has the ids of the tensors that every rank has already."""

    def __init__(
        self, roots: Sequence[dict[str, Any]], known: Collection[int], device: torch.device
    ) -> None:
        self._known, self._device, self._found = known, device, 0
        self._indices: dict[int, int] = {}
        self._visited: set[int] = set()
        self.tensors: list[Carried] = []
        self.paths = [self._with_tensors(variables) for variables in roots]

    def _with_tensors(self, variables: dict[str, Any]) -> dict[str, Description]:
        kept = {}
        for name, value in variables.items():
            before, description = self._found, self._describe(value)
            if self._found > before:
                kept[name] = description
        return kept

    def _describe(self, value: Any) -> Description:
        if isinstance(value, _PLAIN):
            return "plain", value
        if isinstance(value, torch.Tensor):
            return self._describe_tensor(value)
        if isinstance(value, tuple):
            return "tuple", [self._describe(item) for item in value]
        if id(value) in self._visited or isinstance(value, _OPAQUE):
            return None
        self._visited.add(id(value))
        if isinstance(value, list):
            return "list", [self._describe(item) for item in value]
        if isinstance(value, dict):
            keys = [key for key in value if isinstance(key, _PLAIN)]
            return "dict", {key: self._describe(value[key]) for key in keys}
        return "object", self._with_tensors(getattr(value, "__dict__", {}))

    def _describe_tensor(self, tensor: torch.Tensor) -> Description:
        if id(tensor) in self._known or isinstance(tensor, Absent | nn.Parameter):
            return None
        self._found += 1
        if self._indices.setdefault(id(tensor), len(self.tensors)) == len(self.tensors):
            self.tensors.append(Carried.of(tensor, self._device))
        return "tensor", self._indices[id(tensor)]


class Restoration:
    """Turns a replay's tensors into the captured ones in place, wherever else they are held. Lists,
    dictionaries and objects also get what the blocks that it passed over would have put in them.
    """

    def __init__(self, tensors: Sequence[Carried]) -> None:
        self._tensors = tensors
        self._placed: dict[int, torch.Tensor] = {}

    def restore(self, roots: Sequence[dict[str, Any]], paths: Sequence[Any]) -> None:
        if len(roots) != len(paths):
            raise AbsentError(
                "its stages reach the cut by other calls; give all ranks the same hooks"
            )
        for variables, described in zip(roots, paths, strict=True):
            for name, description in described.items():
                self._keep(name, variables.get(name), description)

    def _keep(self, name: str, present: Any, description: Description) -> None:
        if self._merge(name, present, description) is not present:
            raise AbsentError(f"`{name}` is not what it was on the stage before")

    def _merge(self, name: str, present: Any, description: Description) -> Any:
        """Gives what must stand in the place of `present`."""
        if description is None:
            return present
        kind, held = description
        if kind == "plain":
            return present if isinstance(present, _PLAIN) and present == held else held
        if kind == "tensor":
            return self._place(present, held)
        if kind in _SEQUENCES:
            return self._merge_sequence(name, present, _SEQUENCES[kind], held)
        if kind == "object" and not held and present is not None:
            return present  # Such as a set. It has no tensor, and the replay has made it too.
        if kind == "dict" and not isinstance(present, dict):
            present = {}
        elif kind == "object" and not hasattr(present, "__dict__"):
            raise AbsentError(f"a block has left an object in `{name}`, which cannot be carried")
        entries = present if kind == "dict" else vars(present)
        for key, part in held.items():
            merged = self._merge(name, entries.get(key), part)
            if key not in entries or merged is not entries[key]:
                entries[key] = merged
        return present

    def _merge_sequence(
        self, name: str, present: Any, kind: type[Any], held: list[Description]
    ) -> Any:
        items = list(present) if isinstance(present, kind) else []
        padded = items + [None] * (len(held) - len(items))
        merged = [self._merge(name, item, part) for item, part in zip(padded, held, strict=False)]
        if isinstance(present, list):
            present[:] = merged
            return present
        is_same = len(items) == len(merged) and all(a is b for a, b in zip(items, merged))
        return present if is_same and isinstance(present, kind) else kind(merged)

    def _place(self, present: Any, index: int) -> torch.Tensor:
        placed = self._placed.get(index)
        if present is placed and placed is not None:
            return placed
        if not isinstance(present, torch.Tensor):
            if placed is None:
                placed = self._placed[index] = self._tensors[index].as_it_was()
            return placed
        values = self._tensors[index].as_it_was() if placed is None else placed.view_as(placed)
        if isinstance(present, Absent):
            torch.utils.swap_tensors(present, values)
        elif values.requires_grad:
            present.copy_(values)  # Such as a running total, which began as a plain zero.
        else:
            present.data = values
        self._placed.setdefault(index, present)
        return present
