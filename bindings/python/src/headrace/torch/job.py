"""A job for a PipelineEngine."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.utils.data import Dataset, default_collate

from .. import job as core
from .._abi import StrPath
from ..job import Task, TaskKind
from .data import Dealt
from .engine import PipelineEngine

_MOST_BLOB_BYTES = 32 << 20


class Job:
    """Like `headrace.Job`, which is its `core`, for data sets that have a length and an index.

    `client_state` is a dictionary of tensors and plain values, which is saved and resumed.
    """

    def __init__(
        self,
        engine: PipelineEngine,
        folder: StrPath,
        training_data: Dataset[Any],
        evaluation_data: Dataset[Any] | None = None,
        *,
        collate_fn: Callable[[list[Any]], Any] = default_collate,
        client_state: dict[str, Any] | None = None,
        **settings: Any,
    ) -> None:
        """`settings` are those of `headrace.Job`, such as `epochs` and `save_every`."""
        if settings.get("evaluate_every") and not evaluation_data:
            raise ValueError("evaluate_every needs some evaluation_data")
        self._engine, self._collate = engine, collate_fn
        self._training_data, self._evaluation_data = training_data, evaluation_data
        self.client_state = dict(client_state or {})
        engine._stage.settle()
        self.core = core.Job(
            engine.core,
            folder,
            rows=len(training_data),
            evaluation_rows=None if evaluation_data is None else len(evaluation_data),
            announce_saves=True,
            **settings,
        )
        try:
            self._restore()
        except BaseException:
            self.close()
            raise

    def _restore(self) -> None:
        if self.core.checkpoint is not None:
            self.client_state.update(self._engine._restore(self.core.checkpoint, False))

    def go_back(self, checkpoint: StrPath) -> None:
        """Loads one of the job's checkpoints, by its name or its path, and goes on from there."""
        self._engine._stage.settle()
        self.core.go_back(checkpoint)
        self._restore()

    def request_save(self, name: str | None = None) -> None:
        """All ranks have it save after this step and its evaluation. One with a name is kept."""
        self.core.request_save(name)

    def __iter__(self) -> Iterator[Task]:
        """The steps and evaluations."""
        for task in self.core:
            if task.kind is TaskKind.PREPARE_SAVE:
                self.core.set_blob(self._engine._prepare_save(self.client_state, _MOST_BLOB_BYTES))
            else:
                yield task

    def run(self, task: Task) -> torch.Tensor | None:
        """Does a step or an evaluation, and gives its loss."""
        data = self._training_data if task.is_training else self._evaluation_data
        batches = Dealt(data, task.rows, self._collate)
        if task.is_training:
            return self._engine.train_batch(batches, task.limit)
        return self._engine.eval_batch(batches, num_micro_batches=task.limit)

    def close(self) -> None:
        """Unlocks the folder, and puts back the handlers of signals. It saves nothing."""
        self.core.free()

    def __enter__(self) -> Job:  # noqa: PYI034 (Python 3.10 has no Self.)
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
