"""A layer's forward, and the two halves of its backward, as three compiled parts.

A whole backward runs both halves, so that the schedule changes no bit.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax

from ._arrays import Array, Form, is_real
from ._flow import Flow, Operation, Part, Value
from .layers import PyTree

# A later part repeats these, which XLA fuses into their readers, rather than store their results.
_CHEAP = frozenset(
    {"broadcast_in_dim", "convert_element_type", "iota", "reshape", "squeeze", "transpose"}
    | {"add", "div", "integer_pow", "mul", "neg", "square", "sub"}
)
# A product fuses nothing, and a maximum's gradient needs the very bits that the forward saw.
_NEED_STORED_OPERANDS = frozenset({"conv_general_dilated", "dot_general", "eq"})


class Outputs(NamedTuple):
    arrays: list[Array]  # For the next layer; or on the last, the loss's sum.
    figures: PyTree  # What is only reported.


# From the parameters and the inputs, in one list, and from what never has a gradient.
Function = Callable[[list[Array], PyTree], Outputs]


def _stored(flow: Flow, part: Part) -> set[Value]:
    """What the part computes that is dearer to compute again."""
    readers = (each for each in flow.operations if each.name in _NEED_STORED_OPERANDS)
    operands = {value for operation in readers for value in operation.reads}

    def is_repeated(operation: Operation, result: Value) -> bool:
        # To repeat a sum of two would be to store both.
        large = [value for value in operation.reads if flow.size(value) >= flow.size(result)]
        is_cheap = operation.name in _CHEAP and len(large) <= 1
        return is_cheap and (result not in operands or not large)

    return {
        value for each in part.operations for value in each.writes if not is_repeated(each, value)
    }


class Evaluation:
    def __init__(self, function: Function, arguments: list[Form], extras: PyTree) -> None:
        flow = Flow(function, arguments, extras)
        self.inputs: list[Value] = jax.tree.leaves(flow.inputs)
        self.outputs: Outputs = flow.outputs
        self.output_gradients: dict[int, Value] = {}
        effects = {each for each in flow.operations if each.equation.effects}
        self.forward = flow.cut(jax.tree.leaves(flow.outputs), also=effects)


class Training:
    """Each gradient is listed under the index of its argument or output."""

    def __init__(
        self,
        function: Function,
        arguments: list[Form],
        extras: PyTree,
        trained: Sequence[int],
        differentiable: Sequence[int],
    ) -> None:
        flow = _differentiate(function, arguments, extras, [*trained, *differentiable])
        self.inputs: list[Value] = jax.tree.leaves(flow.inputs[:2])
        self.output_gradients: dict[int, Value] = flow.inputs[2]
        self.outputs: Outputs = flow.outputs[0]
        self.parameter_gradients = {index: flow.outputs[1][index] for index in trained}
        self.input_gradients = {index: flow.outputs[1][index] for index in differentiable}

        later = flow.dependents(self.output_gradients.values())
        effects = {each for each in flow.operations if each.equation.effects}
        early_effects = {each for each in effects if later.isdisjoint(each.reads)}
        late_effects = effects - early_effects
        outputs, input_gradients = jax.tree.leaves(self.outputs), [*self.input_gradients.values()]

        stored = _stored(flow, flow.cut(outputs, also=early_effects))
        input_half = flow.cut(input_gradients, stored, late_effects)
        carried = _stored(flow, input_half)
        self.weight_half = flow.cut(self.parameter_gradients.values(), stored | carried)
        for_weights = [value for value in self.weight_half.reads if value in carried]
        self.input_half = flow.cut([*input_gradients, *for_weights], stored, late_effects)
        # What is kept from the forward for the backward.
        self.residuals = {*self.input_half.reads, *self.weight_half.reads}
        self.forward = flow.cut([*outputs, *sorted(self.residuals & stored)], also=early_effects)


def _differentiate(
    function: Function, arguments: list[Form], extras: PyTree, sources: list[int]
) -> Flow:
    """From the arguments, the extras and the outputs' gradients, to the outputs and the sources'."""
    plain = Flow(function, arguments, extras)
    reached = plain.dependents(plain.inputs[0][index] for index in sources)
    output_gradients = {
        index: jax.ShapeDtypeStruct(plain.forms[value].shape, plain.forms[value].dtype)
        for index, value in enumerate(plain.outputs.arrays)
        if value in reached and is_real(plain.forms[value])
    }

    def both_ways(arrays: list[Array], others: PyTree, gradients: dict[int, Array]) -> PyTree:
        def forward(varied: dict[int, Array]) -> tuple[dict[int, Array], Outputs]:
            outputs = function([varied.get(*each) for each in enumerate(arrays)], others)
            return {index: outputs.arrays[index] for index in gradients}, outputs

        varied = {index: arrays[index] for index in sources}
        _, backward, outputs = jax.vjp(forward, varied, has_aux=True)
        return outputs, backward(gradients)[0]

    return Flow(both_ways, arguments, extras, output_gradients)
