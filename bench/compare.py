"""Trains the same workloads with Headrace and with its peers, in turns, and compares them."""

import argparse
import dataclasses
import fnmatch
import math
import os
import statistics
import sys
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from machine import build_headrace, processor_name
from rounds import with_spread
from sides import Bench, Headrace, Run, Trial
from studies import STUDIES
from tables import print_table
from workloads import (
    HEADRACE,
    HOSTED_PLACEMENTS,
    PLACEMENTS,
    PRETRAINED,
    RANKS,
    SIDES,
    UNTUNED,
    WORKLOADS,
    Llama,
    Workload,
    balance,
)


@dataclass
class Tally:
    """One side's runs of one workload."""

    seconds: list[float] = field(default_factory=list)
    peak_bytes: int = 0

    def add(self, run: Run, warm_up: int) -> None:
        self.seconds += run.seconds[warm_up:]
        self.peak_bytes = max(self.peak_bytes, run.peak_bytes)

    @property
    def median(self) -> float:
        return statistics.median(self.seconds)


def check_learned(side: str, losses: list[float]) -> None:
    """Every step sees the same rows, so the loss must fall."""
    if not all(loss and math.isfinite(loss) for loss in losses) or losses[-1] >= losses[0]:
        raise SystemExit(f"bench: {side} did not train; its losses were {losses}")


def check_same_start(first_losses: dict[str, float]) -> None:
    """Sides that read the same weights and the same records must begin with the same loss."""
    if not math.isclose(min(first_losses.values()), max(first_losses.values()), rel_tol=1e-4):
        raise SystemExit(f"bench: the sides' first losses differ: {first_losses}")


def fastest(sides: Iterable[str], tallies: dict[str, Tally]) -> list[str]:
    """Those of the sides that have run, the fastest first."""
    return sorted(tallies.keys() & sides, key=lambda side: tallies[side].median)


def run_side(side: str, workload: Workload, trial: Trial, bench: Bench) -> Run:
    if side == HEADRACE:
        return bench.headrace.train_after(trial, workload)
    if side == PRETRAINED and trial.folder:
        return bench.peers.train_pretrained(trial.folder, workload, bench.headrace.build)
    if side in UNTUNED:
        return bench.peers.train_untuned(side, workload, bench.headrace.build)
    if side in HOSTED_PLACEMENTS:
        bounds = balance(trial.costs, HOSTED_PLACEMENTS[side])
        return bench.peers.train_hosted(side, workload, bounds, bench.headrace.build)
    return bench.peers.train(side, workload, balance(trial.costs, PLACEMENTS[side]), trial.layout)


def measure(workload: Workload, bench: Bench) -> tuple[dict[str, Tally], list[float]]:
    """Also gives the limit as it was in each round, for a model that could come near it."""
    sides = list(workload.sides)
    trial = bench.peers.trial(workload)
    if isinstance(workload.model, Llama) and workload.model.is_chat:
        print(f"The peers' conversations are {trial.layout}")
    tallies = {side: Tally() for side in sides}
    limits, first_losses = [], {}
    for round_number in range(1, workload.rounds + 1):
        if workload.flop_per_token():
            limits.append(bench.peers.limit())
        for side in sides:
            run = run_side(side, workload, trial, bench)
            check_learned(side, run.losses)
            if trial.folder:
                first_losses[side] = run.losses[0]
                check_same_start(first_losses)
            tallies[side].add(run, workload.warm_up)
            milliseconds = 1e3 * statistics.median(run.seconds[workload.warm_up :])
            title = f"{side} under {run.schedule}" if run.schedule else side
            print(
                f"{workload.name}, round {round_number} of {workload.rounds}: {title}, "
                f"{milliseconds:.3f} ms a step, {run.peak_bytes / 2**20:,.0f} MiB, "
                f"loss {run.losses[0]:.3f} to {run.losses[-1]:.3f}",
                file=sys.stderr,
            )
        # Reversing the order evens out a machine that drifts.
        finalists = [HEADRACE, PRETRAINED, *UNTUNED]
        for kind in (HOSTED_PLACEMENTS, PLACEMENTS):
            finalists += fastest(kind, tallies)[: workload.finalists]
        sides = [side for side in reversed(sides) if side in finalists]
    return tallies, limits


def describe(
    workload: Workload, tally: Tally, peers: list[Tally], limits: list[float]
) -> dict[str, str]:
    """One row of the table, by column."""
    row = {
        "Step, ms": f"{1e3 * tally.median:.3f}",
        "Spread, ms": f"{1e3 * min(tally.seconds):.3f} to {1e3 * max(tally.seconds):.3f}",
        "Steps": str(len(tally.seconds)),
    }
    if tokens := workload.tokens():
        rate = tokens / tally.median
        row["Tokens/s"] = f"{rate:,.0f}"
        if flop := workload.flop_per_token():
            row["Of the limit"] = f"{rate * flop / statistics.median(limits):.0%}"
    else:
        row["µs a micro-batch"] = f"{1e6 * tally.median / workload.micro_batches:.1f}"
    row["Peak MiB"] = f"{tally.peak_bytes / 2**20:,.0f}"
    if peers:
        row["Against the best peer"] = f"{min(peer.median for peer in peers) / tally.median:.2f}"
        leanest = min(peer.peak_bytes for peer in peers)
        row["Of the leanest's memory"] = f"{tally.peak_bytes / leanest:.0%}"
    return row


def print_comparison(workload: Workload, tallies: dict[str, Tally], limits: list[float]) -> None:
    peers = [tallies[side] for side in fastest(PLACEMENTS, tallies)]
    rows = [
        {f"`{workload.name}`": side} | describe(workload, tallies[side], peers, limits)
        for kind in ([HEADRACE, PRETRAINED, *UNTUNED], HOSTED_PLACEMENTS, PLACEMENTS)
        for side in fastest(kind, tallies)
    ]
    if limits:
        print(f"Limit, GFLOP/s: {with_spread([limit / 1e9 for limit in limits], '.0f')}")
    print_table(rows)


def side_names(text: str) -> tuple[str, ...]:
    chosen = set()
    for pattern in text.split(","):
        if not (matches := fnmatch.filter(SIDES, pattern)):
            raise argparse.ArgumentTypeError(f"{pattern} is none of {', '.join(SIDES)}")
        chosen.update(matches)
    return tuple(side for side in SIDES if side in chosen)


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="bench/run", description=__doc__)
    names = ", ".join([*WORKLOADS, *STUDIES])
    parser.add_argument("workloads", nargs="*", help=f"any of {names}; by default, all")
    parser.add_argument(
        "--python",
        type=Path,
        action="append",
        default=[],
        help="a Python that has the peers; of several, the fastest is used",
    )
    parser.add_argument("--build", type=Path, help="a Headrace build folder to use as it is")
    parser.add_argument(
        "--sides",
        type=side_names,
        metavar="NAME,...",
        help="a workload's sides; * matches any text",
    )
    parser.add_argument("--rounds", type=positive, help="how often each side is started")
    parser.add_argument("--warm-up", type=positive, help="untimed steps a round")
    parser.add_argument("--steps", type=positive, help="timed steps a round")
    parser.add_argument(
        "--set", action="append", default=[], metavar="KEY=VALUE", help="a Headrace setting"
    )
    options = parser.parse_args()
    for name in options.workloads:
        if name not in WORKLOADS and name not in STUDIES:
            parser.error(f"there is no workload {name}; choose from {names}")
    return options


def compare(names: list[str], bench: Bench, options: argparse.Namespace) -> None:
    [versions] = bench.peers.probe("versions")
    print(f"Peers: {', '.join(f'{name} {version}' for name, version in versions.items())}")
    print(f"Run by: {bench.peers}", flush=True)

    given = {name: getattr(options, name) for name in ("sides", "rounds", "warm_up", "steps")}
    overrides = {name: value for name, value in given.items() if value}
    for name in names:
        workload = dataclasses.replace(WORKLOADS[name], **overrides)
        sides = tuple(filter(workload.suits, workload.sides))
        workload = dataclasses.replace(workload, sides=sides)
        if workload.sides:
            print_comparison(workload, *measure(workload, bench))
        else:
            print(f"`{name}` has none of those sides")


def main() -> None:
    options = parse_options()
    names = options.workloads or [*WORKLOADS, *STUDIES]
    headrace = Headrace(options.build or build_headrace(), options.set)
    bench = Bench(headrace, options.python, options.rounds)
    cores = sorted(os.sched_getaffinity(0))[:RANKS]
    os.sched_setaffinity(0, cores)
    print(f"On cores {cores} of {processor_name()}", flush=True)

    if compared := [name for name in names if name in WORKLOADS]:
        compare(compared, bench, options)
    for name in names:
        if name in STUDIES:
            STUDIES[name](bench)


if __name__ == "__main__":
    main()
