"""Holds Headrace's numbers at a real size against PyTorch's in fp32, and against each other."""

import math
from collections.abc import Sequence

from protocol import Figures
from verdicts import Verdict

STAGES = (1, 2, 4)

# The largest relative error in any step. A step's loss is a mean over thousands of tokens, whose
# errors mostly cancel, while a gradient has been through twice as many roundings.
TOLERANCES = {
    # Only the order of the sums differs. One of n terms is off by about √n roundings of 2^-24,
    # which for the 50,257 words is 1.3e-5.
    "fp32": {"loss": 1e-5, "norm": 1e-4},
    # A quarter of one rounding to bf16, which is 2^-8, and four of them.
    "bf16": {"loss": 2**-10, "norm": 2**-6},
}


def largest_error(values: Sequence[float | None], exact: Sequence[float]) -> float:
    """The command writes a number that is not finite as null."""
    errors = [
        math.nan if value is None else abs(value / wanted - 1)
        for value, wanted in zip(values, exact, strict=True)
    ]
    return max(errors) if all(map(math.isfinite, errors)) else math.inf


def judge_closeness(name: str, precision: str, quantity: str, figures: Figures) -> Verdict:
    exact, tolerance = figures["exact"][quantity], TOLERANCES[precision][quantity]
    error = largest_error(figures["own"][quantity], exact)
    details = f"{exact[0]:.4f} to {exact[-1]:.4f}, off by {error:.1e} of {tolerance:.1e} allowed"
    if "autocast" in figures:
        details += f" (autocast: {largest_error(figures['autocast'][quantity], exact):.1e})"
    return Verdict(f"{name} {quantity}", error <= tolerance, details)


def judge_bits(name: str, digests: dict[str, str], expected: int) -> Verdict:
    are_same = len(digests) == expected and len(set(digests.values())) == 1
    details = ", ".join(f"{job}: {digest[:8]}" for job, digest in digests.items())
    return Verdict(name, are_same, details)


def judge_agreement(
    name: str, precision: str, figures: Figures, stages: Sequence[int]
) -> list[Verdict]:
    if "own" not in figures:
        return []
    return [
        *(
            judge_closeness(name, precision, quantity, figures)
            for quantity in TOLERANCES[precision]
        ),
        judge_bits(f"{name} bits by stages", figures["bits"], len(stages)),
    ]


def judge_real_size(figures_by_step: dict[str, Figures]) -> list[Verdict]:
    verdicts = []
    for precision in TOLERANCES:
        figures = figures_by_step.get(f"real-size-{precision}", {})
        verdicts += judge_agreement(precision, precision, figures, STAGES)
    return verdicts
