"""The jobs that check ZeRO 3 and offload, and what their figures must show."""

from dataclasses import dataclass

from agreement import TOLERANCES, judge_bits, largest_error
from gpu_workloads import OFFLOAD
from protocol import Figures
from targets import median_step, timed
from verdicts import Verdict


@dataclass(frozen=True)
class Job:
    stages: int = 1
    replicas: int = 1
    zero: int = 0
    optimizer: str = "none"  # The `device` of its offload.
    parameters: str = "none"
    offloads_activations: bool = False


ON_ONE_RANK = {
    "offload-none": Job(),
    "offload-optimizer-host": Job(optimizer="cpu"),
    "offload-optimizer-file": Job(optimizer="nvme"),
    "offload-both-host": Job(zero=3, optimizer="cpu", parameters="cpu"),
    "offload-both-file": Job(zero=3, optimizer="nvme", parameters="nvme"),
    "offload-activations": Job(offloads_activations=True),
}
UNDER_ZERO_3 = {
    "zero-3": Job(replicas=2, zero=3),
    "zero-3-stages": Job(stages=2, replicas=2, zero=3),
    "zero-3-host": Job(
        replicas=2, zero=3, optimizer="cpu", parameters="cpu", offloads_activations=True
    ),
    "zero-3-file-stages": Job(stages=2, replicas=2, zero=3, optimizer="nvme", parameters="nvme"),
}
JOBS = ON_ONE_RANK | {"zero-0": Job(replicas=2)} | UNDER_ZERO_3


def describe(figures: Figures) -> str:
    details = f"{median_step(figures, OFFLOAD) * 1e3:.1f} ms a step"
    details += f", {figures['bytes'] / 2**20:,.0f} MiB of the GPU"
    if "forecast_bytes" in figures:
        details += f", and {figures['forecast_bytes'] / 2**20:,.0f} MiB forecast"
    return details


def judge_offload(figures_by_step: dict[str, Figures]) -> list[Verdict]:
    jobs = timed(figures_by_step, list(JOBS))
    verdicts = [Verdict(name, None, describe(figures)) for name, figures in jobs.items()]
    for title, alike in (("bits by offload", ON_ONE_RANK), ("bits under ZeRO 3", UNDER_ZERO_3)):
        digests = {name: jobs[name]["bits"] for name in alike if name in jobs}
        verdicts.append(judge_bits(title, digests, len(alike)))
    if "zero-0" in jobs and "zero-3" in jobs:
        error = largest_error(jobs["zero-3"]["losses"], jobs["zero-0"]["losses"])
        allowed = TOLERANCES["bf16"]["loss"]
        details = f"off ZeRO 0's by {error:.1e} of {allowed:.1e} allowed"
        verdicts.append(Verdict("ZeRO 3 loss", error <= allowed, details))
    return verdicts
