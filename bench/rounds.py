"""Measures sides in turn, and sums up what the rounds gave."""

import statistics
from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

Figure = TypeVar("Figure")


def alternate(sides: Mapping[str, Callable[[], Figure]], rounds: int) -> dict[str, list[Figure]]:
    """Each side's figure in each round. Reversing the order evens out a machine that drifts."""
    figures: dict[str, list[Figure]] = {side: [] for side in sides}
    order = list(sides)
    for _ in range(rounds):
        for side in order:
            figures[side].append(sides[side]())
        order.reverse()
    return figures


def ratios(numerators: Sequence[float], denominators: Sequence[float]) -> list[float]:
    return [above / below for above, below in zip(numerators, denominators, strict=True)]


def with_spread(values: Sequence[float], form: str = ".2f") -> str:
    """The median, and in brackets the extremes."""
    return f"{statistics.median(values):{form}} ({min(values):{form}} to {max(values):{form}})"
