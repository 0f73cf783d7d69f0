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

_MOST_CACHED = 4096


def _describe_unusual(tensor: torch.Tensor) -> Tensor:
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
        key = tensor.dtype, tensor.shape, tensor.stride(), tensor.is_cuda
        known = self._described.get(key)
        if known is None:
            if len(self._described) == _MOST_CACHED:
                self._described.clear()
            device = Device(DeviceType.CUDA, tensor.device.index) if tensor.is_cuda else Device()
            view = Tensor.at(0, DTYPES[tensor.dtype], tensor.shape, tensor.stride(), device)._view
            known = self._described[key] = view, ctypes.byref(view)
        known[0].data = tensor.data_ptr()
        return known[1]
