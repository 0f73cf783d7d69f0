"""How long two replicas take to sum their gradients, against gloo."""

import functools
import statistics

from rounds import alternate, ratios, with_spread
from sides import Bench, Headrace, Peers
from tables import print_table
from workloads import RANKS

ELEMENTS = (64 << 20) // 4
WARM_UP, STEPS = 3, 20


def typical(seconds_by_rank: list[list[float]]) -> float:
    """A reduction lasts until its last rank has the sum."""
    slowest: list[float] = [max(step) for step in zip(*seconds_by_rank, strict=True)]
    return statistics.median(slowest[WARM_UP:])


def headrace_seconds(headrace: Headrace, environment: dict[str, str]) -> float:
    settings = [
        "optimizer.type=SGD",
        "train_micro_batch_size_per_gpu=1",
        f"headrace.replicas={RANKS}",
        "headrace.threads=1",
        *headrace.settings,
    ]
    arguments = [ELEMENTS, WARM_UP + STEPS, *settings]
    return typical(headrace.launch("all_reduce", *arguments, environment=environment))


def gloo_seconds(peers: Peers) -> float:
    return typical(peers.launch("gloo_all_reduce.py", ELEMENTS, WARM_UP + STEPS))


def study(bench: Bench) -> None:
    sides = {
        "headrace": functools.partial(headrace_seconds, bench.headrace, {}),
        "gloo": functools.partial(gloo_seconds, bench.peers),
        "headrace, over TCP": functools.partial(
            headrace_seconds, bench.headrace, {"UCX_TLS": "tcp"}
        ),
    }
    seconds = alternate(sides, bench.rounds or 5)
    rows = [
        {
            "`all-reduce`": side,
            "Time, ms": with_spread([1e3 * each for each in times], ".1f"),
            "Against gloo": with_spread(ratios(seconds["gloo"], times)),
        }
        for side, times in seconds.items()
    ]
    print_table(rows)
