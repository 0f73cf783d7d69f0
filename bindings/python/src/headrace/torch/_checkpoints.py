"""What PyTorch keeps outside the parameters, in the engine's checkpoints."""

import io
import json
import pickle
import sys
import warnings
from pathlib import Path
from typing import Any

import torch

from .._abi import StrPath
from ..engine import Checkpoint
from ..errors import FileError
from ._stage import Stage

# A buffer for each parameter, rather than the blob, which is rank 0's: stages' states may differ.
_OPTIMIZER = "headrace.torch.optimizer"
_OPTIMIZER_BYTES = 1024


class Checkpoints:
    def __init__(self, stage: Stage) -> None:
        self._stage = stage
        # Copies, since a layer may replace a buffer rather than write to it.
        self._buffers = {
            name: buffer.detach().to("cpu", copy=True).contiguous()
            for name, buffer in _persistent_buffers(stage.module).items()
        }
        for name, copy in self._buffers.items():
            stage.engine.add_buffer(name, torch.view_as_real(copy) if copy.is_complex() else copy)
        self._descriptions = {name: bytearray(_OPTIMIZER_BYTES) for name in stage.parameters}
        for name, text in self._descriptions.items():
            stage.engine.add_buffer(f"{_OPTIMIZER}.{name}", text)

    def _fitting_buffers(self) -> dict[str, torch.Tensor]:
        """Those that have a place in a checkpoint. Warns of the layers' other state."""
        module = self._stage.module
        present = _persistent_buffers(module)
        fitting = {
            name: buffer
            for name, buffer in present.items()
            if name in self._buffers and buffer.shape == self._buffers[name].shape
        }
        extra = [name for name in module.state_dict() if name.endswith("_extra_state")]
        if lost := [*sorted(present.keys() - fitting.keys()), *extra]:
            warnings.warn(
                f"a checkpoint leaves out {', '.join(lost)}: of a layer's state it holds only "
                "parameters, and buffers in the shapes that they had at initialize",
                stacklevel=4,
            )
        return fitting

    def save(self, folder: StrPath, client_state: dict[str, Any]) -> None:
        stage, host = self._stage, self._stage.optimizer
        for name, buffer in self._fitting_buffers().items():
            self._buffers[name].copy_(buffer)
        described = {} if host is None else host.describe_state()
        for name, text in self._descriptions.items():
            text[:] = json.dumps(described.get(name, {})).encode().ljust(_OPTIMIZER_BYTES)

        contents: dict[str, Any] = {"client_state": client_state}
        if host is not None:
            contents["groups"] = [
                {key: value for key, value in group.items() if key not in ("params", "param_names")}
                for group in host.optimizer.param_groups
            ]
            if host.scheduler is not None:
                contents["scheduler"] = host.scheduler.state_dict()
        blob = io.BytesIO()
        torch.save(contents, blob)
        try:
            _read(blob.getvalue())
        except pickle.UnpicklingError as error:
            raise TypeError(
                "client_state and the scheduler's state may hold only tensors and plain values"
            ) from error
        stage.settle()
        stage.engine.save(folder, blob.getvalue())

    def load(self, folder: StrPath, weights_only: bool) -> tuple[Checkpoint, dict[str, Any]] | None:
        stage, host = self._stage, self._stage.optimizer
        stage.settle()
        checkpoint = stage.engine.load(folder, if_present=True, weights_only=weights_only)
        if checkpoint is None:
            _check_is_not_deepspeeds(Path(folder))
            return None
        sys.stderr.write(checkpoint.warnings)
        for name, buffer in self._fitting_buffers().items():
            buffer.data.copy_(self._buffers[name])
        contents = _read(checkpoint.blob)
        if host is not None and not weights_only:
            descriptions = {name: json.loads(text) for name, text in self._descriptions.items()}
            host.load_state(descriptions, contents.get("groups", []))
            if host.scheduler is not None and "scheduler" in contents:
                host.scheduler.load_state_dict(contents["scheduler"])
        return checkpoint, contents["client_state"]


def _persistent_buffers(module: torch.nn.Module) -> dict[str, torch.Tensor]:
    """One that layers share has a name in each, so that the names do not depend on the cuts."""
    saved = module.state_dict(keep_vars=True)
    named = module.named_buffers(remove_duplicate=False)
    return {name: buffer for name, buffer in named if name in saved}


def _check_is_not_deepspeeds(folder: Path) -> None:
    """A script that has moved over would otherwise start from scratch, and silently."""
    if any(folder.glob("*/mp_rank_*_model_states.pt")):
        raise FileError(
            f"{folder} holds DeepSpeed's checkpoints, which cannot be read; pass their weights to "
            "engine.load_parameters, and choose another folder"
        )


def _read(blob: bytes) -> dict[str, Any]:
    """Tensors and plain values only: a checkpoint must not be able to run code."""
    return torch.load(io.BytesIO(blob), map_location="cpu", weights_only=True)
