"""Nested values, such as dictionaries and tuples, with their tensors taken out."""

import dataclasses
import io
import pickle
import sys
from collections import UserDict
from collections.abc import Callable
from typing import Any

import torch

_CONTAINERS = (dict, list, tuple, UserDict)
_PLAIN_TYPES = (complex, range, slice, torch.device)


def _may_travel(thing: Any) -> bool:
    """Of what a pickle names. Unpickling runs no other code, whoever has sent the bytes."""
    if isinstance(thing, type):
        is_container = issubclass(thing, _CONTAINERS) or dataclasses.is_dataclass(thing)
        return is_container or thing in _PLAIN_TYPES
    return isinstance(thing, torch.dtype)


class _Writer(pickle.Pickler):
    def reducer_override(self, thing: Any) -> Any:
        if not _may_travel(thing) and not _may_travel(type(thing)):
            raise pickle.PicklingError(f"it holds a {type(thing).__name__}")
        return NotImplemented


class _Reader(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        thing: Any = sys.modules.get(module)
        for part in name.split("."):
            thing = getattr(thing, part, None)
        if not _may_travel(thing):
            raise pickle.UnpicklingError(f"{module}.{name} is no container that this rank knows")
        return thing


def write_outline(value: Any, stand_in: Callable[[Any], Any], title: str) -> bytes:
    """All of a value but the parts for which `stand_in` gives something other than None."""
    outline = io.BytesIO()
    writer = _Writer(outline, pickle.HIGHEST_PROTOCOL)
    writer.persistent_id = stand_in  # type: ignore[method-assign]
    try:
        writer.dump(value)
    except (pickle.PicklingError, AttributeError) as error:
        raise TypeError(
            f"{title} cannot travel between ranks: {error}. Tensors, numbers, strings and None can, "
            "in tuples, lists, dictionaries and importable dataclasses"
        ) from None
    return outline.getvalue()


def read_outline(outline: bytes, fill_in: Callable[[Any], Any]) -> Any:
    reader = _Reader(io.BytesIO(outline))
    reader.persistent_load = fill_in  # type: ignore[method-assign]
    return reader.load()


def flatten(value: Any, title: str) -> tuple[bytes, list[torch.Tensor]]:
    """Gives a value's outline, and each of its tensors once."""
    tensors: list[torch.Tensor] = []
    indices: dict[int, int] = {}

    def index_of(part: Any) -> int | None:
        if not isinstance(part, torch.Tensor):
            return None
        if indices.setdefault(id(part), len(tensors)) == len(tensors):
            tensors.append(part)
        return indices[id(part)]

    return write_outline(value, index_of, title), tensors


def unflatten(outline: bytes, tensors: list[torch.Tensor]) -> Any:
    return read_outline(outline, tensors.__getitem__)
