"""A job for a PipelineEngine."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.utils.data import Dataset

from .. import job as core
from .._abi import StrPath
from ..job import Task, TaskKind
from ._checkpoints import Scope
from ._collation import Collation
from .data import Dealt, check_has_index
from .engine import PipelineEngine

_MOST_BLOB_BYTES = 32 << 20


def _check_can_use_engines_data(engine: PipelineEngine, settings: dict[str, Any]) -> None:
    if engine.training_dataloader is None:
        raise ValueError("there is no training_data: pass it to the Job, or to initialize")
    if not settings.get("steps") or settings.keys() & {"epochs", "shuffle"}:
        raise ValueError(
            "a Job on initialize's training_data needs `steps`, and takes no `epochs`; `shuffle` "
            "goes to initialize"
        )


class Job:
    """Like `headrace.Job`, which is its `core`, for data sets that have a length and an index.

    Without `training_data` it takes `steps` steps on the engine's own, which may be a stream,
    and by default evaluates with the engine's `collate_fn`.

    `client_state` is a dictionary of tensors and plain values, which is saved and resumed.
    """

    def __init__(
        self,
        engine: PipelineEngine,
        folder: StrPath,
        training_data: Dataset[Any] | None = None,
        evaluation_data: Dataset[Any] | None = None,
        *,
        collate_fn: Callable[[list[Any]], Any] | None = None,
        client_state: dict[str, Any] | None = None,
        **settings: Any,
    ) -> None:
        """`settings` are those of `headrace.Job`, such as `epochs` and `save_every`."""
        if training_data is None:
            _check_can_use_engines_data(engine, settings)
        else:
            advice = "; give it to initialize, and give the Job `steps` and no training_data"
            check_has_index(training_data, "the Job's training_data", advice)
        if evaluation_data is not None:
            check_has_index(evaluation_data, "evaluation_data", "; make a list of it")
        if settings.get("evaluate_every") and not evaluation_data:
            raise ValueError("evaluate_every needs some evaluation_data")
        self._engine, self._collation = engine, Collation(engine.module, collate_fn)
        if training_data is None and collate_fn is None and engine._training_data is not None:
            self._collation = engine._training_data._collation
        self._training_data, self._evaluation_data = training_data, evaluation_data
        self.client_state = dict(client_state or {})
        engine._stage.settle()
        self.core = core.Job(
            engine.core,
            folder,
            rows=None if training_data is None else len(training_data),
            evaluation_rows=None if evaluation_data is None else len(evaluation_data),
            announce_saves=True,
            announce_moves=True,
            **settings,
        )
        try:
            self._restore()
            engine._has_job = True
        except BaseException:
            self.close()
            raise

    def _restore(self) -> None:
        if self.core.checkpoint is not None:
            self.client_state.update(self._engine._restore(self.core.checkpoint, Scope()))

    def go_back(self, checkpoint: StrPath) -> None:
        """Loads one of the job's checkpoints, by its name or its path, and goes on from there."""
        self._engine._stage.settle()
        self.core.go_back(checkpoint)
        self._restore()

    def request_save(self, name: str | None = None) -> None:
        """All ranks have it save after this step and its evaluation. One with a name is kept."""
        self.core.request_save(name)

    @property
    def step(self) -> int:
        """The steps that were done when it gave the latest task."""
        return self.core.step

    @property
    def epoch(self) -> int:
        """The next step's, from 0."""
        return self.core.epoch

    def __iter__(self) -> Iterator[Task]:
        """The steps and evaluations."""
        for task in self.core:
            if task.kind is TaskKind.PREPARE_SAVE:
                self.core.set_blob(self._engine._prepare_save(self.client_state, _MOST_BLOB_BYTES))
            elif task.kind is TaskKind.ADOPT_LAYERS:
                self._engine._follow_move()
            else:
                yield task

    def run(self, task: Task) -> torch.Tensor | None:
        """Does a step or an evaluation, and gives its loss."""
        engine = self._engine
        if not task.is_training:
            # Every evaluation draws the same masks, so that their losses can be compared.
            batches = self._deal(self._evaluation_data, task, [engine._runs.seed])
            return engine.eval_batch(batches, num_micro_batches=task.limit)
        if self._training_data is None:
            return engine.train_batch(engine._training_data, task.limit)
        batches = self._deal(self._training_data, task, [engine._runs.seed, self.epoch])
        return engine.train_batch(batches, task.limit)

    def _deal(self, data: Any, task: Task, key: list[int]) -> Dealt:
        return Dealt(task.rows, lambda rows: self._collation.of_indices(data, rows, key + rows))

    def close(self) -> None:
        """Unlocks the folder, and puts back the handlers of signals. It saves nothing."""
        self._engine._has_job = False
        self.core.free()

    def __enter__(self) -> Job:  # noqa: PYI034 (Python 3.10 has no Self.)
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
