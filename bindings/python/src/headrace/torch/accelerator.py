"""DeepSpeed's way to name the CPU or the GPU, whichever `initialize` takes by default."""

import functools
import os
import resource
from pathlib import Path
from typing import Any

import torch

from ..errors import UnavailableError
from ..library import describe_backend
from ._distributed import local_rank

__all__ = ["get_accelerator"]


def has_cuda() -> bool:
    try:
        return torch.cuda.is_available() and bool(describe_backend("cuda"))
    except UnavailableError:
        return False


class _Accelerator:
    """What it does not define is that of its module: torch.cpu or torch.cuda."""

    _name: str

    def __getattr__(self, name: str) -> Any:
        return getattr(getattr(torch, self._name), name)

    def current_device_name(self) -> str:
        return self.device_name(self.current_device())

    def on_accelerator(self, tensor: torch.Tensor) -> bool:
        return tensor.device.type == self._name

    def is_fp16_supported(self) -> bool:
        return True

    def supported_dtypes(self) -> list[torch.dtype]:
        return [torch.float32, torch.float16, *[torch.bfloat16] * self.is_bf16_supported()]


class _Cuda(_Accelerator):
    _name = "cuda"

    def device_name(self, device_index: int | None = None) -> str:
        return "cuda" if device_index is None else f"cuda:{device_index}"

    def communication_backend_name(self) -> str:
        return "nccl"

    def total_memory(self, device_index: int | None = None) -> int:
        return torch.cuda.get_device_properties(device_index).total_memory

    def pin_memory(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor.pin_memory()


class _Cpu(_Accelerator):
    """Its memory is the process's resident set."""

    _name = "cpu"

    def device_name(self, device_index: int | None = None) -> str:
        return "cpu"

    def current_device(self) -> int:
        return local_rank()

    def communication_backend_name(self) -> str:
        return "gloo"

    def is_bf16_supported(self) -> bool:
        return True

    def manual_seed(self, seed: int) -> None:
        torch.manual_seed(seed)

    manual_seed_all = manual_seed

    def initial_seed(self) -> int:
        return torch.initial_seed()

    def get_rng_state(self, device_index: int | None = None) -> torch.Tensor:
        return torch.get_rng_state()

    def set_rng_state(self, new_state: torch.Tensor, device_index: int | None = None) -> None:
        torch.set_rng_state(new_state)

    def pin_memory(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor

    def empty_cache(self) -> None:
        """PyTorch keeps none on the CPU."""

    def total_memory(self, device_index: int | None = None) -> int:
        return os.sysconf("SC_PHYS_PAGES") * resource.getpagesize()

    def memory_allocated(self, device_index: int | None = None) -> int:
        return _status_bytes("VmRSS")

    def max_memory_allocated(self, device_index: int | None = None) -> int:
        return _status_bytes("VmHWM")

    def reset_peak_memory_stats(self, device_index: int | None = None) -> None:
        Path("/proc/self/clear_refs").write_text("5")

    memory_reserved, max_memory_reserved = memory_allocated, max_memory_allocated


def _status_bytes(field: str) -> int:
    status = Path("/proc/self/status").read_text()
    return 1024 * int(status.partition(f"{field}:")[2].split()[0])


@functools.cache
def get_accelerator() -> Any:
    return _Cuda() if has_cuda() else _Cpu()
