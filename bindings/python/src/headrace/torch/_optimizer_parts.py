"""An update that comes a parameter at a time, with a call of `step` for each."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

from torch.optim import Optimizer

from ._optimizer_state import parts_of


def _numbers_in(holder: dict[Any, Any]) -> dict[Any, float]:
    return {key: value for key, value in holder.items() if type(value) in (int, float)}


class CountingOnce:
    """An optimizer may count its steps in its groups or attributes. So each call of an update finds
    those numbers as the first did, and they change when the update ends.
    """

    def __init__(self, optimizers: Iterable[Optimizer]) -> None:
        self._parts = [part for optimizer in optimizers for part in parts_of(optimizer)]
        self._holders: list[tuple[dict[Any, Any], dict[Any, float], dict[Any, float]]] = []

    def begin(self) -> None:
        holders = {
            id(holder): holder
            for part in self._parts
            for holder in (vars(part), part.state, *part.param_groups)
        }
        self._holders = [(holder, _numbers_in(holder), {}) for holder in holders.values()]

    @contextlib.contextmanager
    def part(self) -> Iterator[None]:
        yield
        for holder, before, changes in self._holders:
            for key, value in _numbers_in(holder).items() - before.items():
                changes[key] = value
                if key not in before:
                    del holder[key]
            holder.update(before)

    def end(self) -> None:
        for holder, _, changes in self._holders:
            holder.update(changes)
