"""What ten times the micro-batches, the steps or the data do to `headrace train`."""

import functools
import tempfile
import time
from dataclasses import dataclass, replace
from pathlib import Path

from rounds import alternate, ratios, with_spread
from sides import Bench, Headrace, Run, write_gpt2, write_tokens
from tables import print_table
from workloads import WORKLOADS, Gpt2

# Small, so that a cost of the engine's that grew too fast would not be lost in the layers'.
MODEL = Gpt2(blocks=2, width=64, heads=2, vocabulary=256, positions=64, row_tokens=64)


@dataclass(frozen=True)
class Size:
    micro_batches: int = 16
    steps: int = 30
    data_copies: int = 256  # Of a piece of 128 KiB.


PIECE_ROWS = 1024
BASE = Size()
SIZES = {
    "the base": BASE,
    "10 × the micro-batches": replace(BASE, micro_batches=10 * BASE.micro_batches),
    "10 × the steps": replace(BASE, steps=10 * BASE.steps),
    "10 × the data": replace(BASE, data_copies=10 * BASE.data_copies),
}


def train(headrace: Headrace, folder: Path, size: Size) -> tuple[Run, float]:
    """Also gives the seconds of the whole command."""
    workload = replace(
        WORKLOADS["mini"], model=MODEL, rows=2, micro_batches=size.micro_batches, warm_up=0
    )
    data = folder / f"{size.data_copies}.bin"
    began = time.perf_counter()
    run = headrace.train_folder(folder, replace(workload, steps=size.steps), "--data", data)
    return run, time.perf_counter() - began


def study(bench: Bench) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_gpt2(folder, MODEL)
        for copies in {size.data_copies for size in SIZES.values()}:
            write_tokens(folder / f"{copies}.bin", MODEL, PIECE_ROWS, copies)
        sides = {
            side: functools.partial(train, bench.headrace, folder, size)
            for side, size in SIZES.items()
        }
        results = alternate(sides, bench.rounds or 5)

    steps = {side: [sum(run.seconds) for run, _ in runs] for side, runs in results.items()}
    peaks = {side: [run.peak_bytes / 2**20 for run, _ in runs] for side, runs in results.items()}
    whole = {side: [seconds for _, seconds in runs] for side, runs in results.items()}
    base = next(iter(SIZES))
    rows = [
        {
            "`growth`": side,
            "Steps, s": with_spread(steps[side]),
            "Against the base": with_spread(ratios(steps[side], steps[base])),
            "Whole command, s": with_spread(whole[side]),
            "Peak MiB": with_spread(peaks[side], ".1f"),
        }
        for side in SIZES
    ]
    print_table(rows)
