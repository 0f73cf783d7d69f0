"""Feeds the first stage."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import torch
from torch.utils.data import IterableDataset

from .._abi import abi
from ..queue import Batch, Queue
from ._ports import LABELS, Name, Ports, inputs_of
from ._tensors import Bridge
from .module import PipelineModule

_INPUTS = inputs_of(0)
_CPU = torch.device("cpu")

_Named = list[tuple[Name, torch.Tensor]]


class RepeatingLoader:
    """Goes through a loader again and again.

    Between passes it advances the epoch of the loader, its samplers and its data set, if they have
    `set_epoch` and the script has not done so itself.
    """

    def __init__(self, loader: Iterable[Any]) -> None:
        self.loader = loader
        self._pass: Iterator[Any] | None = None
        self._epochs: dict[int, int] = {}  # Of the present pass, by their holders' ids.

    def __iter__(self) -> Iterator[Any]:
        return self

    def __next__(self) -> Any:
        if self._pass is not None:
            try:
                return next(self._pass)
            except StopIteration:
                self._advance_epochs(1)
        self._pass = self._open()
        return next(self._pass)

    def _open(self) -> Iterator[Any]:
        self._note_epochs()
        return iter(self.loader)

    def _note_epochs(self) -> None:
        self._epochs = {id(holder): self._epoch_of(holder) for holder in self._epoch_holders()}

    def _parts(self) -> list[Any]:
        batches = getattr(self.loader, "batch_sampler", None)
        samplers = [getattr(holder, "sampler", None) for holder in (self.loader, batches)]
        return [self.loader, batches, *samplers, getattr(self.loader, "dataset", None)]

    def _epoch_holders(self) -> list[Any]:
        return list(
            {id(part): part for part in self._parts() if hasattr(part, "set_epoch")}.values()
        )

    def _epoch_of(self, holder: Any) -> int:
        told = getattr(holder, "epoch", None)
        return told if isinstance(told, int) else self._epochs.get(id(holder), 0)

    def _advance_epochs(self, passes: int) -> None:
        for holder in self._epoch_holders():
            epoch = self._epoch_of(holder)
            if epoch == self._epochs.get(id(holder), epoch):
                holder.set_epoch(epoch + passes)
                self._epochs[id(holder)] = epoch + passes


def check_has_index(data: Any, title: str, advice: str = "") -> None:
    if isinstance(data, IterableDataset) or not hasattr(data, "__len__"):
        raise TypeError(f"{title} is a stream, but needs a length and an index{advice}")


class Counted:
    """A source of micro-batches that knows how many rows went into the latest."""

    samples = 0


class Dealt(Counted):
    """The micro-batches that have been dealt out for one run. Their end is not the data's."""

    def __init__(
        self, rows: list[list[int]], make: Callable[[list[int]], Any], needs_labels: bool = False
    ) -> None:
        self.sizes, self.needs_labels = list(map(len, rows)), needs_labels
        self._rows, self._make = iter(rows), make

    def __iter__(self) -> Iterator[Any]:
        return self

    def __next__(self) -> Any:
        rows = next(self._rows)
        self.samples = len(rows)
        return self._make(rows)


class Feeder:
    def __init__(
        self,
        bridge: Bridge,
        input_type: torch.dtype | None,
        check_graph: Callable[[torch.Tensor], None],
        module: PipelineModule,
    ) -> None:
        self._bridge, self._input_type, self._batch = bridge, input_type, Batch()
        self._check_graph, self._module = check_graph, module
        self.batch_fn: Callable[[Any], Any] | None = None

    def fill(self, source: Iterator[Any], limit: int) -> Queue:
        """Takes a whole run's micro-batches first, so that the data may end part way."""
        # A new queue, since an old one's end of data would stop the next iterator too.
        queue = Queue(max(limit, 1))
        target, batch, describe = queue._pointer, self._batch._pointer, self._bridge.describe
        needs_labels = isinstance(source, Dealt) and source.needs_labels
        for _ in range(len(source.sizes) if isinstance(source, Dealt) else limit):
            try:
                item = next(source)
            except StopIteration:
                queue.end_data()
                break
            inputs, labels = self._split(item, needs_labels)
            for name, tensor in self._tensors_of(inputs, labels):
                on_host = tensor.cpu() if tensor.is_cuda else tensor
                abi.batch_set(batch, name, describe(on_host))
            samples, tokens = self._module._count_samples_and_tokens(inputs)
            if isinstance(source, Counted):
                samples = source.samples
            if samples is not None:
                abi.batch_set_samples(batch, samples)
            if tokens:
                abi.batch_set_tokens(batch, tokens)
            abi.queue_push(target, batch, 0)
        return queue

    def _split(self, item: Any, needs_labels: bool) -> tuple[Any, Any]:
        if self.batch_fn is not None:
            item = self.batch_fn(item)
        inputs, labels = self._module._split_item(item)
        if needs_labels and isinstance(item, Mapping):  # Even if there is no loss_fn to read them.
            labels = dict(item)
        return inputs, labels

    def _tensors_of(self, inputs: Any, labels: Any) -> _Named:
        tensors = _INPUTS.pack(inputs, _CPU)
        if self._input_type is not None:
            tensors = [
                (n, t.to(self._input_type) if t.is_floating_point() else t) for n, t in tensors
            ]
        tensors += self._marker(_INPUTS, tensors)
        if labels is not None:
            packed = LABELS.pack(labels, _CPU)
            tensors += packed + self._marker(LABELS, packed)
        return tensors

    def _marker(self, ports: Ports, tensors: _Named) -> _Named:
        """Tells the layers which tensors require a gradient, if any does."""
        bits = 0
        for index, (_, tensor) in enumerate(tensors):
            if tensor.requires_grad:
                self._check_graph(tensor)
                bits |= 1 << index
        return [(ports.marker, torch.empty(0, bits, device="cpu"))] if bits else []
