"""torch.save wants all its tensors at once. These wait in a file, and not in memory."""

import mmap
import tempfile
from pathlib import Path
from typing import Any, BinaryIO

import torch

from ..tensor import Tensor
from ._tensors import bytes_of


class _Forgetful:
    """A file that unmaps what has been read for it."""

    def __init__(self, file: BinaryIO, source: mmap.mmap) -> None:
        self._file, self._source, self.flush = file, source, file.flush

    def write(self, data: Any) -> int:
        written = self._file.write(data)
        self._source.madvise(mmap.MADV_DONTNEED)
        return written


class Spill:
    def __init__(self, folder: Path) -> None:
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115 (`close` closes it.)
        self._places: dict[str, tuple[int, torch.Size, torch.dtype]] = {}

    def add(self, name: str, tensor: torch.Tensor) -> None:
        self._places[name] = self._file.tell(), tensor.shape, tensor.dtype
        self._file.write(Tensor.of(bytes_of(tensor)).memory())
        self._file.write(bytes(16 - tensor.nbytes % 16))  # The next one is aligned.

    def tensors(self) -> dict[str, torch.Tensor]:
        """Once all have been added."""
        self._file.flush()
        self._map = mmap.mmap(self._file.fileno(), 0)
        return {name: self._tensor_at(*place) for name, place in self._places.items()}

    def _tensor_at(self, offset: int, shape: torch.Size, dtype: torch.dtype) -> torch.Tensor:
        if not shape.numel():
            return torch.empty(shape, dtype=dtype)
        flat = torch.frombuffer(self._map, dtype=dtype, count=shape.numel(), offset=offset)
        return flat.view(shape)

    def save(self, state: dict[str, Any], path: Path) -> None:
        with path.open("wb") as file:
            destination: Any = _Forgetful(file, self._map)
            torch.save(state, destination)

    def close(self) -> None:
        self._file.close()
