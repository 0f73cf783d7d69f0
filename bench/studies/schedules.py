"""Whether real processes take the simulator's time, and what they hold meanwhile."""

import statistics
from typing import Any

from sides import Bench, Headrace
from tables import print_table

SCHEDULES = ("gpipe", "1f1b", "interleaved", "zb-h1", "zb-v", "dualpipe-v", "auto")
STAGES = 8


def run_sleepers(
    headrace: Headrace, schedule: str, micro_batches: int, milliseconds: int, steps: int
) -> list[Any]:
    """What each rank reports."""
    settings = [f"headrace.schedule={schedule}", f"gradient_accumulation_steps={micro_batches}"]
    return headrace.launch("sleepers", milliseconds, steps, *settings, ranks=STAGES)


def study(bench: Bench) -> None:
    headrace = bench.headrace
    rows = []
    for schedule in SCHEDULES:
        ranks = run_sleepers(headrace, schedule, micro_batches=24, milliseconds=8, steps=4)
        [first] = [rank for rank in ranks if rank["rank"] == 0]
        measured = statistics.median(first["seconds"][1:])
        row = {
            "`schedules`": schedule,
            "Simulated, ms": f"{1e3 * first['expected_seconds']:.0f}",
            "Measured, ms": f"{1e3 * measured:.0f}",
            "Ratio": f"{measured / first['expected_seconds']:.3f}",
        }
        for micro_batches in (24, 240):
            ranks = run_sleepers(headrace, schedule, micro_batches, milliseconds=0, steps=2)
            peak = max(rank["pool_bytes"] for rank in ranks)
            row[f"Peak MiB, M = {micro_batches}"] = f"{peak / 2**20:.1f}"
        rows.append(row)
    print_table(rows)
