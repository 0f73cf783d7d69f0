"""Times and profiles either side's training step, in the same way."""

import json
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import torch
from bundle import IS_REHEARSAL, TORCH_DEVICE
from gpu_workloads import PEAK_SIDE
from kernel_profile import Profile
from protocol import publish
from torch.profiler import ProfilerActivity, profile
from workloads import Workload

PROFILED_STEPS = 3

# Takes a step, waits for the GPU and gives the loss.
TrainingStep = Callable[[], float]


def matrix_peak() -> float:
    """The FLOP/s of large bf16 products. The factors are random, since zeros draw less power."""
    left, right = torch.randn(2, PEAK_SIDE, PEAK_SIDE, device=TORCH_DEVICE, dtype=torch.bfloat16)
    products, rounds = 10, []
    for _ in range(4):
        began = time.perf_counter()
        for _ in range(products):
            result = left @ right
        result[0, 0].item()
        rounds.append(time.perf_counter() - began)
    return 2 * PEAK_SIDE**3 * products / min(rounds)


def time_steps(step: TrainingStep, workload: Workload) -> float:
    """Publishes each step's seconds and loss, and the GPU's peak. Gives the median seconds."""
    seconds, losses = [], []
    for _ in range(workload.warm_up + workload.steps):
        began = time.perf_counter()
        losses.append(step())
        seconds.append(time.perf_counter() - began)
    publish(seconds=seconds, losses=losses)
    publish(peak=matrix_peak())
    return statistics.median(seconds[workload.warm_up :])


def profile_steps(step: TrainingStep, step_seconds: float) -> None:
    """Call it last: the profiler slows the launches of a process that has once used it."""
    activity = ProfilerActivity.CPU if IS_REHEARSAL else ProfilerActivity.CUDA
    with profile(activities=[activity]) as profiler:
        for _ in range(PROFILED_STEPS):
            step()
    trace = Path("trace.json")
    profiler.export_chrome_trace(str(trace))
    events = json.loads(trace.read_text(errors="replace"), strict=False)["traceEvents"]

    kernels = Profile(events, PROFILED_STEPS, step_seconds)
    Path("kernels.txt").write_text("\n".join(kernels.table(by_grid=True)) + "\n")
    publish(profile=kernels.table(by_grid=False))
    if not kernels.launches and not IS_REHEARSAL:
        raise SystemExit("the profiler saw no kernel")
