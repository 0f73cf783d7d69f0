"""Views of memory, which other libraries take and give by DLPack or the buffer protocol."""

from __future__ import annotations

import ctypes
import enum
from collections.abc import Sequence
from ctypes import c_int, c_int64, c_ssize_t, c_void_p, py_object
from types import SimpleNamespace
from typing import Any, NamedTuple, Protocol

from . import _dlpack, _raw
from ._abi import abi
from ._dlpack import DLDevice, DLTensor
from .errors import ArgumentError, OrderError

MAX_DIMENSIONS = _raw.HEADRACE_MAX_DIMENSIONS


class DType(enum.IntEnum):
    """DLPack's type as one integer: code | bits << 8 | lanes << 16."""

    I8 = _raw.HEADRACE_DTYPE_I8
    I16 = _raw.HEADRACE_DTYPE_I16
    I32 = _raw.HEADRACE_DTYPE_I32
    I64 = _raw.HEADRACE_DTYPE_I64
    U8 = _raw.HEADRACE_DTYPE_U8
    U16 = _raw.HEADRACE_DTYPE_U16
    F16 = _raw.HEADRACE_DTYPE_F16
    F32 = _raw.HEADRACE_DTYPE_F32
    F64 = _raw.HEADRACE_DTYPE_F64
    BF16 = _raw.HEADRACE_DTYPE_BF16
    BOOL = _raw.HEADRACE_DTYPE_BOOL

    @classmethod
    def _missing_(cls, value: object) -> DType | None:
        """Types without a name can travel too."""
        if not isinstance(value, int):
            return None
        unnamed = int.__new__(cls, value)
        unnamed._name_, unnamed._value_ = hex(value), value
        return unnamed

    @property
    def itemsize(self) -> int:
        return (self >> 8 & 0xFF) * (self >> 16) // 8


_FORMATS = {
    DType.I8: "b",
    DType.I16: "h",
    DType.I32: "i",
    DType.I64: "q",
    DType.U8: "B",
    DType.U16: "H",
    DType.F16: "e",
    DType.F32: "f",
    DType.F64: "d",
    DType.BOOL: "?",
}
_TYPE_CODES = {"bhilq": 0, "BHILQ": 1, "efd": 2, "?": 6}
_NUMPY_KINDS = {0: "i", 1: "u", 2: "f", 5: "c", 6: "b"}

# Their arrays must never change, which their capsules do not say.
_IMMUTABLE_LIBRARIES = frozenset({"jax", "jaxlib", "tensorflow"})


class DeviceType(enum.IntEnum):
    CPU = 1
    CUDA = 2


class Device(NamedTuple):
    type: int = DeviceType.CPU
    id: int = 0


class SupportsDLPack(Protocol):
    def __dlpack__(self) -> Any: ...


# Or anything else with the buffer protocol, for which Python 3.10 has no type.
TensorLike = SupportsDLPack | memoryview | bytes | bytearray


class Loan(Protocol):
    @property
    def is_over(self) -> bool: ...

    def _hold(self, view: DLTensor) -> object: ...


class Tensor:
    """A view that owns no memory. `numpy.asarray` and any library's `from_dlpack` take it.

    One that a work item lends can be used until the item is handed back. An array made from it
    keeps the memory from reuse for as long as it lives.
    """

    __slots__ = ("_loan", "_owner", "_view", "readonly", "shape")

    def __init__(
        self, view: DLTensor, owner: object, readonly: bool = False, loan: Loan | None = None
    ) -> None:
        self._view, self._owner, self._loan = view, owner, loan
        self.readonly = readonly
        self.shape: tuple[int, ...] = tuple(view.shape[: view.ndim]) if view.ndim else ()

    @staticmethod
    def of(source: TensorLike) -> Tensor:
        """A view of anything that has `__dlpack__` or the buffer protocol, which it keeps alive."""
        if isinstance(source, Tensor):
            return source
        if not hasattr(source, "__dlpack__"):
            return _of_buffer(memoryview(source))
        exporter: Any = source
        try:
            capsule = exporter.__dlpack__(max_version=(1, 0))
        except TypeError:
            capsule = exporter.__dlpack__()
        view, flags = _dlpack.from_capsule(capsule)
        is_immutable = type(source).__module__.partition(".")[0] in _IMMUTABLE_LIBRARIES
        return Tensor(view, capsule, readonly=is_immutable or bool(flags & _dlpack.READ_ONLY))

    @staticmethod
    def wrap(buffer: Any, dtype: DType, shape: Sequence[int]) -> Tensor:
        """A view of a contiguous buffer's bytes, as any type and shape."""
        flat = _of_buffer(memoryview(buffer).cast("B"))
        view, sizes = DLTensor(), dimensions(shape)
        abi.tensor_wrap(flat.address, dtype, len(sizes), sizes, ctypes.byref(view))
        tensor = Tensor(view, (flat, sizes), flat.readonly)
        if min(shape, default=0) < 0 or tensor.nbytes != flat.nbytes:
            raise ArgumentError(f"{flat.nbytes} bytes are not {dtype.name} {list(shape)}")
        return tensor

    @staticmethod
    def at(
        address: int,
        dtype: DType,
        shape: Sequence[int],
        strides: Sequence[int] | None = None,
        device: Device = Device(),  # noqa: B008 (It is immutable.)
    ) -> Tensor:
        """A view of raw memory, which the caller keeps valid. Strides count elements."""
        if strides is not None and len(strides) != len(shape):
            raise ArgumentError(f"a shape of {list(shape)} cannot have strides {list(strides)}")
        steps = None if strides is None else dimensions(strides)
        view = DLTensor(address, DLDevice(*device), len(shape), dtype, dimensions(shape), steps)
        return Tensor(view, None)

    @property
    def dtype(self) -> DType:
        return DType(abi.tensor_dtype(ctypes.byref(self._view)))

    @property
    def device(self) -> Device:
        return Device(self._view.device.device_type, self._view.device.device_id)

    @property
    def size(self) -> int:
        """The number of elements."""
        return abi.tensor_elements(ctypes.byref(self._valid_view()))

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def address(self) -> int:
        """The raw pointer to the first element, on any device."""
        view = self._valid_view()
        return (view.data or 0) + view.byte_offset

    def memory(self) -> memoryview[Any]:
        """The elements of a contiguous CPU tensor, flat. For a type that Python lacks, the bytes."""
        if self.device.type != DeviceType.CPU:
            raise BufferError("the tensor is not in CPU memory; use its address, or DLPack")
        if not self._is_contiguous():
            raise BufferError("the tensor is not contiguous")
        block: Any = (ctypes.c_char * self.nbytes).from_address(self.address)
        block.owner = self._keeper()
        memory: Any = memoryview(block).cast("B")
        code = _FORMATS.get(self.dtype, "B")
        memory = memory if code == "e" else memory.cast(code)
        return memory.toreadonly() if self.readonly else memory

    def __dlpack__(
        self,
        *,
        stream: object = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        """On a GPU the memory is ready in the order of the item's stream, whatever `stream` is."""
        if copy or (dl_device is not None and tuple(dl_device) != self.device):
            raise BufferError("a Headrace tensor can be shared, but does not copy or move itself")
        flags = _dlpack.READ_ONLY if self.readonly else 0
        versioned = max_version is not None and max_version[0] >= 1
        return _dlpack.to_capsule(self._valid_view(), self.shape, self._keeper(), flags, versioned)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.device

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        """A NumPy array over the same memory, unless a copy is asked for or needed."""
        import numpy

        if self.device.type != DeviceType.CPU:
            raise BufferError("the tensor is not in CPU memory; take it by DLPack, and copy it")
        view, element = self._valid_view(), _numpy_type(self.dtype)
        strides = view.strides[: view.ndim] if view.strides else None
        memory = SimpleNamespace(owner=self._keeper())
        # As opaque elements, because the interface has no name for BF16.
        memory.__array_interface__ = {
            "version": 3,
            "data": (self.address, self.readonly),
            "typestr": f"|V{element.itemsize}",
            "shape": self.shape,
            "strides": tuple(step * element.itemsize for step in strides) if strides else None,
        }
        array = (
            numpy.asarray(memory).view(element) if self.size else numpy.empty(self.shape, element)
        )
        if copy is None:
            return numpy.asarray(array, dtype)
        return numpy.array(array, dtype, copy=copy)

    def __repr__(self) -> str:
        return f"Tensor({self.dtype.name}, {list(self.shape)}, device={tuple(self.device)})"

    def _valid_view(self) -> DLTensor:
        if self._loan is not None and self._loan.is_over:
            raise OrderError("the work item that lent this tensor has been handed back")
        return self._view

    def _keeper(self) -> object:
        """What an array over this memory must keep alive."""
        return self._owner if self._loan is None else self._loan._hold(self._valid_view())

    def _is_contiguous(self) -> bool:
        strides, expected = self._valid_view().strides, 1
        for axis in reversed(range(len(self.shape) if strides else 0)):
            if self.shape[axis] > 1 and strides[axis] != expected:
                return False
            expected *= self.shape[axis]
        return True

    @property
    def _as_parameter_(self) -> object:
        """What ctypes passes for this object."""
        return ctypes.byref(self._view)


def readable(source: TensorLike) -> Tensor:
    tensor = Tensor.of(source)
    tensor._valid_view()
    return tensor


def writable(source: TensorLike) -> Tensor:
    tensor = readable(source)
    if tensor.readonly:
        raise ArgumentError(
            "the engine writes to this tensor, but it is read-only or immutable; give it a copy "
            "that may change, such as numpy.array(values), and read that"
        )
    return tensor


def _numpy_type(dtype: DType) -> Any:
    import numpy

    if dtype == DType.BF16:
        try:
            import ml_dtypes
        except ImportError:
            raise TypeError("NumPy has no BF16 unless the package ml_dtypes is installed") from None
        return numpy.dtype(ml_dtypes.bfloat16)
    kind = _NUMPY_KINDS.get(dtype & 0xFF)
    if kind is None or dtype >> 16 != 1:
        raise TypeError(f"NumPy has no type for {dtype.name}")
    return numpy.dtype(f"{kind}{dtype.itemsize}")


def dimensions(shape: Sequence[int]) -> ctypes.Array[c_int64]:
    return (c_int64 * len(shape))(*shape)


class _Buffer(ctypes.Structure):
    """Py_buffer, of which only the address is needed."""

    _fields_ = (("address", c_void_p), ("rest", c_ssize_t * 15))


_get_buffer = _dlpack.process_function("PyObject_GetBuffer", c_int, py_object, c_void_p, c_int)
_release_buffer = _dlpack.process_function("PyBuffer_Release", None, c_void_p)
_WITH_STRIDES = 0x18


def _of_buffer(memory: memoryview) -> Tensor:
    letter = memory.format.lstrip("@=<")
    codes = [code for letters, code in _TYPE_CODES.items() if letter in list(letters)]
    byte_strides = memory.strides or ()
    if not codes or any(stride % memory.itemsize for stride in byte_strides):
        raise BufferError(f"a buffer of format {memory.format!r} with such strides is no tensor")
    buffer = _Buffer()
    _get_buffer(memory, ctypes.byref(buffer), _WITH_STRIDES)
    address = buffer.address
    _release_buffer(ctypes.byref(buffer))  # The memoryview holds the memory in place.
    dtype = DType(codes[0] | 8 * memory.itemsize << 8 | 1 << 16)
    strides = [stride // memory.itemsize for stride in byte_strides]
    tensor = Tensor.at(address, dtype, memory.shape or (), strides)
    tensor._owner, tensor.readonly = memory, memory.readonly
    return tensor
