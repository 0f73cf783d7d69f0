"""Shares out an optimizer's arithmetic among the parameters, which may be on different ranks.

A value that is computed from one parameter has that for its home. Any other is common, and is
computed wherever it is needed. Where several parameters' values meet, as in a global norm, they
must be small, and are first exchanged between the ranks.
"""

import dataclasses
from collections.abc import Mapping
from pathlib import Path

from ._flow import Flow, Operation, Value

_LARGEST_EXCHANGED = 256


class Homes:
    """`given` has the homes of the flow's inputs."""

    def __init__(self, flow: Flow, given: Mapping[Value, str]) -> None:
        self._flow = flow
        self.of = dict(given)
        # The exchanges that must come before each value.
        self.depth: dict[Value, int] = {}
        self.meetings: list[Operation] = []
        for operation in flow.operations:
            self._place(operation)

    def _place(self, operation: Operation) -> None:
        owned = [value for value in operation.reads if value in self.of]
        common = [value for value in operation.reads if value not in self.of]
        homes = {self.of[value] for value in owned}
        # Or a running sum over the parameters would take an exchange for each of them.
        is_scalar = all(self._flow.size(value) == 1 for value in operation.reads)
        joins_in = is_scalar and any(self.depth.get(value) for value in common)
        is_meeting = len(homes) > 1 or (bool(homes) and joins_in)
        if is_meeting:
            if any(self._flow.size(value) > _LARGEST_EXCHANGED for value in owned):
                raise self.refusal(operation)
            self.meetings.append(operation)
        elif homes:
            self.of.update(dict.fromkeys(operation.writes, homes.pop()))
        depths = [self.depth.get(value, 0) + is_meeting for value in owned]
        depths += [self.depth.get(value, 0) for value in common]
        self.depth.update(dict.fromkeys(operation.writes, max(depths, default=0)))

    def refusal(self, operation: Operation) -> ValueError:
        names = sorted({self.of[value] for value in operation.reads if value in self.of})
        return ValueError(
            f"the optimizer cannot be divided among stages: {_origin(operation)} has a "
            f"`{operation.name}` over whole parameters ({', '.join(names[:2])}"
            f"{', …' * (len(names) > 2)}). An update may combine only a few numbers of each, such as "
            "their norms. The engine itself accumulates gradients and skips those that are not finite"
        )

    def separate(self) -> dict[Value, Value]:
        """Has the meetings read new inputs of the flow. Gives that for each value to be exchanged."""
        flow, meetings = self._flow, set(self.meetings)
        owned = {value for each in meetings for value in each.reads if value in self.of}
        copies = {value: flow.add_value(flow.forms[value]) for value in sorted(owned)}
        for index, operation in enumerate(flow.operations):
            if operation in meetings:
                reads = tuple(copies.get(value, value) for value in operation.reads)
                flow.operations[index] = dataclasses.replace(operation, reads=reads)
        return copies


def _origin(operation: Operation) -> str:
    """The functions through which the optimizer reached it, from the outermost."""
    names: list[str] = []
    for equation in (*operation.callers, operation.equation):
        traceback = equation.source_info.traceback
        inner = []
        for frame in traceback.frames if traceback else []:
            if Path(frame.file_name).parent == Path(__file__).parent:
                break
            if "jax" not in Path(frame.file_name).parts[-5:-1] or "_src" not in frame.file_name:
                inner.append(frame.function_name.partition(".<locals>")[0])
        names += reversed(inner)
    return " > ".join(dict.fromkeys(names)) or "it"
