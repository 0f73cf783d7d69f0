"""Tensors between PyTorch and the engine, in a few microseconds each."""

import ctypes
from collections.abc import Callable
from typing import Any

import torch

from .._dlpack import DLTensor
from ..tensor import Device, DeviceType, DType, Tensor

DTYPES = {
    torch.int8: DType.I8,
    torch.int16: DType.I16,
    torch.int32: DType.I32,
    torch.int64: DType.I64,
    torch.uint8: DType.U8,
    torch.uint16: DType.U16,
    torch.float16: DType.F16,
    torch.float32: DType.F32,
    torch.float64: DType.F64,
    torch.bfloat16: DType.BF16,
    torch.bool: DType.BOOL,
}

NARROW_TYPES = (torch.float16, torch.bfloat16)

_MOST_CACHED = 4096


def generators_of(device: torch.device) -> list[torch.Generator]:
    """A layer on a GPU may draw on the CPU too, as to decide whether it is dropped."""
    on_gpu = [torch.cuda.default_generators[device.index]] if device.type == "cuda" else []
    return [torch.default_generator, *on_gpu]


def is_dense(tensor: torch.Tensor) -> bool:
    """Whether its elements are all that there is to it, and lie in its own memory."""
    is_wrapper = type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
    is_special = tensor.is_nested or tensor.is_quantized or is_wrapper
    return tensor.layout == torch.strided and not is_special


def describe_form(tensor: torch.Tensor) -> str:
    """Of one that is not dense."""
    if tensor.is_nested or tensor.is_quantized:
        return "a nested tensor" if tensor.is_nested else "a quantized tensor"
    if tensor.layout == torch.strided:
        return f"a {type(tensor).__name__}"
    return f"a {str(tensor.layout).removeprefix('torch.')} tensor"


def dense_parts(tensor: torch.Tensor) -> list[torch.Tensor]:
    tensor = tensor.detach()
    if is_dense(tensor):
        return [tensor]
    if tensor.is_nested:
        return list(tensor.unbind())
    if tensor.layout == torch.strided:
        return [tensor.dequantize()]
    entries = tensor.to_sparse()
    return [entries._indices(), entries._values()]


def bytes_of(tensor: torch.Tensor) -> torch.Tensor:
    """A dense tensor's, flat. They are its own memory if that is contiguous."""
    plain = tensor.detach().resolve_conj().resolve_neg().contiguous()
    return plain.as_strided([plain.numel()], [1]).view(torch.uint8)


def are_equal(first: torch.Tensor | None, second: torch.Tensor | None) -> bool:
    """Bit for bit, so a NaN equals itself."""
    if first is None or second is None:
        return first is second
    if (first.dtype, first.layout, first.shape) != (second.dtype, second.layout, second.shape):
        return False
    pairs = zip(dense_parts(first), dense_parts(second), strict=True)
    return all(torch.equal(bytes_of(one), bytes_of(other).to(one.device)) for one, other in pairs)


def _check_can_travel(tensor: torch.Tensor) -> None:
    if not is_dense(tensor):
        raise TypeError(
            f"{describe_form(tensor)} cannot be data or cross a cut; pass it as a dense one, or "
            "pass its parts, such as indices and values, and join them in the layer"
        )
    if tensor.is_meta:
        raise TypeError("a tensor on the meta device has no values, to be data or to cross a cut")


def _describe_unusual(tensor: torch.Tensor) -> Tensor:
    _check_can_travel(tensor)
    if tensor.is_complex() and tensor.requires_grad:
        raise TypeError("a complex tensor's gradient cannot cross a cut; pass torch.view_as_real")
    # PyTorch may keep a conjugation or a change of sign as a flag, apart from the memory.
    return Tensor.of(tensor.detach().resolve_conj().resolve_neg())


class Bridge:
    """A steady step meets the same buffers and shapes again, so their descriptions are kept."""

    def __init__(self) -> None:
        self._view = DLTensor()
        self._place = ctypes.byref(self._view)
        self._borrowed: dict[object, torch.Tensor] = {}
        self._described: dict[object, tuple[DLTensor, object]] = {}

    def borrow(self, lend: Callable[..., Any], item: int, which: object) -> torch.Tensor:
        """What a C function lends. It keeps nothing alive, so it must not outlast the loan."""
        lend(item, which, self._place)
        view = self._view
        key = (view.data, view.dtype, *view.shape[: view.ndim])
        tensor = self._borrowed.get(key)
        if tensor is None:
            if len(self._borrowed) == _MOST_CACHED:
                self._borrowed.clear()
            # Training may meet the same buffer, and could not use an inference tensor.
            with torch.inference_mode(False):
                tensor = self._borrowed[key] = torch.from_dlpack(Tensor(view, owner=None))
        return tensor

    def describe(self, tensor: torch.Tensor) -> object:
        """For a C function that copies the tensor. The next one like it overwrites this."""
        if tensor.dtype not in DTYPES or tensor.is_neg():
            return _describe_unusual(tensor)
        try:
            address = tensor.data_ptr()
            key = tensor.dtype, tensor.shape, tensor.stride(), tensor.is_cuda
        except RuntimeError:
            return _describe_unusual(tensor)
        if not address:
            _check_can_travel(tensor)
        known = self._described.get(key)
        if known is None:
            if len(self._described) == _MOST_CACHED:
                self._described.clear()
            device = Device(DeviceType.CUDA, tensor.device.index) if tensor.is_cuda else Device()
            view = Tensor.at(0, DTYPES[tensor.dtype], tensor.shape, tensor.stride(), device)._view
            known = self._described[key] = view, ctypes.byref(view)
        known[0].data = address
        return known[1]
