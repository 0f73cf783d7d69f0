"""Checks Headrace on this machine's first GPU, and times it. It stops within eight minutes.

It exits with 0 if every check passed and every target was met, and with 1 otherwise.
"""

import argparse
import resource
import signal
import sys
import tempfile
import traceback
from pathlib import Path

from bundle import IS_REHEARSAL, TOP
from evidence import Summary, write_archive
from parts import PARTS, Part
from protocol import Figures
from schedule import Limits, run_steps
from steps import Outcome
from verdicts import Verdict

# The stand-in is slow, and so may the machine be that it runs on.
DEFAULT_PATIENCE = 5 if IS_REHEARSAL else 1


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="gpu-check/run", description=__doc__)
    for flag in ("--only", "--skip"):
        parser.add_argument(flag, choices=PARTS, action="append", help="may be repeated")
    parser.add_argument(
        "--out", type=Path, default=TOP / "results", help="for summary.txt and logs.tar.gz"
    )
    parser.add_argument(
        "--patience",
        type=float,
        default=DEFAULT_PATIENCE,
        metavar="FACTOR",
        help="multiplies every time limit",
    )
    options = parser.parse_args()
    options.parts = [
        part
        for name, part in PARTS.items()
        if name in (options.only or PARTS) and name not in (options.skip or [])
    ]
    if not options.parts:
        parser.error("no part is left to run")
    if not options.patience > 0:
        parser.error("--patience must be above 0")
    try:
        options.out.mkdir(parents=True, exist_ok=True)
        (options.out / "summary.txt").touch()
    except OSError as error:
        parser.error(f"cannot write in {options.out}: {error.strerror}")
    return options


def verdicts_of(part: Part, figures: dict[str, Figures]) -> list[Verdict]:
    """Figures that one judge cannot read must not cost the others' verdicts."""
    try:
        return part.judge(figures)
    except (ArithmeticError, LookupError, TypeError, ValueError):
        lines = traceback.format_exc().splitlines()
        return [Verdict(part.steps.__name__, False, "its figures cannot be read", lines)]


def check(parts: list[Part], limits: Limits, logs: Path, summary: Summary) -> None:
    figures: dict[str, Figures] = {}

    def report(outcome: Outcome) -> None:
        figures[outcome.name] = outcome.figures
        summary.add_outcome(outcome, shows_output=outcome.name == "info-cuda-ucx")

    run_steps([step for part in parts for step in part.steps()], logs, limits, report)
    summary.say("")
    for part in parts:
        for verdict in verdicts_of(part, figures):
            summary.add_verdict(verdict)


def main() -> None:
    options = parse_options()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # Hung jobs are aborted, and their cores would fill the archive.
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))

    summary = Summary(options.out / "summary.txt", IS_REHEARSAL)
    summary.say(f"Commit {(TOP / 'commit').read_text().strip()}")
    if IS_REHEARSAL:
        summary.say("A rehearsal on the stand-in for CUDA. Its figures say nothing of any GPU.")
    archive = options.out / "logs.tar.gz"
    with tempfile.TemporaryDirectory() as logs:
        try:
            check(options.parts, Limits().times(options.patience), Path(logs), summary)
        except KeyboardInterrupt:
            summary.failures.append("interrupted")
        finally:
            write_archive(Path(logs), archive)

    result = f"Failed: {', '.join(summary.failures)}" if summary.failures else "Passed"
    summary.say(f"\n{result}. It took {summary.seconds():.0f} s, and the logs are in {archive}.")
    sys.exit(1 if summary.failures else 0)


if __name__ == "__main__":
    main()
