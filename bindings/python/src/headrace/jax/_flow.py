"""A traced function, from which parts can be cut and compiled."""

import math
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Literal
from jax.extend.core.primitives import jit_p

from ._arrays import Array
from ._products import multiply
from .layers import PyTree

Value = int


@dataclass(frozen=True, eq=False)
class Operation:
    equation: Any
    reads: tuple[Value, ...]
    writes: tuple[Value, ...]
    # The equations of the jitted functions that it is in, from the outermost.
    callers: tuple[Any, ...]

    @property
    def name(self) -> str:
        return self.equation.primitive.name

    def apply(self, values: dict[Value, Array], permutations: dict[Value, tuple[int, ...]]) -> None:
        """`permutations` says which values are about to be transposed, and how."""
        primitive, operands = self.equation.primitive, [values[value] for value in self.reads]
        options = primitive.get_bind_params(self.equation.params)
        with self.equation.ctx.manager:
            if primitive is jax.lax.dot_general_p:
                left, right = map(jnp.asarray, operands)
                made = multiply(left, right, options, permutations.get(self.writes[0]))
            else:
                made = primitive.bind(*operands, **options)
        values.update(zip(self.writes, made if primitive.multiple_results else [made], strict=True))


class Flow:
    """The operations in order, with those of any jitted functions among them.

    `inputs` and `outputs` are the function's arguments and result, with a `Value` for each array.
    """

    def __init__(self, function: Callable[..., PyTree], *arguments: PyTree) -> None:
        traced, result = jax.make_jaxpr(function, return_shape=True)(*arguments)
        self.forms: list[Any] = []
        self.constants: dict[Value, Array] = {}
        self.operations: list[Operation] = []
        inputs = [self.add_value(form) for form in traced.in_avals]
        self.inputs = jax.tree.unflatten(jax.tree.structure(arguments), inputs)
        self.outputs = jax.tree.unflatten(jax.tree.structure(result), self._add(traced, inputs, ()))

    def add_value(self, form: Any) -> Value:
        self.forms.append(form)
        return len(self.forms) - 1

    def size(self, value: Value) -> int:
        return math.prod(self.forms[value].shape)

    def _add_constant(self, form: Any, array: Array) -> Value:
        value = self.add_value(form)
        self.constants[value] = array
        return value

    def _add(self, traced: Any, inputs: Sequence[Value], callers: tuple[Any, ...]) -> list[Value]:
        body = traced.jaxpr
        values = dict(zip(body.invars, inputs, strict=True))
        for variable, array in zip(body.constvars, traced.consts, strict=True):
            values[variable] = self._add_constant(variable.aval, array)

        def find(atom: Any) -> Value:
            is_literal = isinstance(atom, Literal)
            return self._add_constant(atom.aval, atom.val) if is_literal else values[atom]

        for equation in body.eqns:
            reads = tuple(map(find, equation.invars))
            if equation.primitive is jit_p:
                writes = self._add(equation.params["jaxpr"], reads, (*callers, equation))
            else:
                writes = [self.add_value(variable.aval) for variable in equation.outvars]
                self.operations.append(Operation(equation, reads, tuple(writes), callers))
            values.update(zip(equation.outvars, writes, strict=True))
        return [find(atom) for atom in body.outvars]

    def dependents(self, sources: Iterable[Value]) -> set[Value]:
        """Those values, and all that are computed from them."""
        found = set(sources)
        for operation in self.operations:
            if not found.isdisjoint(operation.reads):
                found.update(operation.writes)
        return found

    def cut(
        self,
        outputs: Iterable[Value],
        known: Container[Value] = (),
        also: Container[Operation] = (),
    ) -> "Part":
        """What it takes to compute `outputs`, and to run `also`, once `known` is at hand."""
        outputs = list(outputs)
        wanted, operations = set(outputs), []
        for operation in reversed(self.operations):
            lacking = (value in wanted and value not in known for value in operation.writes)
            if any(lacking) or operation in also:
                operations.append(operation)
                wanted.difference_update(operation.writes)
                wanted.update(operation.reads)
        return Part(
            self.constants, operations[::-1], sorted(wanted - self.constants.keys()), outputs
        )


class Part:
    """Some of a flow's operations. It is compiled when it first runs."""

    def __init__(
        self,
        constants: dict[Value, Array],
        operations: list[Operation],
        reads: list[Value],
        outputs: list[Value],
    ) -> None:
        self.operations, self.reads, self.outputs = operations, reads, outputs

        def compute(*arrays: Array) -> list[Array]:
            values = constants | dict(zip(reads, arrays, strict=True))
            transposes = (each for each in operations if each.name == "transpose")
            permutations = {
                each.reads[0]: each.equation.params["permutation"] for each in transposes
            }
            for operation in operations:
                operation.apply(values, permutations)
            return [values[value] for value in outputs]

        self._compute = jax.jit(compute)

    def run(self, values: Mapping[Value, Array]) -> dict[Value, Array]:
        """Returns when nothing reads `values` any more, since the engine may then change them."""
        if not self.outputs and not self.operations:
            return {}
        arrays = self._compute(*[values[value] for value in self.reads])
        for array in arrays:
            array.block_until_ready()
        return dict(zip(self.outputs, arrays, strict=True))
