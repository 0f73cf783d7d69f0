"""Tensors whose memory the engine lends for one item, and at another address the next time.

A tensor and its views, such as those that autograd has saved, share one storage. So pointing that
storage at each loan moves them all, and keeps no memory alive in between.
"""

import contextlib
import functools
import gc
import weakref
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

_VIEWS = {"data", "T", "mT", "H", "mH", "real", "imag"}
_NEED_NO_VALUES = {
    "__len__",
    "data_ptr",
    "dim",
    "element_size",
    "get_device",
    "is_complex",
    "is_contiguous",
    "is_floating_point",
    "ndimension",
    "nelement",
    "numel",
    "register_hook",
    "register_post_accumulate_grad_hook",
    "requires_grad_",
    "size",
    "storage_offset",
    "stride",
    "untyped_storage",
}


def can_page() -> bool:
    return hasattr(torch.UntypedStorage, "_swap_data_ptr_")


def _needs_values(function: Any, arguments: Any, options: dict[str, Any]) -> bool:
    name = getattr(function, "__name__", "")
    if name in ("__get__", "__set__"):
        return function.__self__.__name__ in _VIEWS
    if name == "type":
        return len(arguments) + len(options) > 1
    if name in ("to", "type_as", "view_as", "expand_as", "reshape_as"):
        return isinstance(arguments[0], _Away)
    if name.startswith("new_") or name.endswith("_like"):
        return any(isinstance(each, _Away) for each in tree_leaves([arguments[1:], options]))
    return name not in _NEED_NO_VALUES


class _Away:
    """Joins a tensor's class while it has no memory, since PyTorch's kernels would not check."""

    _absence: str

    @classmethod
    def __torch_function__(
        cls, function: Any, _types: Any, arguments: Any = (), options: Any = None
    ) -> Any:
        if _needs_values(function, arguments, options or {}):
            raise RuntimeError(cls._absence)
        with torch._C.DisableTorchFunctionSubclass():
            return function(*arguments, **(options or {}))

    def __repr__(self: Any) -> str:
        return f"<a tensor of shape {list(self.shape)} and {self.dtype}, whose values are away>"


@functools.cache
def _away_kind(kind: type, absence: str) -> type:
    return type(kind.__name__, (_Away, kind), {"_absence": absence})


def has_values(tensor: torch.Tensor) -> bool:
    return not isinstance(tensor, _Away)


def guard(tensor: Any, absence: str) -> None:
    if not isinstance(tensor, _Away):
        kind: type = type(tensor)
        tensor.__class__ = _away_kind(kind, absence)


def unguard(tensor: Any) -> None:
    if isinstance(tensor, _Away):
        tensor.__class__ = type(tensor).__bases__[1]


class Page:
    """`tensor` has values only from `fill` to `empty`. Otherwise to use it raises `absence`."""

    def __init__(
        self, shape: Sequence[int], dtype: torch.dtype, device: torch.device, absence: str
    ) -> None:
        self._device, self._absence = device, absence
        self._bytes = torch.Size(shape).numel() * dtype.itemsize
        self._storage = self._storage_at(0, self._bytes)
        self._sharers: dict[int, weakref.ref[torch.Tensor]] = {}
        with torch.inference_mode(False):
            self.tensor = torch.empty(0, dtype=dtype, device=device).set_(self._storage, 0, shape)
        self.add_sharer(self.tensor)
        self.empty()

    @property
    def identity(self) -> int | None:
        """What `storage_of` gives for all that share it."""
        return self._storage._cdata

    def _storage_at(self, address: int, size: int) -> Any:
        return torch._C._construct_storage_from_data_pointer(address, self._device, size)

    def add_sharer(self, tensor: torch.Tensor) -> None:
        self._sharers[id(tensor)] = weakref.ref(tensor)

    def has_unknown_sharers(self) -> bool:
        known = sum(sharer() is not None for sharer in self._sharers.values())
        return torch._C._storage_Use_Count(self._storage._cdata) > known + 1

    def take_over(self, parameter: torch.Tensor) -> None:
        """Of an empty page. The parameter lets go of its own memory."""
        with torch._C.DisableTorchFunctionSubclass():
            parameter.data = self.tensor
        self.add_sharer(parameter)
        guard(parameter, self._absence)

    def fill(self, address: int) -> None:
        self._storage._swap_data_ptr_(self._storage_at(address, self._bytes))
        for sharer in self._sharers.values():
            unguard(sharer())

    def empty(self) -> None:
        for key, sharer in list(self._sharers.items()):
            if (tensor := sharer()) is None:
                del self._sharers[key]
            else:
                guard(tensor, self._absence)
        self._storage._swap_data_ptr_(self._storage_at(0, 0))


def storage_of(tensor: torch.Tensor) -> int | None:
    with torch._C.DisableTorchFunction():
        return torch._C._storage_id(tensor) if torch._C._has_storage(tensor) else None


def guard_kept_views(pages: Iterable[Page]) -> None:
    """Of empty pages. A layer or a hook may have kept a view, which only the collector can find."""
    shared = {page.identity: page for page in pages if page.has_unknown_sharers()}
    for each in gc.get_referrers(torch.Tensor, torch.nn.Parameter) if shared else ():
        if issubclass(type(each), torch.Tensor) and (page := shared.get(storage_of(each))):
            page.add_sharer(each)
    for page in shared.values():
        page.empty()


@contextlib.contextmanager
def among_new_objects() -> Iterator[None]:
    """Hides older objects from the collector, which then finds views at once."""
    if gc.get_freeze_count():  # The script has done so, and it is not to be undone.
        yield
        return
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()
