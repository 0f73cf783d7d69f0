"""What a part concludes from its steps' figures."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from protocol import Figures


@dataclass(frozen=True)
class Verdict:
    name: str
    met: bool | None  # None for a figure that has no target.
    figures: str
    table: Sequence[str] = ()
    is_of_speed: bool = False  # A rehearsal cannot miss such a target.


# Takes the figures of all steps that ran, by name. Those of a step that failed may be incomplete.
Judge = Callable[[dict[str, Figures]], list[Verdict]]
