"""Tensors that have a shape, a dtype and a device, but whose values are on another rank."""

import contextlib
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

_META = torch.device("meta")


class AbsentError(RuntimeError):
    """A model has needed values that this rank does not have."""


class _Rules(threading.local):
    """What an operation on an absent tensor does. With neither rule, it is an error."""

    gives_shapes = False
    values_of: Callable[["Absent"], torch.Tensor] | None = None


rules = _Rules()


@contextlib.contextmanager
def following_shapes() -> Iterator[None]:
    """Operations on absent tensors give absent tensors."""
    before, rules.gives_shapes = rules.gives_shapes, True
    try:
        yield
    finally:
        rules.gives_shapes = before


@contextlib.contextmanager
def supplying_weights(values_of: Callable[["Absent"], torch.Tensor]) -> Iterator[None]:
    """Unless shapes are being followed, operations ask `values_of` for what they lack."""
    before, rules.values_of = rules.values_of, values_of
    try:
        yield
    finally:
        rules.values_of = before


class Absent(torch.Tensor):
    title: str  # For errors.
    source: Any  # The weight for which it stands, if any.

    @staticmethod
    def of(
        shape: Sequence[int],
        dtype: torch.dtype,
        device: torch.device,
        title: str,
        source: Any = None,
    ) -> "Absent":
        made = torch.Tensor._make_wrapper_subclass(Absent, shape, dtype=dtype, device=device)
        made.title, made.source = title, source
        return made

    def __repr__(self) -> str:
        return f"Absent({self.title}, {list(self.shape)}, {self.dtype})"

    def __deepcopy__(self, _memo: dict[int, Any]) -> "Absent":
        copy = Absent.of(self.shape, self.dtype, self.device, self.title)
        copy.__dict__.update(self.__dict__)
        return copy

    @classmethod
    def __torch_function__(
        cls, function: Any, _types: Any, arguments: Any = (), options: Any = None
    ) -> Any:
        # A view would hold on to its base, which could then not be swapped for the real tensor.
        with torch._C.DisableTorchFunctionSubclass(), torch._C._AutoDispatchBelowADInplaceOrView():
            return function(*arguments, **(options or {}))

    @classmethod
    def __torch_dispatch__(
        cls, operation: Any, _types: Any, arguments: Any = (), options: Any = None
    ) -> Any:
        operands = arguments, options or {}
        first = next(part for part in tree_leaves(operands) if isinstance(part, Absent))
        if first is arguments[0] and _reads_only_the_form(operation):
            blank = torch.empty((), dtype=first.dtype, device=first.device).expand(first.shape)
            return operation(blank, *arguments[1:], **operands[1])
        if rules.gives_shapes:
            return _follow_shapes(operation, operands, first)
        if rules.values_of is None:
            raise missing(first, operation)
        arguments, options = tree_map_only(Absent, rules.values_of, operands)
        return operation(*arguments, **options)


def missing(tensor: Absent, operation: Any = "it") -> AbsentError:
    return AbsentError(f"{operation} needs the values of {tensor.title}, which another layer has")


def _reads_only_the_form(operation: Any) -> bool:
    name = operation.overloadpacket.__name__
    return name.startswith("new_") or name.endswith("_like")


def _follow_shapes(operation: Any, operands: Any, first: Absent) -> Any:
    originals = {}

    def on_meta(tensor: torch.Tensor) -> torch.Tensor:
        hollow = torch.empty(tensor.shape, dtype=tensor.dtype, device=_META)
        originals[id(hollow)] = hollow, tensor
        return hollow

    def off_meta(hollow: torch.Tensor) -> torch.Tensor:
        if id(hollow) in originals:  # The operation was in place.
            return originals[id(hollow)][1]
        return Absent.of(hollow.shape, hollow.dtype, first.device, title)

    title = first.title if first.source is None else f"a tensor made from {first.title}"
    arguments, options = tree_map_only(torch.Tensor, on_meta, operands)
    arguments, options = tree_map_only(torch.device, lambda _: _META, (arguments, options))
    try:
        result = operation(*arguments, **options)
    except (NotImplementedError, RuntimeError) as error:
        raise missing(first, operation) from error
    return tree_map_only(torch.Tensor, off_meta, result)
