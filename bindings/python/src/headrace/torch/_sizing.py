"""Measures the memory that a layer needs, and whether its forward can be repeated."""

import random
import sys
import weakref
from collections.abc import Iterable
from typing import Any

import torch
from torch import nn
from torch.autograd.graph import get_gradient_edge
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from ._exchange import fingerprint
from ._footprint import LayerSize
from ._pages import storage_of
from ._split import backward, input_half
from ._tensors import are_equal, generators_of
from ._trials import LayerTrial, is_differentiable


def _storages(values: Any) -> set[int | None]:
    return {storage_of(each) for each in tree_leaves(values) if isinstance(each, torch.Tensor)}


class _Allocations(TorchDispatchMode):
    """Follows the memory that operations make on a device, until it is freed."""

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self._device = device
        self.live: dict[int | None, int] = {}  # By storage.
        self.peak = 0

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Or this would import it, which takes seconds.

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        made = func(*args, **(kwargs or {}))
        given = _storages([args, kwargs])
        for each in tree_leaves(made):
            if type(each) is torch.Tensor and each.device == self._device:
                self._note(each, given)
        return made

    def _note(self, tensor: torch.Tensor, given: set[int | None]) -> None:
        key = storage_of(tensor)
        if key is not None and key not in given and key not in self.live:
            storage = tensor.untyped_storage()
            self.live[key] = storage.nbytes()
            weakref.finalize(storage, self.live.pop, key)
            self.peak = max(self.peak, self.total)

    @property
    def total(self) -> int:
        return sum(self.live.values())

    def bytes_of(self, storages: Iterable[int | None]) -> int:
        return sum(self.live.get(each, 0) for each in storages)


def _unseeded_state(parts: Iterable[nn.Module]) -> str:
    """What a forward may change that a repeat would not find as it was."""
    numpy = sys.modules.get("numpy.random")
    counts = [
        (name, len(value) if isinstance(value, list) else value)
        for part in parts
        for name, value in vars(part).items()
        if isinstance(value, int | float | list)
    ]
    return fingerprint([random.getstate(), numpy and numpy.get_state(), counts])


def _is_repeatable(trial: LayerTrial) -> bool:
    """With the same seed, as the engine would repeat it."""

    def outputs() -> list[torch.Tensor]:
        for generator in generators_of(trial.device):
            generator.manual_seed(0)
        return [each.detach() for each in trial.tensors_in(trial.forward())]

    first = outputs()  # It may fill caches.
    before, second = _unseeded_state(trial.parts), outputs()
    is_same = len(first) == len(second) and all(map(are_equal, first, second))
    return is_same and _unseeded_state(trial.parts) == before


def _added_by_input_half(trial: LayerTrial) -> int:
    with _Allocations(trial.device) as memory:
        roots, gradients = trial.roots(trial.forward())
        before = memory.total
        rest = input_half(roots, gradients, trial.differentiable_inputs) if roots else []
        return max(memory.total - before, 0) if rest else 0


def size_of(trial: LayerTrial) -> LayerSize:
    is_repeatable = _is_repeatable(trial)
    # From now on gradients are added in place, as they are to the engine's.
    roots, gradients = trial.roots(trial.forward())
    if roots:
        backward(roots, gradients)
    del roots

    with _Allocations(trial.device) as memory:
        inputs = trial.new_inputs()
        tensors = trial.tensors_in(trial.forward(inputs=inputs))
        given, made = _storages(inputs), _storages(tensors)
        output = sum(each.numel() * each.itemsize for each in tensors)
        edges = [get_gradient_edge(each) for each in tensors if is_differentiable(each)]
        del inputs, tensors
        kept, saved_input = memory.total, memory.bytes_of(given)
        saved_output = memory.bytes_of(made - given)
        if edges:
            backward(edges, gradients)
    return LayerSize(
        inner=kept - saved_input - saved_output,
        saved_input=saved_input,
        saved_output=saved_output,
        output=output,
        weight_half=_added_by_input_half(trial),
        scratch=max(memory.peak - kept - output, 0),
        is_repeatable=is_repeatable,
    )
