"""Times a layer for the planner."""

import time
from collections.abc import Callable

import torch

from ._balance import LayerTime
from ._split import backward, input_half
from ._trials import LayerTrial

# A first round pays for the pages of a growing heap, which can double the time of a head.
_FEWEST_ROUNDS, _MOST_ROUNDS = 2, 4
_SECONDS_FOR_A_KIND = 1.5  # After this, no round beyond the fewest begins.


def _clock_of(device: torch.device) -> Callable[[], float]:
    if device.type == "cpu":
        return time.thread_time  # Other processes that share the cores do not count.

    def wait_and_read() -> float:
        torch.cuda.synchronize(device)
        return time.perf_counter()

    return wait_and_read


class Stopwatch:
    def __init__(self, trial: LayerTrial) -> None:
        self._trial, self._clock = trial, _clock_of(trial.device)
        self._began = 0.0

    def _begin(self, _layer: int = 0) -> None:
        self._began = self._clock()

    def _lap(self) -> float:
        began = self._began
        self._begin()
        return self._began - began

    def _warm_up(self) -> tuple[int, int]:
        """Gives the bytes that the forward keeps for the backward, and those of its output."""
        kept: dict[int, int] = {}

        def note(tensor: torch.Tensor) -> torch.Tensor:
            base = tensor if tensor._base is None else tensor._base
            if tensor.layout == torch.strided and not isinstance(base, torch.nn.Parameter):
                storage = tensor.untyped_storage()
                kept[storage.data_ptr()] = storage.nbytes()
            return tensor.detach()

        with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
            output = self._trial.forward(self._begin)
        roots, gradients = self._trial.roots(output)
        if roots:
            backward(roots, gradients)
        given = self._trial.tensors_in(output)
        return sum(kept.values()), sum(each.numel() * each.itemsize for each in given)

    def _round(self, is_split: bool) -> tuple[float, float, float]:
        """The seconds of a forward and of each half. A whole backward is all the first."""
        output = self._trial.forward(self._begin)
        forward = self._lap()
        roots, gradients = self._trial.roots(output)
        del output
        if not roots:
            return forward, 0, 0
        self._begin()
        if not is_split:
            backward(roots, gradients)
            return forward, self._lap(), 0
        rest = input_half(roots, gradients, self._trial.differentiable_inputs)
        first = self._lap()
        while rest:
            rest.pop(0)()
        return forward, first, self._lap()

    def measure(self) -> LayerTime:
        """Noise only adds time, so the least of each figure counts."""
        end = self._clock() + _SECONDS_FOR_A_KIND
        sizes = self._warm_up()
        rounds: list[tuple[float, ...]] = []
        while len(rounds) < _FEWEST_ROUNDS or (len(rounds) < _MOST_ROUNDS and self._clock() < end):
            forward, whole, _ = self._round(is_split=False)
            again, first, second = self._round(is_split=True)
            rounds.append((min(forward, again), whole, first, second))
        forward, whole, first, second = map(min, zip(*rounds, strict=True))
        return LayerTime(forward, min(whole, first + second), first, second, *sizes)
