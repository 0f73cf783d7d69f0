"""Says where a step's time on the GPU goes, from the trace of PyTorch's profiler."""

import math
import re
from collections import defaultdict
from typing import Any

GPU_CATEGORIES = {"kernel", "gpu_memcpy", "gpu_memset"}
NAME_WIDTH = 76

Event = dict[str, Any]  # In Chrome's format, whose times are microseconds.


def short_name(name: str) -> str:
    """Drops a C++ kernel's namespaces and parameters. Its template's arguments stay."""
    name = re.sub(r"^void |(\w+|\(anonymous namespace\))::", "", name)
    return re.sub(r"(?<=[\w>])\([^()]*\)$", "", name)


class Profile:
    """Shares are of `step_seconds`, a step without the profiler, which delays launches."""

    def __init__(self, events: list[Event], steps: int, step_seconds: float) -> None:
        launches = (event for event in events if event.get("cat") in GPU_CATEGORIES)
        self.launches = sorted(launches, key=lambda launch: launch["ts"])
        self.steps = steps
        self.step_microseconds = step_seconds * 1e6

    def busy_microseconds(self) -> float:
        """Of one step. Work that overlaps on several streams counts once."""
        busy, reached = 0.0, -math.inf
        for launch in self.launches:
            end = launch["ts"] + launch["dur"]
            busy += max(0, end - max(reached, launch["ts"]))
            reached = max(reached, end)
        return busy / self.steps

    def durations(self, by_grid: bool) -> dict[str, list[float]]:
        durations = defaultdict(list)
        for launch in self.launches:
            name, grid = short_name(launch["name"]), launch.get("args", {}).get("grid")
            durations[f"{name} {grid}" if by_grid and grid else name].append(launch["dur"])
        return durations

    def table(self, by_grid: bool) -> list[str]:
        """Two lines of heading, then the kernels, the costliest first.

        With `by_grid`, names are whole, and each shape that a kernel is launched in has a line.
        """
        busy, step = self.busy_microseconds(), self.step_microseconds
        count = f"{len(self.launches) / self.steps:,.0f} launches a step"
        lines = [
            f"{count}, busy for {busy / 1e3:.2f} ms of {step / 1e3:.2f}: {1 - busy / step:.1%} idle",
            " share  launches   us each  kernel",
        ]
        for name, times in sorted(self.durations(by_grid).items(), key=lambda row: -sum(row[1])):
            share = sum(times) / self.steps / step
            figures = f"{share:6.1%} {len(times) / self.steps:9.0f} {sum(times) / len(times):9.1f}"
            lines.append(f"{figures}  {name if by_grid else name[:NAME_WIDTH]}")
        return lines
