"""All that surrounds an engine's steps: resuming, dealing out rows, logs, saves and stopping."""

import ctypes
import enum
import signal
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from . import _raw
from ._abi import StrPath, abi, decode, encode, output
from ._exit import finish_save_at_exit
from ._handle import Handle, make
from ._interrupts import is_main_thread
from ._readers import await_readers
from .checkpoint import Checkpoint
from .engine import Engine, RunFlag
from .errors import ArgumentError
from .queue import Batch, Queue
from .result import Result
from .tensor import TensorLike
from .work import Work

BatchMaker = Callable[[list[int]], Batch | Mapping[str | None, TensorLike]]

# An evaluation is one run, and may have more micro-batches than fit in memory.
_MOST_QUEUED = 64


class TaskKind(enum.IntEnum):
    TRAIN = _raw.HEADRACE_TASK_TRAIN
    EVALUATE = _raw.HEADRACE_TASK_EVALUATE
    PREPARE_SAVE = _raw.HEADRACE_TASK_PREPARE_SAVE
    DONE = _raw.HEADRACE_TASK_DONE
    STOPPED = _raw.HEADRACE_TASK_STOPPED
    ADOPT_LAYERS = _raw.HEADRACE_TASK_ADOPT_LAYERS


@dataclass(frozen=True)
class Task:
    """One run does it, with `limit` as its limit.

    `rows` has the indices of each micro-batch that this rank is to push, so none unless it has
    layer 0. Where the job does not know the data's rows, each list is empty.
    """

    kind: TaskKind
    limit: int
    rows: list[list[int]]

    @property
    def is_training(self) -> bool:
        return self.kind is TaskKind.TRAIN

    @property
    def is_evaluation(self) -> bool:
        return self.kind is TaskKind.EVALUATE


class Stopped(SystemExit):
    """A signal has stopped a job, which is saved. Uncaught, it exits with 128 + the signal."""


class Job(Handle):
    """Iterating gives the tasks. It ends when the job is done or a rank has asked to stop, and
    raises `Stopped` if that was for SIGINT or SIGTERM. Either way the last step is saved.

    `checkpoint` is the one that it resumed from, or None.
    """

    def __init__(
        self,
        engine: Engine,
        folder: StrPath,
        *,
        steps: int = 0,
        epochs: int = 0,
        rows: int | None = None,
        shuffle: bool = True,
        evaluation_rows: int | None = None,
        evaluate_every: int = 0,
        save_every: int = 0,
        facts: Mapping[str, object] | None = None,
        resume_from: StrPath | None = None,
        announce_saves: bool = False,
        announce_moves: bool = False,
        final_checkpoint: bool = True,
        catch_signals: bool = True,
    ) -> None:
        """Locks the folder, and resumes. All ranks call it, once parameters and buffers are set.

        It ends at `steps` or after `epochs`, whichever is first; with neither, after one epoch. It
        evaluates if either of those arguments is given, by default after the last step. A
        checkpoint with other `facts` is refused. `resume_from` is as for `go_back`. The tasks
        PREPARE_SAVE and ADOPT_LAYERS come only to a host that has them announced.
        """
        self._engine, self._has_stopped = engine, False
        self._deals = {TaskKind.TRAIN: rows is not None, TaskKind.EVALUATE: bool(evaluation_rows)}
        flags = _raw.HEADRACE_JOB_ANNOUNCE_SAVES if announce_saves else 0
        if announce_moves:
            flags |= _raw.HEADRACE_JOB_ANNOUNCE_MOVES
        if not final_checkpoint:
            flags |= _raw.HEADRACE_JOB_NO_FINAL_CHECKPOINT
        if catch_signals and not is_main_thread():  # Python sets handlers on that one alone.
            flags |= _raw.HEADRACE_JOB_CATCH_SIGNALS
        self._held = make(abi.job_free, abi.job_new, engine._pointer, encode(folder), flags)
        try:
            abi.job_set_length(self._pointer, steps, epochs)
            abi.job_set_save_interval(self._pointer, save_every)
            if rows is not None:
                abi.job_set_data(self._pointer, rows, shuffle)
            if evaluation_rows or evaluate_every:
                abi.job_set_evaluation(self._pointer, evaluation_rows or 0, evaluate_every)
            for name, value in (facts or {}).items():
                abi.job_set_fact(self._pointer, encode(name), encode(str(value)))
            finish_save_at_exit(engine._pointer)
            if catch_signals:
                engine._interrupts.has_job = True
                engine._interrupts.catch(signal.SIGINT, signal.SIGTERM)
            self._begin(resume_from)
        except BaseException:
            self.free()
            raise

    def _begin(self, source: StrPath | None) -> None:
        arguments = self._pointer, encode(source)
        await_readers()
        loaded = self._engine._wait(lambda: make(abi.checkpoint_free, abi.job_begin, *arguments))
        self.checkpoint = Checkpoint._of(loaded)

    def go_back(self, checkpoint: StrPath) -> None:
        """Loads one of the job's checkpoints, by its name or its path, and goes on from there."""
        self._begin(checkpoint)

    def free(self) -> None:
        """Unlocks the folder, and puts back the handlers of signals. It saves nothing."""
        if self._held is not None:
            self._held.release()  # A traceback may refer to it for long.
            self._engine._interrupts.end_job(self._has_stopped)
        super().free()

    def __del__(self) -> None:  # type: ignore[override]
        if self._held is not None:
            self._engine._interrupts.has_job = False

    # The loop.

    def next(self) -> Task:
        """Logs the last task, saves if that is due, and gives the next, which may be the end."""
        job = self._pointer
        kind = TaskKind(self._engine._wait(lambda: output(abi.job_next, (job,), ctypes.c_int32)))
        self._engine._follow_moves()
        self._has_stopped = kind is TaskKind.STOPPED
        indices = range(abi.job_micro_batches(job))
        rows = [self._rows(index) if self._deals[kind] else [] for index in indices]
        return Task(kind, abi.job_limit(job), rows)

    def _rows(self, micro_batch: int) -> list[int]:
        rows, count = ctypes.POINTER(ctypes.c_int64)(), ctypes.c_int64()
        abi.job_rows(self._pointer, micro_batch, ctypes.byref(rows), ctypes.byref(count))
        return rows[: count.value]

    def __iter__(self) -> Iterator[Task]:
        while (task := self.next()).kind not in (TaskKind.DONE, TaskKind.STOPPED):
            yield task
        if task.kind is TaskKind.STOPPED and self.stop_reason in (signal.SIGINT, signal.SIGTERM):
            raise Stopped(128 + self.stop_reason)

    def run(
        self,
        task: Task,
        make_batch: BatchMaker,
        compute: Callable[[Work], object],
        *,
        flags: RunFlag = RunFlag.NONE,
    ) -> Result:
        """Does a step or an evaluation. `make_batch` gets each micro-batch's rows."""
        if not (task.is_training or task.is_evaluation):
            raise ArgumentError(f"the task {task.kind.name} is not done by a run")
        engine, queue = self._engine, Queue(_MOST_QUEUED)
        queue.promise(len(task.rows))

        def items() -> Iterator[Work]:
            for rows in task.rows:
                while queue.size == _MOST_QUEUED:
                    if (work := engine.next(timeout=0.01)) is not None:
                        yield work
                made = make_batch(rows)
                batch = made if isinstance(made, Batch) else Batch(made)
                if rows:
                    batch.set_samples(len(rows))
                queue.push(batch)
            yield from engine.items()

        begin = engine.begin_training if task.is_training else engine.begin_evaluation
        begin(queue, task.limit, flags=flags)
        return engine._complete(compute, items())

    def request_save(self, name: str | None = None) -> None:
        """All ranks have it save after this step and its evaluation. One with a name is kept."""
        abi.job_request_save(self._pointer, encode(name))

    def set_blob(self, blob: bytes) -> None:
        """The host's own state, of up to 32 MiB, for every later checkpoint. Rank 0's counts."""
        abi.job_set_blob(self._pointer, bytes(blob), len(blob))

    # Where it stood when it gave the latest task.

    @property
    def step(self) -> int:
        """The steps that are done."""
        return abi.job_step(self._pointer)

    @property
    def last_step(self) -> int:
        return abi.job_last_step(self._pointer)

    @property
    def epoch(self) -> int:
        """The next step's, from 0."""
        return abi.job_epoch(self._pointer)

    @property
    def rows_taken(self) -> int:
        """How many rows of that epoch all replicas have taken."""
        return abi.job_rows_taken(self._pointer)

    @property
    def seconds(self) -> float:
        """The time that its steps have taken in this process."""
        return abi.job_seconds(self._pointer)

    @property
    def stop_reason(self) -> int:
        """What a rank gave to `Engine.request_stop`, or the signal's number; else 0."""
        return abi.job_stop_reason(self._pointer)

    @property
    def warnings(self) -> str:
        """On rank 0, lines that the job has printed, unless headrace.print_log is false."""
        return decode(abi.job_warnings(self._pointer))
