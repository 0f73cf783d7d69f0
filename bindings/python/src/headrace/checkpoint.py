"""What a load tells of its checkpoint."""

from __future__ import annotations

import ctypes
from dataclasses import dataclass
from pathlib import Path

from ._abi import abi, decode
from ._handle import Pointer


@dataclass(frozen=True)
class Checkpoint:
    """What was loaded. `warnings` has a line for each newer checkpoint that was damaged."""

    path: Path
    seed: int
    blob: bytes
    warnings: str

    @classmethod
    def _of(cls, loaded: Pointer) -> Checkpoint | None:
        if not loaded:
            return None
        return cls(
            path=Path(decode(abi.checkpoint_path(loaded))),
            seed=abi.checkpoint_seed(loaded),
            blob=ctypes.string_at(abi.checkpoint_blob(loaded), abi.checkpoint_blob_size(loaded)),
            warnings=decode(abi.checkpoint_warnings(loaded)),
        )
