"""What a step's program and the bundle say to each other."""

import contextlib
import json
import sys
from typing import Any

READY = "Ready, and waiting for the GPU."

Figures = dict[str, Any]


def wait_for_turn() -> None:
    """Returns once nothing else uses the GPU, which a line on standard input says."""
    print(READY, flush=True)
    sys.stdin.readline()


def publish(**figures: object) -> None:
    """Figures that are published early count even if the step then fails."""
    print(f"\n{json.dumps(figures)}", flush=True)


def read_figures(output: str) -> Figures:
    figures: Figures = {}
    for line in output.splitlines():
        if line.startswith('{"'):
            with contextlib.suppress(json.JSONDecodeError):
                figures |= json.loads(line)
    return figures
