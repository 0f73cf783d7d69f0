"""Computes the forwards and backwards of one run of layers.

This is the code that every micro-batch passes through, so it calls the C functions directly.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import nn

from .._abi import abi
from ..work import OUTPUT_DIFFERENTIABLE, Work, WorkKind
from ._gradients import Gradients
from ._inspection import Inspector
from ._pages import storage_of
from ._ports import LABELS, Name, Ports, inputs_of
from ._runners import Layer
from ._split import WeightHalf, backward, input_half
from ._tensors import Bridge
from .module import PipelineModule
from .reports import ADDITIONAL_LOSS, current, report_metric, scalar, sum_and_weight

_INPUT_HALF, _WEIGHT_HALF = WorkKind.BACKWARD_INPUT, WorkKind.BACKWARD_WEIGHT
# PyTorch takes a negative seed for the same bits, but only after throwing a C++ exception.
_UNSIGNED = 2**64 - 1

_Buffers = Sequence[tuple[nn.Module, str, torch.Tensor | None]]
# Takes a segment's weights, and sets how autograd keeps what their forward saves.
Keeping = Callable[[Iterable[torch.Tensor]], AbstractContextManager[None]]


@dataclass
class Run:
    """What all of a rank's segments share during one run."""

    is_training: bool
    generators: list[torch.Generator]
    seed: tuple[int, ...]  # With a micro-batch and a layer, it seeds that layer's forward.
    first_micro_batch: int  # Within the window.
    autocast: Any
    around: Callable[[Layer, Any], Any] | None  # Calls the PipelineModule around its layers.
    inspector: Inspector | None  # If this run's first micro-batch is to be inspected.
    keeping: Keeping | None = None
    computes_loss: bool = True
    outputs: list[Any] | None = None  # Gets the last layer's, if they are wanted.
    output_fn: Callable[[Any, Any], Any] | None = None  # Of them and the labels, in their place.

    def seed_layer(self, micro_batch: int, layer: int) -> None:
        seed = hash((self.seed, self.first_micro_batch + micro_batch, layer))
        for generator in self.generators:
            generator.manual_seed(seed & _UNSIGNED)
            seed += 1


@dataclass(slots=True)
class _Tape:
    """What a forward leaves for its backward."""

    inputs: list[tuple[Name, torch.Tensor]]
    outputs: list[tuple[Name, torch.Tensor]]
    losses: list[torch.Tensor]


@dataclass(slots=True)
class _Begun:
    """A forward that has read its inputs."""

    tape: _Tape
    value: Any
    guards: Sequence[Any]


def _refuse_derivative(_gradient: torch.Tensor) -> None:
    raise RuntimeError(
        "a layer or loss_fn differentiates with respect to one of several tensors that have crossed "
        "a cut, or entered a recomputed group, so the paths through the others would be missed. "
        "Put the layers between that tensor and the derivative into one module; or, if none of "
        "the others depends on it, work on its clone()"
    )


class Segment:
    """`gradients` has an entry for each of the engine's layers that it stands for, in order.

    With several, the first one's items take the inputs and give their gradients, and the last one's
    compute. A backward begins there, so every gradient is whole before its own item comes.
    """

    def __init__(
        self,
        module: PipelineModule,
        layers: range,
        gradients: Mapping[int, Gradients],
        bridge: Bridge,
        device: torch.device,
        is_paged: bool,
    ) -> None:
        uses = [each for own in gradients.values() for each in own.uses]
        self.parameter_names = [use.name for use, _ in uses]
        self._layers, self._run_layers, self._uses = layers, module._runner(layers), uses
        self._bridge, self._device, self._loss_fn = bridge, device, module._loss_function()
        self._additional_losses = module.get_additional_losses
        self._is_last = layers.stop == module._layer_count
        parts = [part for layer in layers for part in module._layer_parts(layer)]
        if self._is_last and isinstance(module.loss_fn, nn.Module):
            parts += module.loss_fn.modules()
        self._buffer_holders = [part for part in parts if part._buffers]
        self._inputs = inputs_of(layers.start, module._most_tensors)
        self._outputs = inputs_of(layers.stop, module._most_tensors)
        self._home_of = storage_of if is_paged else torch.Tensor.data_ptr
        self._homes = [self._home_of(parameter) for _, parameter in uses]
        self._gradients, self._first, self._last = gradients, min(gradients), max(gradients)
        self._begun: _Begun | None = None
        self._tapes: dict[int, _Tape] = {}
        self._weight_halves: dict[int, WeightHalf] = {}
        self._earlier_buffers: dict[int, _Buffers] = {}  # By slot.
        self._follows_a_layer = layers.start > 0
        self._loss_source = (
            "without a loss_fn, the last layer" if self._loss_fn is None else "loss_fn"
        )
        self._loss_gradient: torch.Tensor | None = None  # For one run.

    def end_run(self) -> None:
        self._loss_gradient = self._begun = None
        self._tapes.clear()
        self._weight_halves.clear()
        self._earlier_buffers.clear()
        for gradients in self._gradients.values():
            gradients.end_run()

    def begin_run(self) -> None:
        for (use, parameter), home in zip(self._uses, self._homes, strict=True):
            if self._home_of(parameter) != home:
                raise RuntimeError(
                    f"parameter {use.name} has moved since initialize, so the engine cannot train "
                    "it; change parameters by engine.load_parameters"
                )
            parameter.grad = None

    def forward(self, work: Work, run: Run, index: int) -> None:
        """`index` is the item's layer in the engine."""
        item = work._pointer
        micro_batch = abi.work_micro_batch(item)
        if index == self._first:
            self._begun = self._begin_forward(item, run.inspector if micro_batch == 0 else None)
        if index < self._last or self._begun is None:
            return
        begun, tape, self._begun = self._begun, self._begun.tape, None
        present = self._rewind_buffers(work) if self._buffer_holders else ()
        current.forward = work, tape.losses
        try:
            if run.autocast is None and run.keeping is None:
                self._compute(work, item, micro_batch, run, begun)
            else:
                with self._modes(work, run):
                    self._compute(work, item, micro_batch, run, begun)
        finally:
            current.forward = None
            for holder, name, buffer in present:
                holder._buffers[name] = buffer
        if abi.work_keeps_state(item):
            self._tapes[micro_batch] = tape

    def _begin_forward(self, item: int, inspector: Inspector | None) -> _Begun:
        tape = _Tape([], [], [])
        if inspector is not None:
            inspector.before_forward(parameter for _, parameter in self._uses)
        if not self._follows_a_layer:
            return _Begun(tape, self._read_data(item, self._inputs), ())
        copies: list[torch.Tensor] = []
        value = self._inputs.unpack(item, partial(self._read, tape, copies))
        if len(copies) < 2:
            return _Begun(tape, value, ())
        return _Begun(tape, value, [copy.register_hook(_refuse_derivative) for copy in copies])

    @contextmanager
    def _modes(self, work: Work, run: Run) -> Iterator[None]:
        """How a forward casts, and how autograd keeps what it saves."""
        with ExitStack() as stack:
            if run.keeping is not None and work.keeps_state:
                stack.enter_context(run.keeping(parameter for _, parameter in self._uses))
            if run.autocast is not None:
                # Inside the caller's own block, the cache would outlast a step.
                stack.callback(torch.clear_autocast_cache)
                stack.enter_context(run.autocast)
            yield

    def _rewind_buffers(self, work: Work) -> _Buffers:
        """A repeated forward runs on copies of what the first saw, so running statistics count it
        once. Gives the buffers to put back afterwards.
        """
        present = [
            (holder, name, buffer)
            for holder in self._buffer_holders
            for name, buffer in holder._buffers.items()
        ]
        if work.is_recomputation:
            for holder, name, earlier in self._earlier_buffers.pop(work.slot):
                holder._buffers[name] = earlier
            return present
        if work.is_training and not work.keeps_state:
            copies = {id(buffer): buffer.clone() for *_, buffer in present if buffer is not None}
            self._earlier_buffers[work.slot] = [
                (holder, name, copies.get(id(buffer))) for holder, name, buffer in present
            ]
        return ()

    def _compute(self, work: Work, item: int, micro_batch: int, run: Run, begun: _Begun) -> None:
        value, begun.value, tape = begun.value, None, begun.tape
        seed = partial(run.seed_layer, micro_batch)
        if run.around is None:
            value = self._run_layers(value, seed)
        else:
            seed(-1)
            value = run.around(lambda inputs: self._run_layers(inputs, seed), value)

        if not self._is_last:
            self._give_outputs(item, value, tape)
        else:
            if run.output_fn is not None:
                value = run.output_fn(value, self._read_data(item, LABELS))
            if run.outputs is not None:
                run.outputs.append(value)
            if run.computes_loss:
                self._report_loss(work, value, tape)
        for guard in begun.guards:
            guard.remove()
        if micro_batch == 0 and run.inspector is not None:
            run.inspector.after_forward(tensor for _, tensor in tape.inputs)

    def _give_outputs(self, item: int, value: Any, tape: _Tape) -> None:
        for name, tensor in self._outputs.pack(value, self._device):
            flags = OUTPUT_DIFFERENTIABLE if tensor.requires_grad else 0
            abi.work_set_output(item, name, self._bridge.describe(tensor), flags)
            if flags:
                tape.outputs.append((name, tensor))

    def _read(self, tape: _Tape, copies: list[torch.Tensor], item: int, name: Name) -> torch.Tensor:
        """Gives a copy, since a layer may change its input in place, or keep it. `copies` gets those
        that are differentiable.
        """
        tensor = self._bridge.borrow(abi.work_input, item, name)
        if not abi.work_input_is_differentiable(item, name):
            return tensor.clone()
        tensor = tensor.detach().requires_grad_()
        tape.inputs.append((name, tensor))
        copies.append(tensor.clone())
        return copies[-1]

    def _copy(self, item: int, name: Name) -> torch.Tensor:
        return self._bridge.borrow(abi.work_input, item, name).clone()

    def _read_data(self, item: int, ports: Ports) -> Any:
        if not abi.work_has_input(item, ports.marker):
            return ports.unpack(item, self._copy)
        bits = self._bridge.borrow(abi.work_input, item, ports.marker).shape[-1]

        def read(item: int, name: Name) -> torch.Tensor:
            nonlocal bits
            tensor = self._copy(item, name)
            bits, requires_grad = divmod(bits, 2)
            if not requires_grad:
                return tensor
            with torch.enable_grad():
                return tensor.requires_grad_().clone()

        return ports.unpack(item, read)

    def _report_loss(self, work: Work, value: Any, tape: _Tape) -> None:
        if self._loss_fn is not None:
            value = self._loss_fn(value, self._read_data(work._pointer, LABELS))
        loss, weight = sum_and_weight(value, self._loss_source)
        work.report_loss(scalar(loss, work), scalar(weight, work))
        tape.losses.append(loss)
        if (additional := self._additional_losses()) and work.is_training:
            for name, each in additional.items():
                report_metric(ADDITIONAL_LOSS + name, each)

    def backward(self, work: Work, run: Run, index: int) -> None:
        item, own = work._pointer, self._gradients[index]
        micro_batch = abi.work_micro_batch(item)
        inspector = run.inspector if micro_batch == 0 else None
        if index == self._last:
            for gradients in self._gradients.values():
                gradients.begin_backward(item if gradients is own else None)
            self._compute_backward(work, micro_batch, inspector)
        else:
            own.catch_up(item)
        if index == self._first and work.kind is not _WEIGHT_HALF:
            for name, tensor in self._tapes.pop(micro_batch).inputs:
                if (gradient := tensor.grad) is not None:
                    abi.work_set_input_gradient(item, name, self._bridge.describe(gradient))
        own.end_backward(item)
        if inspector is not None:
            inspector.check_injections()

    def _compute_backward(self, work: Work, micro_batch: int, inspector: Inspector | None) -> None:
        if work.kind is _WEIGHT_HALF:
            calls = self._weight_halves.pop(micro_batch)
            while calls:
                calls.pop(0)()  # Each frees what it held.
            return
        tape = self._tapes[micro_batch]
        roots, gradients = self._roots(work._pointer, tape)
        if inspector is not None:
            own = [tensor for _, tensor in [*tape.inputs, *self._uses]]
            inspector.before_backward(work, self._title(), roots, own)
        if work.kind is _INPUT_HALF:
            inputs = [tensor for _, tensor in tape.inputs]
            self._weight_halves[micro_batch] = input_half(roots, gradients, inputs) if roots else []
        elif roots:
            backward(roots, gradients)

    def _title(self) -> str:
        first, last = self._layers[0], self._layers[-1]
        layers = f"layer {first}" if first == last else f"layers {first} to {last}"
        return f"{layers} or loss_fn" if self._is_last and self._loss_fn is not None else layers

    def _roots(self, item: int, tape: _Tape) -> tuple[list[torch.Tensor], list[torch.Tensor]]:
        roots, gradients = [], []
        for name, tensor in tape.outputs:
            # Zeros would make the weights behind an ignored output count as used.
            if not abi.work_has_output_gradient(item, name):
                continue
            roots.append(tensor)
            # A copy, since a hook or the weight half may keep it beyond the loan.
            gradients.append(self._bridge.borrow(abi.work_output_gradient, item, name).clone())
        for loss in tape.losses:
            if loss.requires_grad:
                if self._loss_gradient is None:
                    factor = abi.work_loss_factor(item)
                    # Unlike torch.tensor, this does not wait for a GPU.
                    self._loss_gradient = torch.full((), factor, device=loss.device)
                roots.append(loss.reshape(()) if loss.dim() else loss)
                gradients.append(self._loss_gradient)
        return roots, gradients
