"""Runs steps side by side, and then one by one those that need the GPU to themselves."""

import contextlib
import dataclasses
import os
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from pathlib import Path

from steps import Company, Outcome, Run, Step


@dataclass(frozen=True)
class Limits:
    """In seconds. Each is followed by the time that a hung step's stacks take."""

    shared_step: float = 180  # Enough for torch.compile on a machine that has only just started.
    lone_step: float = 90
    shared_steps_end: float = 240
    all_end: float = 450

    def times(self, factor: float) -> "Limits":
        return Limits(*(factor * seconds for seconds in dataclasses.astuple(self)))


def run_steps(
    steps: Sequence[Step], logs: Path, limits: Limits, report: Callable[[Outcome], None]
) -> None:
    """Reports each step once, when it ends. None depends on how another has ended."""
    began = time.monotonic()
    runs = [Run(step, logs) for step in steps]
    held, shared, alone = (
        [run for run in runs if run.step.company is company]
        for company in (Company.HELD, Company.SHARED, Company.ALONE)
    )

    def patience(most: float, end: float) -> float:
        return min(most, began + end - time.monotonic())

    def begin_beside_others(run: Run) -> Run:
        run.begin(patience(limits.shared_step, limits.shared_steps_end))
        return run

    with contextlib.ExitStack() as stack:
        threads = stack.enter_context(ThreadPoolExecutor(len(os.sched_getaffinity(0)) + 1))
        for run in runs:
            stack.callback(run.end, "interrupted")

        # Compiling takes longest, so the held steps start first.
        for done in as_completed(
            [threads.submit(begin_beside_others, run) for run in held + shared]
        ):
            if done.result().is_over:
                report(done.result().outcome())

        # They end first too, since they keep memory that a step which is alone may need.
        for run in held:
            if not run.is_over:
                run.take_turn(patience(limits.lone_step, limits.all_end))
                report(run.outcome())
        for run in alone:
            run.begin(patience(limits.lone_step, limits.all_end))
            report(run.outcome())
