"""The two files that a run leaves: a summary, and an archive of every step's folder."""

import tarfile
import time
from pathlib import Path

from steps import Outcome
from verdicts import Verdict

FAILURE_LINES, LINE_WIDTH = 10, 200

# A program that complains in a loop must not make the archive too large to carry.
MOST_LOG_BYTES = 8 << 20


class Summary:
    """Each line is printed and written at once, so that a run that is killed still leaves them."""

    def __init__(self, path: Path, is_rehearsal: bool) -> None:
        self.path = path
        self.path.write_text("")
        self.is_rehearsal = is_rehearsal
        self.began = time.monotonic()
        self.failures: list[str] = []

    def say(self, text: str) -> None:
        with self.path.open("a") as file:
            print(text, file=file)
        print(text, flush=True)

    def seconds(self) -> float:
        return time.monotonic() - self.began

    def add_outcome(self, outcome: Outcome, shows_output: bool = False) -> None:
        word = "FAILED" if outcome.failure else "ok"
        self.say(f"{self.seconds():4.0f} s  {word:7}{outcome.name:24} {outcome.summary()}")
        if outcome.failure:
            self.failures.append(outcome.name)
        if outcome.failure or shows_output:
            lines = [line for line in outcome.output.splitlines() if line.strip()]
            for line in lines[-FAILURE_LINES:]:
                self.say(f"          {line[:LINE_WIDTH]}")

    def add_verdict(self, verdict: Verdict) -> None:
        counts = verdict.met is not None and not (verdict.is_of_speed and self.is_rehearsal)
        word = ""
        if counts and verdict.met:
            word = "met"
        elif counts:
            word = "MISSED"
            self.failures.append(verdict.name)
        self.say(f"{word:7}{verdict.name:24} {verdict.figures}")
        for line in verdict.table:
            self.say(f"         {line}")


def keep_ends(path: Path) -> None:
    with path.open("r+b") as file:
        file.seek(-MOST_LOG_BYTES // 2, 2)
        end = file.read()
        file.seek(MOST_LOG_BYTES // 2)
        file.write(b"\n[The middle is left out.]\n" + end)
        file.truncate()


def write_archive(logs: Path, path: Path) -> None:
    for file in logs.glob("*/*"):
        # Half a trace cannot be opened.
        if file.suffix != ".json" and file.stat().st_size > MOST_LOG_BYTES:
            keep_ends(file)
    with tarfile.open(path, "w:gz", compresslevel=6) as archive:
        archive.add(logs, "logs")
