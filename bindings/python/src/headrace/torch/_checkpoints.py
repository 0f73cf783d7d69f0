"""What PyTorch keeps outside the parameters, in the engine's checkpoints."""

import json
import sys
from pathlib import Path
from typing import Any

from .._abi import StrPath
from ..engine import Checkpoint
from ..errors import FileError
from ._exchange import is_plain, pack, unpack
from ._saved_layers import SavedLayers
from ._stage import Stage
from ._training_data import TrainingData

# A buffer for each parameter, rather than the blob, which is rank 0's: stages' states may differ.
_OPTIMIZER = "headrace.torch.optimizer"
_OPTIMIZER_BYTES = 1024


class Checkpoints:
    def __init__(self, stage: Stage, data: TrainingData | None) -> None:
        self._stage, self._data, self._layers = stage, data, SavedLayers(stage)
        self._descriptions = {name: bytearray(_OPTIMIZER_BYTES) for name in stage.parameters}
        for name, text in self._descriptions.items():
            stage.engine.add_buffer(f"{_OPTIMIZER}.{name}", text)

    def save(self, folder: StrPath, client_state: dict[str, Any]) -> None:
        stage, host = self._stage, self._stage.optimizer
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
        if not is_plain(contents):
            raise TypeError(
                "client_state and the scheduler's state may hold only tensors and plain values"
            )
        stage.settle()
        contents["layers"] = self._layers.save()
        contents["data"] = None if self._data is None else self._data.position()
        stage.engine.save(folder, pack(contents))

    def load(self, folder: StrPath, weights_only: bool) -> tuple[Checkpoint, dict[str, Any]] | None:
        stage, host = self._stage, self._stage.optimizer
        stage.settle()
        checkpoint = stage.engine.load(folder, if_present=True, weights_only=weights_only)
        if checkpoint is None:
            _check_is_not_deepspeeds(Path(folder))
            return None
        sys.stderr.write(checkpoint.warnings)
        contents = unpack(checkpoint.blob)
        self._layers.load(contents.get("layers", {}))
        stage.writes.forget()
        if self._data is not None and not weights_only:
            by_count = self._data.position_after(stage.engine.counter("samples"))
            if (position := contents.get("data", by_count)) is not None:
                self._data.seek(position)
        if host is not None and not weights_only:
            descriptions = {name: json.loads(text) for name, text in self._descriptions.items()}
            host.load_state(descriptions, contents.get("groups", []))
            if host.scheduler is not None and "scheduler" in contents:
                host.scheduler.load_state_dict(contents["scheduler"])
        return checkpoint, contents["client_state"]


def _check_is_not_deepspeeds(folder: Path) -> None:
    """A script that has moved over would otherwise start from scratch, and silently."""
    if any(folder.glob("*/mp_rank_*_model_states.pt")):
        raise FileError(
            f"{folder} holds DeepSpeed's checkpoints, which cannot be read; pass their weights to "
            "engine.load_parameters, and choose another folder"
        )
