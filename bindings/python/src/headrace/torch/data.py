"""Feeds the first stage."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch

from .._abi import abi
from ..queue import Batch, Queue
from ._ports import LABELS, Name, inputs_of
from ._tensors import Bridge

_INPUTS = inputs_of(0)


class RepeatingLoader:
    """Goes through a loader again and again."""

    def __init__(self, loader: Iterable[Any]) -> None:
        self.loader = loader
        self._pass: Iterator[Any] = iter(())

    def __iter__(self) -> Iterator[Any]:
        return self

    def __next__(self) -> Any:
        try:
            return next(self._pass)
        except StopIteration:
            self._pass = iter(self.loader)
            return next(self._pass)


class Feeder:
    def __init__(self, bridge: Bridge, input_type: torch.dtype | None) -> None:
        self._bridge, self._input_type, self._batch = bridge, input_type, Batch()
        self.batch_fn: Callable[[Any], Any] | None = None

    def fill(self, source: Iterator[Any], limit: int) -> Queue:
        """Takes a whole run's micro-batches first, so that the data may end part way."""
        # A new queue, since an old one's end of data would stop the next iterator too.
        queue = Queue(max(limit, 1))
        target, batch, describe = queue._pointer, self._batch._pointer, self._bridge.describe
        for _ in range(limit):
            try:
                item = next(source)
            except StopIteration:
                queue.end_data()
                break
            for name, tensor in self._tensors_of(item):
                on_host = tensor.cpu() if tensor.is_cuda else tensor
                abi.batch_set(batch, name, describe(on_host))
            abi.queue_push(target, batch, 0)
        return queue

    def _tensors_of(self, item: Any) -> list[tuple[Name, torch.Tensor]]:
        if self.batch_fn is not None:
            item = self.batch_fn(item)
        if not isinstance(item, (tuple, list)) or len(item) != 2:
            raise TypeError(
                f"the data must give pairs (inputs, labels), not this {type(item).__name__}; "
                "set_batch_fn can make them"
            )
        inputs, labels = item
        tensors = _INPUTS.pack(inputs)
        if self._input_type is not None:
            tensors = [
                (n, t.to(self._input_type) if t.is_floating_point() else t) for n, t in tensors
            ]
        if labels is not None:
            tensors += LABELS.pack(labels)
        return tensors
