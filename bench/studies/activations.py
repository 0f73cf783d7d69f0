"""How fast large tensors pass between two stages, against UCX's own benchmark."""

import functools
import os
import shutil
import socket
import statistics
import subprocess

from rounds import alternate, ratios, with_spread
from sides import Bench, Headrace, run_together
from tables import print_table

MESSAGE_BYTES = 4 << 20
MESSAGES = 128  # In each run.
WARM_UP, RUNS = 1, 6

# ucx_perftest sends one buffer into one other, over and over, and both may stay in a cache. Stages
# overlap their messages, so two buffers take turns at each end. One of this size is as large as both.
ROOMY_BYTES = 2 * MESSAGE_BYTES

TRANSPORTS = {"shared memory": "^tcp", "TCP": "tcp"}

# What gives ucx_perftest the same transports as Headrace, and then the same tuning.
SAME_TRANSPORT = {"UCX_MM_ERROR_HANDLING": "y", "UCX_NET_DEVICES": "lo", "UCX_MAX_RNDV_RAILS": "1"}
SAME_TUNING = {
    "UCX_MM_SEG_SIZE": "32k",
    "UCX_MM_FIFO_SIZE": "32",
    "UCX_MM_RX_BUFS_GROW": "128",
    "UCX_TCP_RX_SEG_SIZE": "512k",
    "UCX_RNDV_THRESH": "33k",
}
# Only a newer UCX takes this from Headrace, and it can slow an older one down.
NEWER_TUNING = {"UCX_TCP_TX_SEG_SIZE": "512k"}


def headrace_rate(headrace: Headrace, mode: str, environment: dict[str, str]) -> float:
    """In bytes a second, counting both directions."""
    micro_batches = MESSAGES // 2 if mode == "train" else MESSAGES
    settings = [
        "optimizer.type=SGD",
        "train_micro_batch_size_per_gpu=1",
        f"gradient_accumulation_steps={micro_batches}",
        *headrace.settings,
    ]
    arguments = [mode, MESSAGE_BYTES, WARM_UP + RUNS, *settings]
    [seconds] = headrace.launch("activations", *arguments, environment=environment)
    return MESSAGES * MESSAGE_BYTES / statistics.fmean(seconds[WARM_UP:])


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def perftest_rate(environment: dict[str, str], size: int = MESSAGE_BYTES) -> float:
    """In bytes a second, for a stream of tagged messages between endpoints that report errors."""
    options = ["-p", free_port(), "-t", "tag_bw", "-e", "-s", size, "-f", "-v"]
    messages = MESSAGES * MESSAGE_BYTES // size
    options += ["-w", WARM_UP * messages, "-n", RUNS * messages]
    command = ["ucx_perftest", *map(str, options)]
    cores = [str(core) for core in sorted(os.sched_getaffinity(0))]
    with subprocess.Popen(
        ["stdbuf", "-oL", *command, "-c", cores[-1]],
        stdout=subprocess.PIPE,
        text=True,
        env=os.environ | environment,
    ) as server:
        try:
            if not any("Waiting for connection" in line for line in server.stdout or []):
                raise SystemExit("bench: the server of ucx_perftest did not start")
            [lines], _ = run_together([[*command, "-c", cores[0], "127.0.0.1"]], [environment])
        finally:
            server.kill()
    overall_microseconds = float(lines[-1].split(",")[3])
    return size / (overall_microseconds / 1e6)


def study(bench: Bench) -> None:
    if not shutil.which("ucx_perftest"):
        raise SystemExit("bench: install ucx_perftest, which Debian has in ucx-utils")
    rows = []
    for transport, names in TRANSPORTS.items():
        chosen = {"UCX_TLS": names}
        tuned = chosen | SAME_TRANSPORT | SAME_TUNING
        sides = {
            "evaluate": functools.partial(headrace_rate, bench.headrace, "evaluate", chosen),
            "plain": functools.partial(perftest_rate, chosen | SAME_TRANSPORT),
            "tuned": functools.partial(perftest_rate, tuned),
            "newer": functools.partial(perftest_rate, tuned | NEWER_TUNING),
            "roomy": functools.partial(perftest_rate, tuned, ROOMY_BYTES),
            "train": functools.partial(headrace_rate, bench.headrace, "train", chosen),
        }
        rates = alternate(sides, bench.rounds or 5)
        peer = max(rates["plain"], rates["tuned"], rates["newer"], key=statistics.median)
        for mode, direction in (("evaluate", "one way"), ("train", "both ways")):
            row = {
                "`activations`": f"{transport}, {direction}",
                "Headrace, GiB/s": with_spread([rate / 2**30 for rate in rates[mode]], ".1f"),
                "`ucx_perftest`, GiB/s": with_spread([rate / 2**30 for rate in peer], ".1f"),
                "Ratio": with_spread(ratios(rates[mode], peer)),
                "Against UCX's own tuning": with_spread(ratios(rates[mode], rates["plain"])),
                "Against 8 MiB messages": with_spread(ratios(rates[mode], rates["roomy"])),
            }
            rows.append(row)
    print_table(rows)
