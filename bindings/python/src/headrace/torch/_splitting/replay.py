"""Runs a part of a model's own forward.

Layer 0 is what comes before the first block. Each block, with what follows it up to the next, is a
layer. The last layer is what comes after the last block.

To run some layers, a rank calls the whole forward. Until the first of them it only *replays*: the
weights are absent, and each block gives absent tensors like those that it gave on an earlier stage.
There it takes over the tensors that the stage before held, and computes. At the end of its last
layer it captures what the forward holds, and leaves by an exception.
"""

import contextlib
import functools
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

import torch
from torch import nn

from .._nesting import read_outline, write_outline
from .absent import Absent, AbsentError, rules
from .frames import Capture, Carried, Restoration


@dataclass
class Handover:
    """What crosses a cut."""

    batch: Mapping[str, Any]
    outputs: dict[int, bytes] = field(default_factory=dict)  # Of the blocks so far, in outline.
    paths: Sequence[Any] = ()
    tensors: Sequence[Carried] = ()


class _Cut(BaseException):
    """Not an Exception, which a model might catch."""


class _Present(threading.local):
    call_block: Callable[[nn.Module, Any, Any], Any]


_present = _Present()


@functools.cache
def _intercepted(kind: Any) -> type:
    def __call__(block: nn.Module, *arguments: Any, **options: Any) -> Any:
        block.__class__ = kind
        try:
            return _present.call_block(block, arguments, options)
        finally:
            block.__class__ = _intercepted(kind)

    return type(kind.__name__, (kind,), {"__call__": __call__, "__module__": kind.__module__})


@contextlib.contextmanager
def intercepting(
    blocks: Sequence[nn.Module], call_block: Callable[[nn.Module, Any, Any], Any]
) -> Iterator[None]:
    """Unlike a hook, this comes before a block's own `__call__`, and can take its place."""
    kinds: list[Any] = [type(block) for block in blocks]
    _present.call_block = call_block
    try:
        for block, kind in zip(blocks, kinds, strict=True):
            block.__class__ = _intercepted(kind)
        yield
    finally:
        del _present.call_block
        for block, kind in zip(blocks, kinds, strict=True):
            block.__class__ = kind


class PartialForward:
    """One call of the model, which computes `layers`.

    `on_resume` is called when the replay ends, and `on_layer` as each of `layers` begins.
    """

    def __init__(
        self,
        blocks: Mapping[nn.Module, int],
        layers: range,
        device: torch.device,
        on_resume: Callable[[], None],
        on_layer: Callable[[int], None],
    ) -> None:
        self._blocks, self._layers, self._device = blocks, layers, device
        self._on_resume, self._on_layer = on_resume, on_layer
        self._has_cut = layers.stop < len(blocks) + 2
        self._is_replaying = layers.start > 0
        self._replayed = 0
        self._base: FrameType | None = None

    def run(self, model: nn.Module, given: Handover) -> Any:
        """Gives the model's outputs, or before the last layer a Handover."""
        self._given, self._outputs = given, dict(given.outputs)
        self._base, rules.gives_shapes = sys._getframe(), self._is_replaying
        if not self._is_replaying:
            self._on_resume()
            self._on_layer(0)
        try:
            with intercepting(list(self._blocks), self._call_block):
                outputs = model(**given.batch)
        except _Cut as cut:
            return cut.args[0]
        finally:
            self._base, rules.gives_shapes = None, False
        if self._has_cut or self._is_replaying:
            raise self._other_blocks()
        return outputs

    def _call_block(self, block: nn.Module, arguments: Any, options: Any) -> Any:
        layer = self._blocks[block]
        self._begin(layer, {"arguments": arguments, "options": options})
        inputs = [*arguments, *options.values()]
        if self._is_replaying:
            output = self._stand_in(layer, inputs)
        else:
            output = block(*arguments, **options)
            if self._has_cut:
                self._outputs[layer] = _outline(output, inputs, type(block).__name__)
        if layer == len(self._blocks):
            self._begin(layer + 1, {"output": output})
        return output

    def _begin(self, layer: int, held: dict[str, Any]) -> None:
        if self._is_replaying:
            if layer < self._layers.start:
                return
            if self._replayed != len(self._given.outputs):
                raise self._other_blocks()
            self._is_replaying = rules.gives_shapes = False
            Restoration(self._given.tensors).restore(self._roots(held), self._given.paths)
            self._on_resume()
        if layer >= self._layers.stop:
            batch = self._given.batch
            capture = Capture(self._roots(held), set(map(id, batch.values())), self._device)
            raise _Cut(Handover(batch, self._outputs, capture.paths, capture.tensors))
        self._on_layer(layer)

    def _roots(self, held: dict[str, Any]) -> list[dict[str, Any]]:
        """`held`, and the variables of the model's functions that have led here."""
        roots, frame = [held], sys._getframe()
        while frame is not self._base and frame.f_back is not None:
            if frame.f_globals is not globals():
                roots.append(frame.f_locals)
            frame = frame.f_back
        return roots

    def _stand_in(self, layer: int, inputs: list[Any]) -> Any:
        def fill_in(part: Any) -> Any:
            if isinstance(part, int):
                return inputs[part]
            shape, dtype = part
            return Absent.of(shape, dtype, self._device, f"the output of layer {layer}")

        if layer not in self._outputs:
            raise self._other_blocks()
        self._replayed += 1
        return read_outline(self._outputs[layer], fill_in)

    @staticmethod
    def _other_blocks() -> AbsentError:
        return AbsentError(
            "its stages have not all called the same blocks; if it drops some at random, set its "
            "layerdrop to 0"
        )


def _outline(output: Any, inputs: list[Any], block: str) -> bytes:
    """An input that a block hands back stays the same object, as on one stage."""
    places = {id(part): place for place, part in enumerate(inputs) if hasattr(part, "__dict__")}

    def stand_in(part: Any) -> Any:
        if id(part) in places:
            return places[id(part)]
        return (tuple(part.shape), part.dtype) if isinstance(part, torch.Tensor) else None

    return write_outline(output, stand_in, f"the output of a {block}")
