"""The steps of the part `llama`, and what it concludes from them."""

import math
import statistics

from agreement import TOLERANCES, judge_agreement
from llama_workloads import METHODS, TIMED
from protocol import Figures
from verdicts import Verdict

STAGES = (1, 2)

# Each step's arguments, by its name.
CHECKS = {
    f"llama-{method}-{precision}": (method, precision)
    for method in METHODS
    for precision in TOLERANCES
}
TIMINGS = {f"llama-{method}-speed": method for method in METHODS}


def judge_timing(method: str, figures: Figures) -> Verdict:
    """There is no target, but a job that does not learn has not been measured."""
    seconds = statistics.median(figures["seconds"][TIMED.warm_up :])
    losses = [math.nan if loss is None else loss for loss in figures["losses"]]
    details = f"{TIMED.step_tokens() / seconds:,.0f} tokens/s, {seconds * 1e3:.1f} ms a step"
    details += f", loss {losses[0]:.3f} to {losses[-1]:.3f}"
    return Verdict(f"{method} bf16 speed", losses[-1] < losses[0], details)


def judge_llama(figures_by_step: dict[str, Figures]) -> list[Verdict]:
    verdicts = []
    for step, (method, precision) in CHECKS.items():
        figures = figures_by_step.get(step, {})
        verdicts += judge_agreement(f"{method} {precision}", precision, figures, STAGES)
    for step, method in TIMINGS.items():
        if "seconds" in (figures := figures_by_step.get(step, {})):
            verdicts.append(judge_timing(method, figures))
    return verdicts
