"""What `bf16.enabled` gains on a CPU, against our own fp32 and against PyTorch under autocast."""

import functools
import math
import statistics
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from rounds import alternate, ratios, with_spread
from sides import Bench, Peers, Run, Trial
from tables import print_table
from workloads import AUTOCAST, PLACEMENTS, WORKLOADS, Workload, balance

MODELS = ("mini", "smol", "smol-lora")
NARROW, WIDE = "headrace, bf16", "headrace, fp32"
PEERS = [side for side in PLACEMENTS if side.startswith("torch-")]
ROUNDS = 2

# One step of bf16 is 2^-8 of a value.
LOSS_TOLERANCE = 2**-8


def step_seconds(run: Run, workload: Workload) -> float:
    return statistics.median(run.seconds[workload.warm_up :])


def fastest_peer(peers: Peers, workload: Workload, trial: Trial) -> tuple[str, Callable[[], Run]]:
    def train(side: str, steps: int = workload.steps) -> Run:
        bounds = balance(trial.costs, PLACEMENTS[side])
        return peers.train(side, replace(workload, steps=steps), bounds, trial.layout)

    best = min(PEERS, key=lambda side: step_seconds(train(side, steps=1), workload))
    return f"{best}, autocast", functools.partial(train, best)


def compare(bench: Bench, peers: Peers, workload: Workload) -> list[dict[str, str]]:
    trial = peers.trial(workload)
    narrow = replace(bench.headrace, settings=["bf16.enabled=true", *bench.headrace.settings])
    peer, train_peer = fastest_peer(peers, workload, trial)
    sides: dict[str, Callable[[], Run]] = {
        NARROW: functools.partial(narrow.train_after, trial, workload),
        WIDE: functools.partial(bench.headrace.train_after, trial, workload),
        peer: train_peer,
    }
    runs = alternate(sides, bench.rounds or ROUNDS)

    # The peer starts from the same weights only if they are read from a folder.
    first_losses = [runs[side][0].losses[0] for side in (sides if trial.folder else (NARROW, WIDE))]
    if not math.isclose(min(first_losses), max(first_losses), rel_tol=LOSS_TOLERANCE):
        raise SystemExit(f"bench: the sides' first losses differ: {first_losses}")

    seconds = {side: [step_seconds(run, workload) for run in runs[side]] for side in sides}
    return [
        {
            "`bf16`": f"`{workload.name}`",
            "Side": side,
            "Step, ms": with_spread([1e3 * each for each in seconds[side]], ".0f"),
            "Against our fp32": with_spread(ratios(seconds[WIDE], seconds[side])),
            "Against the peer": with_spread(ratios(seconds[peer], seconds[side])),
            "Peak MiB": f"{max(run.peak_bytes for run in runs[side]) / 2**20:,.0f}",
            "Last loss": f"{runs[side][0].losses[-1]:.4f}",
        }
        for side in sides
    ]


def study(bench: Bench) -> None:
    if "avx512_bf16" not in Path("/proc/cpuinfo").read_text().split():
        print("`bf16` needs a CPU with AVX-512 BF16")
        return
    peers = bench.fastest_peers({AUTOCAST: "1"})
    print_table([row for name in MODELS for row in compare(bench, peers, WORKLOADS[name])])
