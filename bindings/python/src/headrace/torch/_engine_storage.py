"""The part of PipelineEngine that reads and writes weights and checkpoints."""

import sys
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from .._abi import StrPath
from ..checkpoint import Checkpoint
from . import _gathering, _tags
from ._checkpoints import MOST_BLOB_BYTES, Checkpoints, Scope
from ._engine_queries import EngineQueries
from ._failures import ending_job_on_failure
from ._splitting.saving import save_pretrained
from .hugging_face import SplitModel


class EngineStorage(EngineQueries):
    """All ranks make these calls together, between steps."""

    _checkpoints: Checkpoints

    def gather_parameters(self, root: int = 0) -> dict[str, torch.Tensor]:
        """The whole model's parameters, a tied one once, and its persistent dense buffers. They are
        in CPU memory on rank `root`, and other ranks get none.
        """
        self._settle_parameters()
        gathered = _gathering.parameters(self._stage, root, self.global_rank)
        buffers = _gathering.dense_buffers(self._stage)
        return gathered | buffers if self.global_rank == root else {}

    def gather_state_dict(self, root: int = 0) -> dict[str, Any]:
        """Likewise, all that an nn.Sequential of the layers has in its state_dict."""
        self._settle_parameters()
        gathered = _gathering.parameters(self._stage, root, self.global_rank)
        state = _gathering.state_dict(self._stage, gathered)
        return state if self.global_rank == root else {}

    def module_state_dict(self, exclude_frozen_parameters: bool = False) -> dict[str, Any]:
        """That of this rank's layers alone. Under ZeRO 3 all ranks call it, and get copies."""
        left_out = _gathering.frozen_keys(self._stage) if exclude_frozen_parameters else set()
        state = _gathering.own_state_dict(self._stage)
        return {key: value for key, value in state.items() if key not in left_out}

    def save_16bit_model(
        self,
        save_dir: StrPath,
        save_filename: str = "pytorch_model.bin",
        exclude_frozen_parameters: bool = False,
    ) -> bool:
        """Writes what `gather_state_dict` gives, so the weights keep the dtype that they have."""
        self._settle_parameters()
        path = Path(save_dir, save_filename)
        with_frozen = not exclude_frozen_parameters
        _gathering.write_state_dict(self._stage, path, self.global_rank, with_frozen)
        return True

    save_fp16_model = save_16bit_model

    def save_pretrained(self, folder: StrPath, dtype: torch.dtype | None = None) -> None:
        """Writes what `transformers` loads, or for PEFT only the adapter, from the master weights.

        It is for a model from `split` or `from_pretrained`. `dtype` is by default the model's own.
        """
        if not isinstance(self.module, SplitModel):
            raise TypeError("only a model from split or from_pretrained can be saved so")
        self._settle_parameters()
        save_pretrained(self._stage, self.module._layers, Path(folder), dtype)

    def load_parameters(self, parameters: Mapping[str, Any]) -> None:
        """Takes what either of those gives, on every rank: all parameters, and any other state."""
        _gathering.load(self._stage, parameters)

    def _settle_parameters(self) -> None:
        with ending_job_on_failure(self.world):
            self._stage.check_parameters()
        self._stage.settle()
        self._stage.writes.spread()

    def save_checkpoint(
        self,
        save_dir: StrPath,
        tag: Any = None,
        client_state: dict[str, Any] | None = None,
        save_latest: bool = True,
        exclude_frozen_parameters: bool = False,
        *,
        wait: bool = True,
    ) -> bool:
        """Adds a checkpoint to a folder. Without `wait`, it is written while training goes on.

        One with a tag is kept until another has that tag. Without `save_latest`, only its tag
        finds it, which is by default global_stepN.
        """
        if isinstance(tag, Mapping):
            raise TypeError("the second argument is the tag; pass a dictionary as client_state=")
        if exclude_frozen_parameters and not self.module._has_base():
            warnings.warn("a checkpoint holds frozen parameters, but for a PEFT base", stacklevel=2)
        name = _tags.name_for(tag, self.global_steps, save_latest)
        self.core.save(save_dir, self._prepare_save(client_state or {}, MOST_BLOB_BYTES), name=name)
        if wait:
            self.core.await_save()
        return True

    def _prepare_save(self, client_state: dict[str, Any], most_bytes: int) -> bytes:
        self._settle_parameters()
        return self._checkpoints.prepare(client_state, most_bytes)

    def load_checkpoint(
        self,
        load_dir: StrPath,
        tag: Any = None,
        load_module_strict: bool = True,
        load_optimizer_states: bool = True,
        load_lr_scheduler_states: bool = True,
        load_module_only: bool = False,
        custom_load_fn: None = None,
    ) -> tuple[str, dict[str, Any]] | tuple[None, None]:
        """Loads the one with the tag, or else the latest, from any layout. Gives its path and
        client state, if there is one.
        """
        if custom_load_fn is not None:
            raise ValueError("a pipeline takes no custom_load_fn; use engine.load_parameters")
        scope = Scope(
            weights_only=bool(load_module_only),
            new_optimizer=not load_optimizer_states,
            new_scheduler=not load_lr_scheduler_states,
            strict=load_module_strict,
        )
        self._checkpoints.prepare_load(scope)
        checkpoint = _tags.load(self.core, Path(load_dir), tag, scope)
        if checkpoint is None:
            return None, None
        sys.stderr.write(checkpoint.warnings)
        return str(checkpoint.path), self._restore(checkpoint, scope)

    def _restore(self, checkpoint: Checkpoint, scope: Scope) -> dict[str, Any]:
        client_state = self._checkpoints.restore(checkpoint, scope)
        if not scope.weights_only:
            self._runs.resume(checkpoint.seed)
            self._show_rate()
        return client_state
