"""A model's own loss is a mean. This finds of how many labels, so that a step can weigh it."""

import contextlib
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from .._runners import Runner
from ..reports import WeightedLoss

_IGNORED = -100


class _LabelCounter(TorchFunctionMode):
    """Only the model knows whether it shifts its labels, so this counts those that its loss gets."""

    count: torch.Tensor | None = None

    def __torch_function__(
        self, function: Any, _types: Any, arguments: Any = (), options: Any = None
    ) -> Any:
        options = options or {}
        if self.count is None and function in (functional.cross_entropy, functional.nll_loss):
            targets = arguments[1]
            if not targets.is_floating_point():
                self.count = (targets != options.get("ignore_index", _IGNORED)).sum()
        return function(*arguments, **options)


def _count_in(batch: Mapping[str, Any]) -> torch.Tensor | int:
    """For a loss that is no cross-entropy of PyTorch's."""
    labels = batch.get("labels")
    if not isinstance(labels, torch.Tensor) or labels.dim() == 0:
        return 1
    if labels.is_floating_point() or labels.dim() == 1:
        return len(labels)
    return (labels != _IGNORED).sum()


class OwnLoss:
    def __init__(self) -> None:
        self._count: torch.Tensor | int = 1  # Of the latest forward.

    def watching(self, run: Runner, last_layer: int) -> Runner:
        def run_and_count(value: Any, on_layer: Callable[[int], None]) -> Any:
            counter = _LabelCounter()
            with contextlib.ExitStack() as stack:

                def count_in_last(layer: int) -> None:
                    on_layer(layer)
                    if layer == last_layer:
                        stack.enter_context(counter)

                outputs = run(value, count_in_last)
            batch = value if isinstance(value, Mapping) else value.batch
            if batch.get("num_items_in_batch") is not None:
                raise ValueError("leave num_items_in_batch out: the engine counts a step's labels")
            self._count = _count_in(batch) if counter.count is None else counter.count
            return outputs

        return run_and_count

    def of(self, outputs: Any, _labels: Any) -> WeightedLoss:
        loss = outputs.get("loss") if isinstance(outputs, Mapping) else outputs[0]
        if not isinstance(loss, torch.Tensor) or loss.numel() != 1:
            raise ValueError("the model gave no loss; give the batch `labels`, or pass a loss_fn")
        count = self._count
        total = loss.float() * count
        # The mean of no labels is NaN.
        return WeightedLoss(total if isinstance(count, int) else total.where(count > 0, 0), count)
