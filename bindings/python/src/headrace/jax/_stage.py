"""The forwards and backwards of this rank's layers."""

import functools
from typing import Any, NamedTuple

import jax
import numpy as np

from ..work import Work, WorkKind
from ._arrays import Array, form_of, tensor_of
from ._flow import Value
from ._model import ROWS, Model, Place
from ._passes import Evaluation, Training


class _Tape(NamedTuple):
    passes: Training
    values: dict[Value, Array]  # Between items, without the parameters, which ZeRO 3 takes away.


def _parameters(work: Work, place: Place) -> list[Array]:
    return [np.asarray(work.parameter(name)) for name in place.parameters]


class Stage:
    def __init__(self, model: Model) -> None:
        self._places = model.places
        self._passes: dict[object, Evaluation | Training] = {}
        self._tapes: dict[tuple[int, int], _Tape] = {}

    def compute(self, work: Work) -> None:
        place, slot = self._places[work.layer], (work.layer, work.slot)
        if work.kind == WorkKind.FORWARD:
            if (tape := self._forward(work, place)) is not None:
                self._keep(slot, place, tape)
            return
        tape = self._tapes.pop(slot)
        tape.values.update(zip(tape.passes.inputs, _parameters(work, place), strict=False))
        if work.kind != WorkKind.BACKWARD_WEIGHT:
            tape = self._input_half(work, place, tape)
        if work.kind == WorkKind.BACKWARD_INPUT:
            self._keep(slot, place, tape)
        else:
            self._weight_half(work, place, tape)

    def _keep(self, slot: tuple[int, int], place: Place, tape: _Tape) -> None:
        for value in tape.passes.inputs[: len(place.parameters)]:
            tape.values.pop(value, None)
        self._tapes[slot] = tape

    def _forward(self, work: Work, place: Place) -> _Tape | None:
        arguments = _parameters(work, place)
        arguments += [np.asarray(work.input(name)) for name in place.inputs]
        extras: dict[str, Any] = {}
        if "key" in place.call.keywords:
            extras["key"] = np.array(divmod(work.random_key(), 1 << 32), np.uint32)
        if place.call.scoring:
            extras["targets"] = [np.asarray(work.input(name)) for name in place.targets]
            extras[ROWS] = np.asarray(work.input(ROWS))

        passes = self._passes_for(work, place, arguments, extras)
        values = dict(zip(passes.inputs, [*arguments, *jax.tree.leaves(extras)], strict=True))
        values |= passes.forward.run(values)
        arrays, figures = jax.tree.map(values.__getitem__, passes.outputs)
        if place.call.scoring:
            weight, metrics = figures
            work.report_loss(float(arrays[0]), float(weight))
            for name, metric in metrics.items():
                work.report_metric(name, float(metric.total), float(metric.weight))
        for index, name in enumerate(place.outputs):
            differentiable = index in passes.output_gradients
            work.attach_output(tensor_of(arrays[index]), name, differentiable=differentiable)
        if isinstance(passes, Training) and work.keeps_state:
            return _Tape(
                passes, {value: values[value] for value in passes.residuals & values.keys()}
            )
        return None

    def _passes_for(
        self, work: Work, place: Place, arguments: list[Array], extras: dict[str, Any]
    ) -> Evaluation | Training:
        trained, differentiable = [], []
        if is_training := work.is_training:
            parameters, inputs = (
                enumerate(place.parameters),
                enumerate(place.inputs, len(place.parameters)),
            )
            trained = [index for index, name in parameters if not work.parameter_is_frozen(name)]
            differentiable = [index for index, name in inputs if work.input_is_differentiable(name)]
        forms = [(array.shape, array.dtype) for array in (*arguments, *extras.get("targets", ()))]
        key = (place.call, place.output, is_training, *forms, *trained, *differentiable)
        if (passes := self._passes.get(key)) is None:
            function = functools.partial(place.compute, training=is_training)
            given = jax.tree.map(form_of, (arguments, extras))
            if is_training:
                passes = Training(function, given[0], given[1], trained, differentiable)
            else:
                passes = Evaluation(function, *given)
            self._passes[key] = passes
        return passes

    def _input_half(self, work: Work, place: Place, tape: _Tape) -> _Tape:
        passes, values = tape
        for index, value in passes.output_gradients.items():
            if place.call.scoring:
                values[value] = np.array(work.loss_factor, jax.dtypes.canonicalize_dtype(float))
            else:
                values[value] = np.asarray(work.output_gradient(place.outputs[index]))
        values |= passes.input_half.run(values)
        for index, value in passes.input_gradients.items():
            name = place.inputs[index - len(place.parameters)]
            work.attach_input_gradient(tensor_of(values[value]), name)
        return _Tape(passes, {value: values[value] for value in passes.weight_half.reads})

    def _weight_half(self, work: Work, place: Place, tape: _Tape) -> None:
        gradients = tape.passes.weight_half.run(tape.values)
        for index, value in tape.passes.parameter_gradients.items():
            work.add_parameter_gradient(place.parameters[index], tensor_of(gradients[value]))
