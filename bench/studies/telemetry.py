"""What it costs to report every rank's timers, and to trace, at every step."""

import math
import statistics
import tempfile

from rounds import ratios
from sides import Bench
from tables import print_table
from workloads import WORKLOADS


def median_interval(values: list[float]) -> tuple[float, float]:
    """Where the true median lies with 95% confidence, whatever the values' distribution."""
    ordered = sorted(values)
    left_out = max(int(len(values) / 2 - 0.98 * math.sqrt(len(values))), 1)
    return ordered[left_out - 1], ordered[-left_out]


def study(bench: Bench) -> None:
    workload = WORKLOADS["mini"]
    plain = ["all", *bench.headrace.settings_for(workload), "headrace.schedule=zb-v"]
    without: list[float] = []
    within: list[float] = []
    with tempfile.TemporaryDirectory() as folder:
        watched = [
            *plain,
            "wall_clock_breakdown=true",
            "steps_per_print=1",
            "headrace.print_log=true",
            "headrace.timer_ranks=all",
            "headrace.trace_steps=1000",
            f"headrace.trace_path={folder}/trace.json",
        ]
        # Each side is made first once, in case that gives it better memory.
        for jobs in ({"plain": plain, "watched": watched}, {"watched": watched, "plain": plain}):
            seconds = bench.headrace.take_turns(
                workload, jobs, warm_up=2, rounds=bench.rounds or 50
            )
            without += seconds["plain"]
            within += seconds["watched"]
    costs = ratios(within, without)
    low, high = median_interval(costs)
    row = {
        "`telemetry`": workload.name,
        "Without, ms": f"{1e3 * statistics.median(without):.1f}",
        "With, ms": f"{1e3 * statistics.median(within):.1f}",
        "Pairs": str(len(costs)),
        "Median ratio": f"{statistics.median(costs):.4f}",
        "95% interval": f"{low:.4f} to {high:.4f}",
    }
    print_table([row])
