"""DLPack's structures and capsules."""

import ctypes
import sys
import threading
from ctypes import POINTER, c_char_p, c_int32, c_int64, c_uint32, c_uint64, c_void_p, py_object
from typing import Any, NamedTuple

READ_ONLY = 1


class DLDevice(ctypes.Structure):
    _fields_ = (("device_type", c_int32), ("device_id", c_int32))


class DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("device", DLDevice),
        ("ndim", c_int32),
        ("dtype", c_uint32),  # On a little-endian machine, a DLDataType is a headrace_dtype.
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


class DLManagedTensor(ctypes.Structure):
    _fields_ = (("dl_tensor", DLTensor), ("manager_ctx", c_void_p), ("deleter", c_void_p))


class DLManagedTensorVersioned(ctypes.Structure):
    _fields_ = (
        ("major", c_uint32),
        ("minor", c_uint32),
        ("manager_ctx", c_void_p),
        ("deleter", c_void_p),
        ("flags", c_uint64),
        ("dl_tensor", DLTensor),
    )


# A capsule keeps the pointer to its name, so these must never be freed.
_NAMES = {DLManagedTensor: b"dltensor", DLManagedTensorVersioned: b"dltensor_versioned"}


def process_function(name: str, result: Any, *parameters: Any) -> Any:
    """One of Python's or the C library's, with a signature that no other package can change."""
    return ctypes.PYFUNCTYPE(result, *parameters)((name, ctypes.pythonapi))


_new_capsule = process_function("PyCapsule_New", py_object, c_void_p, c_char_p, c_void_p)
_capsule_pointer = process_function("PyCapsule_GetPointer", c_void_p, py_object, c_char_p)
_capsule_is_valid = process_function("PyCapsule_IsValid", ctypes.c_int, py_object, c_char_p)
_calloc = process_function("calloc", c_void_p, ctypes.c_size_t, ctypes.c_size_t)
_free = process_function("free", None, c_void_p)

# A consumer calls the deleter on any thread, while an exception unwinds or Python shuts down, where
# a callback into Python would lose the exception or crash. So the deleter is C's time(), which just
# overwrites the first word of the structure, and release_exports looks for that mark.
_MARK_AS_DELETED = ctypes.cast(process_function("time", c_int64, c_void_p), c_void_p).value


class _Export(NamedTuple):
    capsule: object
    name: bytes
    address: int
    first_word: int
    owner: object

    def is_over(self) -> bool:
        if c_uint64.from_address(self.address).value != self.first_word:
            return True
        only_ours = sys.getrefcount(self.capsule) == _LONE_REFERENCES
        return only_ours and bool(_capsule_is_valid(self.capsule, self.name))


def _lone_references() -> int:
    export = _Export(object(), b"", 0, 0, None)
    return sys.getrefcount(export.capsule)


_LONE_REFERENCES = _lone_references()


class _Exports:
    """Keeps the owner of each exported view alive until its consumer has let go."""

    def __init__(self) -> None:
        self.by_address: dict[int, _Export] = {}
        self.sweep_at = 0
        self.has_grown = False
        self.sweeping = threading.Lock()

    def add(self, export: _Export) -> None:
        if len(self.by_address) >= self.sweep_at:
            self.sweep()
        self.by_address[export.address] = export
        self.has_grown = True

    def sweep(self) -> None:
        # Releasing an owner can lead here again.
        if not self.by_address or sys.is_finalizing() or not self.sweeping.acquire(blocking=False):
            return
        try:
            self.has_grown = False
            for address, export in self.by_address.copy().items():
                if export.is_over():
                    del self.by_address[address]
                    _free(address)
            self.sweep_at = 2 * len(self.by_address)
        finally:
            self.sweeping.release()


# Nothing waits for the end of a view without an owner, so those are swept only as they pile up.
_owning, _unowned = _Exports(), _Exports()
# These keep memory from the engine's pools, which want it back soon.
_holding = _Exports()
_FEW_HOLDS = 256


def release_exports(owners: tuple[_Exports, ...] = (_holding, _owning)) -> None:
    # Bound early, since a finalizer may call this when the module's names are gone.
    for exports in owners:
        exports.sweep()


def release_holds() -> None:
    """For every item. A host that makes no arrays, or keeps many, does not pay for a look at each."""
    if _holding.has_grown and len(_holding.by_address) <= _FEW_HOLDS:
        _holding.sweep()


class Hold(NamedTuple):
    """The owner of an export from a work item. The engine keeps what the host attached or bound."""

    memory: object
    engine: object


def to_capsule(
    view: DLTensor, shape: tuple[int, ...], owner: object, flags: int, versioned: bool
) -> object:
    kind: Any = DLManagedTensorVersioned if versioned else DLManagedTensor
    strides = tuple(view.strides[: len(shape)]) if view.strides else _row_major_strides(shape)
    sizes_type = c_int64 * (2 * len(shape))
    # Not Python's memory, which could go before the consumer does when Python shuts down.
    address = _calloc(1, ctypes.sizeof(kind) + ctypes.sizeof(sizes_type))
    if not address:
        raise MemoryError
    sizes = sizes_type.from_address(address + ctypes.sizeof(kind))
    sizes[:] = [*shape, *strides]
    managed = kind.from_address(address)
    managed.dl_tensor = view
    managed.dl_tensor.shape = sizes
    managed.dl_tensor.strides = ctypes.cast(
        ctypes.addressof(sizes) + len(shape) * ctypes.sizeof(c_int64), POINTER(c_int64)
    )
    managed.deleter = _MARK_AS_DELETED
    if versioned:
        managed.major, managed.flags = 1, flags
    capsule = _new_capsule(address, _NAMES[kind], None)
    first_word = c_uint64.from_address(address).value
    exports = _unowned if owner is None else _holding if isinstance(owner, Hold) else _owning
    exports.add(_Export(capsule, _NAMES[kind], address, first_word, owner))
    return capsule


def from_capsule(capsule: object) -> tuple[DLTensor, int]:
    """The view and its flags. The capsule is not consumed, so it keeps the memory alive."""
    for kind, name in _NAMES.items():
        if _capsule_is_valid(capsule, name):
            managed = kind.from_address(_capsule_pointer(capsule, name))
            return DLTensor.from_buffer_copy(managed.dl_tensor), getattr(managed, "flags", 0)
    raise BufferError("__dlpack__ gave no DLPack capsule")


def _row_major_strides(shape: tuple[int, ...]) -> tuple[int, ...]:
    strides, stride = [], 1
    for size in reversed(shape):
        strides.append(stride)
        stride *= max(size, 1)
    return tuple(reversed(strides))
