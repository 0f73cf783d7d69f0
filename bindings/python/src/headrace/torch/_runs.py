"""Training and evaluation runs, and what one leaves for the next."""

from collections.abc import Callable, Iterator
from typing import Any

from .._malloc import HeapLimit
from ..engine import RunFlag
from ..queue import Queue
from ..result import Result
from ..world import World
from ._failures import ending_job_on_failure
from ._moves import Mover
from ._stage import Stage
from ._wandb import WandbMonitor
from .data import Feeder

Source = Iterator[Any] | None
# Of the last layer's outputs and the labels. What it gives is kept in place of the outputs.
OutputFunction = Callable[[Any, Any], Any]


class Runs:
    """All ranks make the same runs. `latest` is the latest one's result, and `latest_step` that of
    the latest to close a window.
    """

    def __init__(
        self, world: World, stage: Stage, feeder: Feeder, mover: Mover | None, seed: int
    ) -> None:
        self._world, self._stage, self._mover = world, stage, mover
        self._engine, self._replica = stage.engine, stage.engine.axis_index("replica")
        self.feeder, self.seed = feeder, seed
        self.latest: Result | None = None
        self.latest_step: Result | None = None
        self.heap_limit = HeapLimit()
        self._window = 0  # The micro-batches of the open window's earlier runs.
        self._evaluations = 0  # Since the latest step. Each draws its own random numbers.
        self._wandb = None
        if stage.settings.wandb is not None and world.rank == 0:
            with ending_job_on_failure(world):
                self._wandb = WandbMonitor(stage.settings.wandb)

    def resume(self, seed: int) -> None:
        """After a checkpoint's load."""
        self.seed, self._evaluations = seed, 0

    def train(self, source: Source, limit: int) -> Result:
        stage = self._stage
        queue = self._prepare(source, limit, training=True)
        with stage.running(True, self._run_seed(), self._window) as run:
            compute = stage.computer(run)
            if self._mover is not None:
                compute = self._mover.objecting(compute)
            result = stage.writes.spread_before(lambda: self._engine.train(queue, compute, limit))
        with ending_job_on_failure(self._world):
            stage.end_training_run(result)
        self._note(result)
        self._window = 0 if result.is_step else self._window + limit
        if result.is_step:
            self.latest_step, self._evaluations = result, 0
        return result

    def evaluate(
        self, source: Source, limit: int, flags: RunFlag, keeps_outputs: bool
    ) -> tuple[Result, list[Any] | None]:
        """Only the last stage has outputs to give."""
        queue = self._prepare(source, limit, training=False)
        self._evaluations += 1
        outputs: list[Any] | None = [] if keeps_outputs and self._stage.is_last else None
        seed = (*self._run_seed(), self._evaluations)
        result = self._run_forwards(queue, limit, flags, seed, outputs)
        self._note(result)
        return result, outputs

    def predict(
        self, source: Source, limit: int, function: OutputFunction, first_micro_batch: int
    ) -> list[Any]:
        """An evaluation that leaves no trace. The last stage gets each micro-batch's value."""
        queue = self._prepare(source, limit, training=False)
        values: list[Any] = []
        seed = self._run_seed()
        self._run_forwards(queue, limit, RunFlag.NO_LOSS, seed, values, function, first_micro_batch)
        return values

    def _run_forwards(
        self,
        queue: Queue | None,
        limit: int,
        flags: RunFlag,
        seed: tuple[int, ...],
        outputs: list[Any] | None,
        output_fn: OutputFunction | None = None,
        first_micro_batch: int = 0,
    ) -> Result:
        stage = self._stage
        stage.align_buffers()
        with stage.running(False, seed, first_micro_batch) as run:
            run.computes_loss = RunFlag.NO_LOSS not in flags
            run.outputs, run.output_fn = outputs, output_fn
            compute = stage.computer(run)
            return stage.writes.spread_before(
                lambda: self._engine.evaluate(queue, compute, limit, flags=flags)
            )

    def _prepare(self, source: Source, limit: int, training: bool) -> Queue | None:
        with ending_job_on_failure(self._world), self._engine._interrupts.waiting():
            self._stage.begin_run(training)
            if not self._stage.is_first or limit == 0:
                return None
            if source is None:
                raise ValueError("the first stage has no data: pass data_iter or training_data")
            return self.feeder.fill(source, limit)

    def _run_seed(self) -> tuple[int, ...]:
        return self.seed, self._engine.counter("steps"), self._replica

    def _note(self, result: Result) -> None:
        self.latest = result
        self.heap_limit.after_run()
        if result.is_end_of_data:
            raise StopIteration("the data has ended")
        if self._wandb is not None:
            self._wandb.log(result, self._engine.counter("samples"))
