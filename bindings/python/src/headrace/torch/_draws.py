"""Gives the code that reads and collates data its own random numbers, which a resumed job repeats."""

import contextlib
import random
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch


class _Generator(NamedTuple):
    get_state: Callable[[], Any]
    set_state: Callable[[Any], Any]
    seed: Callable[[int], Any]


def seed_of(key: Sequence[int]) -> int:
    """NumPy takes only 32 bits, and PyTorch's generator on the CPU reads no more."""
    return random.Random(" ".join(map(str, key))).getrandbits(32)


def _global_generators() -> list[_Generator]:
    torchs = torch.default_generator
    found = [
        _Generator(torchs.get_state, torchs.set_state, torchs.manual_seed),
        _Generator(random.getstate, random.setstate, random.seed),
    ]
    if (numpy := sys.modules.get("numpy")) is not None:
        found.append(_Generator(numpy.random.get_state, numpy.random.set_state, numpy.random.seed))
    return found


class Draws:
    """A sequence of draws from the global generators, which the script's own do not disturb."""

    def __init__(self, key: Sequence[int]) -> None:
        self._seed, self._generators = seed_of(key), _global_generators()
        self._states: list[Any] = []

    @contextlib.contextmanager
    def going_on(self, is_last: bool = False) -> Iterator[None]:
        scripts = [each.get_state() for each in self._generators]
        for index, each in enumerate(self._generators):
            if self._states:
                each.set_state(self._states[index])
            else:
                each.seed(self._seed + index & 0xFFFFFFFF)  # Or all would give the same bits.
        try:
            yield
        finally:
            self._states = [] if is_last else [each.get_state() for each in self._generators]
            for each, state in zip(self._generators, scripts, strict=True):
                each.set_state(state)


def seed_own_generators(collator: Any, key: Sequence[int]) -> None:
    """Those that it keeps in attributes. Its `seed`, if it has one, still counts."""
    if isinstance(own_seed := getattr(collator, "seed", None), int):
        key = [*key, own_seed]
        # The collators of `transformers` would make theirs only in their first call.
        if hasattr(collator, "create_rng") and collator.generator is None:
            collator.create_rng()
    for index, field in enumerate(getattr(collator, "__dict__", {}).values()):
        if isinstance(field, torch.Generator):
            field.manual_seed(seed_of([*key, index]))
        elif isinstance(field, random.Random) or type(field).__name__ == "RandomState":
            field.seed(seed_of([*key, index]))
        elif type(field).__name__ == "Generator" and hasattr(field, "bit_generator"):
            field.bit_generator.state = type(field.bit_generator)(seed_of([*key, index])).state
