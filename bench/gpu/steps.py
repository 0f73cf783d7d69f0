"""One command of the bundle, with its log and its time limit."""

import enum
import shlex
import subprocess
import threading
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from jobs import PATIENCE_VARIABLE
from processes import end_family, end_hung_family
from protocol import READY, Figures, read_figures
from tally import catch2_cases, unittest_cases


class Company(enum.Enum):
    """What else may use the GPU while a step runs."""

    SHARED = enum.auto()
    ALONE = enum.auto()
    # It prepares beside the others, and is alone once protocol.wait_for_turn has returned.
    HELD = enum.auto()


@dataclass(frozen=True)
class Step:
    name: str
    command: Sequence[object]
    environment: Mapping[str, str]
    company: Company = Company.SHARED
    runs_tests: bool = False  # Of which one at least must pass.


@dataclass(frozen=True)
class Outcome:
    name: str
    failure: str  # Empty if it passed.
    seconds: float  # Without any wait for its turn.
    output: str
    cases: Counter[str] | None  # Of a program of tests.

    @property
    def figures(self) -> Figures:
        return read_figures(self.output)

    def summary(self) -> str:
        counts = [f"{count} {word}" for word, count in (self.cases or {}).items() if count]
        return ", ".join(filter(None, [f"{self.seconds:.0f} s", self.failure, *counts]))


def failure_of(status: int) -> str:
    if status < 0:
        return f"ended by signal {-status}"
    return f"exit status {status}" if status else ""


class Run:
    """A step's process. It works in a folder of its own, all of which is kept."""

    def __init__(self, step: Step, logs: Path) -> None:
        self.step = step
        self.folder = logs / step.name
        self.folder.mkdir()
        self.log = self.folder / "log"
        self.log.touch()
        self.process: subprocess.Popen[bytes] | None = None
        self.failure = ""
        self.seconds = 0.0
        self.is_over = False
        self.lock = threading.Lock()  # Against a start after `end`, which any thread may call.

    def begin(self, patience: float) -> None:
        """Runs it to its end or, if it is held, until it is ready for its turn."""
        with self.lock:
            if not self.is_over and patience > 0:
                self.start(patience)
        self.wait(patience, until_ready=self.step.company is Company.HELD)

    def take_turn(self, patience: float) -> None:
        assert self.process is not None and self.process.stdin is not None
        self.process.stdin.close()
        self.wait(patience, until_ready=False)

    def start(self, patience: float) -> None:
        words = [str(word) for word in self.step.command]
        (self.folder / "command").write_text(f"{shlex.join(words)}\n")
        evidence = {
            PATIENCE_VARIABLE: str(patience / 2),
            "HEADRACE_JOB_LOGS": str(self.folder),
            "NCCL_DEBUG": "INFO",
            "NCCL_DEBUG_FILE": str(self.folder / "%p.nccl"),
            "PYTHONFAULTHANDLER": "1",
            "PYTHONUNBUFFERED": "1",
        }
        is_held = self.step.company is Company.HELD
        with self.log.open("w") as log:
            try:
                self.process = subprocess.Popen(
                    words,
                    env={**self.step.environment, **evidence},
                    cwd=self.folder,
                    stdin=subprocess.PIPE if is_held else subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,
                )
            except OSError as error:
                print(f"cannot start {words[0]}: {error.strerror}", file=log)
                self.failure = "could not start"

    def wait(self, patience: float, until_ready: bool) -> None:
        if self.process is None or patience <= 0:
            self.end(self.failure or "no time was left for it")
            return
        began = time.monotonic()
        while self.process.poll() is None and time.monotonic() - began < patience:
            if until_ready and READY in self.output():
                self.seconds += time.monotonic() - began
                return
            time.sleep(0.05)
        self.seconds += time.monotonic() - began
        if self.process.returncode is None:
            end_hung_family(self.process, self.folder / "hung")
            self.end("ran out of time")
        else:
            self.end(failure_of(self.process.returncode))

    def end(self, failure: str) -> None:
        with self.lock:
            if self.is_over:
                return
            self.is_over, self.failure = True, failure
            if self.process is not None:
                end_family(self.process)
                if self.process.stdin is not None:
                    self.process.stdin.close()

    def output(self) -> str:
        return self.log.read_text(errors="replace")

    def outcome(self) -> Outcome:
        output, failure = self.output(), self.failure
        cases = catch2_cases(output) or unittest_cases(output)
        # Tests that cannot reach the GPU skip, a filter may match none, and either exits with 0.
        if self.step.runs_tests and not (cases and cases["passed"]):
            failure = failure or "no test passed"
        return Outcome(self.step.name, failure, self.seconds, output, cases)
