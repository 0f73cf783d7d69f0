"""Holds the benchmarks' figures against their targets."""

import math
import statistics

from agreement import judge_bits
from gpu_workloads import SPEED, TRANSFERS, gpt2_of, step_rows
from protocol import Figures
from verdicts import Verdict
from workloads import Workload

SHARE_OF_COPY = 0.8
TIMES_TORCH_COMPILE = 1.1

OWN = "headrace"
PRECISIONS = ("autocast", "bf16-weights")
COMPILED = [f"compiled-{precision}" for precision in PRECISIONS]
EAGER = [f"eager-{precision}" for precision in PRECISIONS]
ONE_STAGE, BY_STAGING, BY_DIRECT = "transfers-none", "transfers-staged", "transfers-direct"

# The summary's share of each profile. The archive has them whole.
OWN_PROFILE_LINES, PEER_PROFILE_LINES = 32, 18


def judge_update(figures_by_step: dict[str, Figures]) -> list[Verdict]:
    bandwidths = dict(figures_by_step["update"])
    copy = bandwidths.pop("copy", math.nan)
    return [
        Verdict(
            name,
            speed / copy >= SHARE_OF_COPY,
            f"{speed / 1e9:,.1f} GB/s, {speed / copy:.1%} of a copy's {copy / 1e9:,.1f}",
            is_of_speed=True,
        )
        for name, speed in bandwidths.items()
    ]


def median_step(figures: Figures, workload: Workload) -> float:
    return float(statistics.median(figures["seconds"][workload.warm_up :]))


def tokens_per_second(figures: Figures) -> float:
    return step_rows(SPEED) * gpt2_of(SPEED).row_tokens / median_step(figures, SPEED)


def timed(figures_by_step: dict[str, Figures], names: list[str]) -> dict[str, Figures]:
    return {
        name: figures_by_step[name] for name in names if "seconds" in figures_by_step.get(name, {})
    }


def judge_side(name: str, figures_by_step: dict[str, Figures]) -> Verdict:
    """A side that does not learn has not been measured."""
    figures = figures_by_step[name]
    speed, first, last = tokens_per_second(figures), figures["losses"][0], figures["losses"][-1]
    details = f"{speed:,.0f} tokens/s, {median_step(figures, SPEED) * 1e3:.1f} ms a step"
    # All sides are held against the best that any has measured.
    if peak := max(other.get("peak", 0) for other in figures_by_step.values()):
        share = speed * gpt2_of(SPEED).flop_per_token() / peak
        details += f", {share:.1%} of {peak / 1e12:,.0f} TFLOP/s"
    details += f", loss {first:.3f} to {last:.3f}"
    if "version" in figures:
        details += f", PyTorch {figures['version']}"
    lines = OWN_PROFILE_LINES if name == OWN else PEER_PROFILE_LINES
    learned = math.isfinite(first) and last < first
    return Verdict(name, learned, details, figures.get("profile", [])[:lines])


def judge_speed(figures_by_step: dict[str, Figures]) -> list[Verdict]:
    return [judge_side(name, figures_by_step) for name in timed(figures_by_step, [OWN])]


def judge_peers(figures_by_step: dict[str, Figures]) -> list[Verdict]:
    """The target needs Headrace's speed and both compiled peers', of which the faster counts."""
    verdicts = [
        judge_side(name, figures_by_step) for name in timed(figures_by_step, COMPILED + EAGER)
    ]
    sides = timed(figures_by_step, [OWN, *COMPILED])
    if len(sides) == 1 + len(COMPILED):
        speeds = {name: tokens_per_second(figures) for name, figures in sides.items()}
        rival = max(COMPILED, key=lambda name: speeds[name])
        ratio = speeds[OWN] / speeds[rival]
        details = f"{ratio:.3f} times {rival}, and {TIMES_TORCH_COMPILE} is the target"
        verdicts.append(Verdict("GPT-2", ratio >= TIMES_TORCH_COMPILE, details, is_of_speed=True))
    return verdicts


def judge_transfers(figures_by_step: dict[str, Figures]) -> list[Verdict]:
    names, shape = [ONE_STAGE, BY_STAGING, BY_DIRECT], gpt2_of(TRANSFERS)
    jobs = timed(figures_by_step, names)
    # Activations and their gradients, in bf16.
    moved = 2 * 2 * step_rows(TRANSFERS) * shape.row_tokens * shape.width
    verdicts = []
    for name, figures in jobs.items():
        seconds = median_step(figures, TRANSFERS)
        details = f"{seconds * 1e3:.1f} ms a step"
        if name != ONE_STAGE:
            transports = " and ".join(figures["transports"]) or "no CUDA transport"
            details += f", which moves {moved / 1e6:,.0f} MB. UCX names {transports}"
        verdicts.append(Verdict(name, None, details))
    digests = {name.removeprefix("transfers-"): figures["bits"] for name, figures in jobs.items()}
    return [*verdicts, judge_bits("bits by path", digests, len(names))]
