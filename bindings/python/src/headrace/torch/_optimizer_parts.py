"""An update that comes a parameter at a time, with a call of `step` for each."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

from torch.optim import Optimizer

from ._optimizer_state import parts_of


def _numbers_in(holder: dict[Any, Any]) -> dict[Any, float]:
    return {key: value for key, value in holder.items() if type(value) in (int, float)}


class _Counts:
    """The numbers in one of an optimizer's dictionaries, which speaks for these groups."""

    def __init__(self, holder: dict[Any, Any], groups: list[dict[str, Any]]) -> None:
        self.holder, self._groups, self._before = holder, groups, _numbers_in(holder)
        self.changes: dict[Any, float] = {}

    def set_back(self) -> None:
        """An optimizer may count only where it has parameters, so such a call has the last word."""
        has_parameters = any(group["params"] for group in self._groups)
        for key, value in _numbers_in(self.holder).items() - self._before.items():
            if has_parameters or key not in self.changes:
                self.changes[key] = value
            if key not in self._before:
                del self.holder[key]
        self.holder.update(self._before)


class CountingOnce:
    """An optimizer may count its steps in its groups or attributes. So each call of an update finds
    those numbers as the first did, and they change when the update ends.
    """

    def __init__(self, optimizers: Iterable[Optimizer]) -> None:
        self._parts = [part for optimizer in optimizers for part in parts_of(optimizer)]
        self._counts: dict[int, _Counts] = {}  # A wrapper may show another's dictionaries.

    def begin(self) -> None:
        self._counts = {}
        for part in self._parts:
            for holder in (vars(part), part.state):
                self._counts[id(holder)] = _Counts(holder, part.param_groups)
            self._counts |= {id(group): _Counts(group, [group]) for group in part.param_groups}

    @contextlib.contextmanager
    def part(self) -> Iterator[None]:
        yield
        for counts in self._counts.values():
            counts.set_back()

    def end(self) -> None:
        for counts in self._counts.values():
            counts.holder.update(counts.changes)
