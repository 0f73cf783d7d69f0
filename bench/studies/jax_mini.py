"""`mini` under headrace.jax, against the same model in plain JAX on both cores."""

import functools
import json
import os
import statistics
import tempfile
from pathlib import Path

from machine import install_jax
from rounds import alternate, ratios, with_spread
from sides import HERE, Bench, Run, check_same_losses, ranks_environments, run_together
from tables import print_table
from workloads import RANKS, WORKLOADS

MINI = WORKLOADS["mini"]

HOSTED = {f"headrace.jax, {name}": [f"headrace.schedule={name}"] for name in ("dualpipe-v", "1f1b")}
PLAIN = {
    "JAX, the whole batch": ["--devices", "1"],
    "JAX, a scan over micro-batches": ["--devices", "1", "--accumulate"],
    "JAX, the scan on a device for each core": ["--devices", str(RANKS), "--accumulate"],
}


def run_side(python: Path, arguments: list[str], environments: list[dict[str, str]]) -> Run:
    command = [python, HERE / "jax_side.py", "--steps", MINI.warm_up + MINI.steps, *arguments]
    outputs, peak = run_together([command] * len(environments), environments)
    return Run(**json.loads(outputs[0][-1]), peak_bytes=peak)


def study(bench: Bench) -> None:
    run = functools.partial(run_side, bench.pythons[0] if bench.pythons else install_jax())
    with tempfile.TemporaryDirectory() as folder:
        # So that only the first round compiles.
        cache = {
            "JAX_COMPILATION_CACHE_DIR": os.environ.get("JAX_COMPILATION_CACHE_DIR", folder),
            "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        }
        ranks = [
            each | cache | {"PJRT_NPROC": "1"} for each in ranks_environments(bench.headrace.build)
        ]
        sides = {
            side: functools.partial(run, [*settings, *bench.headrace.settings], ranks)
            for side, settings in HOSTED.items()
        }
        sides |= {side: functools.partial(run, flags, [cache]) for side, flags in PLAIN.items()}
        runs = alternate(sides, bench.rounds or MINI.rounds)
    check_same_losses(runs)

    seconds = {
        side: [statistics.median(one.seconds[MINI.warm_up :]) for one in each]
        for side, each in runs.items()
    }
    best = min((seconds[side] for side in PLAIN), key=statistics.median)
    rows = [
        {
            "`jax`": side,
            "Step, ms": with_spread([1e3 * each for each in times], ".0f"),
            "Against the best plain JAX": with_spread(ratios(best, times)),
            "Peak MiB": f"{max(one.peak_bytes for one in runs[side]) / 2**20:,.0f}",
        }
        for side, times in seconds.items()
    ]
    print_table(rows)
