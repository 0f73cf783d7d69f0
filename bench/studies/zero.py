"""What ZeRO 3 and an optimizer on disk save and cost, against ZeRO 0, DeepSpeed and FSDP."""

import functools
import statistics
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from rounds import alternate, ratios, with_spread
from sides import HERE, Bench, Peers, Run, check_same_losses, run_together, write_gpt2, write_tokens
from tables import print_table
from workloads import WIDE, ZERO, ZERO_REPLICAS

Sides = dict[str, Callable[[], Run]]

TOKENS = "tokens.bin"
ALONE, REPLICATED = "headrace, ZeRO 0, one rank", "headrace, ZeRO 0"
PEERS = ("deepspeed", "fsdp2", "fsdp1")

# A fast peer's malloc keeps all that is freed, and a lean one's gives back every large block.
MALLOC = {
    "fast": {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 40)},
    "lean": {"MALLOC_MMAP_THRESHOLD_": str(1 << 17)},
}
# Lean steps are long, and the second has the peak.
TIMED_STEPS = {"fast": ZERO.steps, "lean": 1}


def built_in(bench: Bench, folder: Path, replicas: int, *settings: str) -> Run:
    layout = ["pipeline.stages=1", f"headrace.replicas={replicas}"]
    headrace = replace(bench.headrace, settings=[*layout, *settings, *bench.headrace.settings])
    workload = replace(ZERO, micro_batches=ZERO.micro_batches // replicas)
    return headrace.train_folder(folder, workload, "--data", folder / TOKENS, "--no-shuffle")


def peer(peers: Peers, folder: Path, name: str, aim: str) -> Run:
    arguments = name, aim, folder / TOKENS, "--steps", ZERO.warm_up + TIMED_STEPS[aim]
    tuned = replace(peers, variables=peers.variables | MALLOC[aim])
    ranks = tuned.launch("zero_peer.py", *arguments, ranks=ZERO_REPLICAS)
    steps = zip(*(rank["losses"] for rank in ranks), strict=True)
    peak = max(rank["peak_bytes"] for rank in ranks)
    return Run(ranks[0]["seconds"], [statistics.mean(losses) for losses in steps], peak)


def headrace_sides(bench: Bench, folder: Path) -> Sides:
    one, all_four = (functools.partial(built_in, bench, folder, n) for n in (1, ZERO_REPLICAS))
    offload, zero3 = "zero_optimization.offload_optimizer", "zero_optimization.stage=3"
    on_disk = f"{offload}.device=nvme", f"{offload}.nvme_path={folder}"
    all_live = f"zero_optimization.stage3_max_live_parameters={10**9}"
    script: list[object] = [HERE / "zero_hosted.py", folder / TOKENS]
    return {
        ALONE: one,
        "headrace, the optimizer on disk, one rank": functools.partial(one, *on_disk),
        REPLICATED: all_four,
        "headrace, ZeRO 3": functools.partial(all_four, zero3),
        "headrace, ZeRO 3, all weights live": functools.partial(all_four, zero3, all_live),
        "headrace.torch, ZeRO 3": functools.partial(
            bench.peers.host, script, ZERO, bench.headrace.build, ZERO_REPLICAS
        ),
    }


def study(bench: Bench) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_gpt2(folder, WIDE)
        write_tokens(folder / TOKENS, WIDE, rows=ZERO.micro_batches * ZERO.rows)
        run_together([[bench.peers.python, HERE / "zero_model.py", folder]], [{}])
        peers: Sides = {
            f"{each}, {aim}": functools.partial(peer, bench.peers, folder, each, aim)
            for each in PEERS
            for aim in MALLOC
        }
        runs = alternate(headrace_sides(bench, folder) | peers, bench.rounds or ZERO.rounds)
    check_same_losses(runs)

    seconds = {
        side: [statistics.median(one.seconds[ZERO.warm_up :]) for one in each]
        for side, each in runs.items()
    }
    peaks = {side: max(one.peak_bytes for one in each) for side, each in runs.items()}
    fastest = min((seconds[side] for side in peers), key=statistics.median)
    leanest = min(peaks[side] for side in peers)
    rows = [
        {
            "`zero`": side,
            "Step, ms": with_spread([1e3 * each for each in seconds[side]], ".0f"),
            "Peak MiB": f"{peaks[side] / 2**20:,.0f}",
            "Of ZeRO 0's": f"{peaks[side] / min(peaks[ALONE], peaks[REPLICATED]):.0%}",
            "Against the best peer": with_spread(ratios(fastest, seconds[side])),
            "Of the leanest's memory": f"{peaks[side] / leanest:.0%}",
        }
        for side in runs
    ]
    print_table(rows)
