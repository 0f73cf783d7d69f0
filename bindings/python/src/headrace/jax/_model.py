"""The whole model as every rank sees it: names, shapes and structures, without values."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ..errors import ArgumentError
from ..graph import Graph
from ..result import Loss
from ._arrays import Array, Form, engine_type, form_of, is_key
from ._passes import Outputs
from .layers import Layer, PyTree, tie

ROWS = "rows"

_ARRAYS = (jax.Array, jax.ShapeDtypeStruct, np.ndarray, np.number, float)

LossFunction = Callable[[PyTree, PyTree], Array | Loss]
MetricsFunction = Callable[[PyTree, PyTree], Mapping[str, Array | Loss]]


def port_names(role: str, structure: Any) -> list[str]:
    return [f"{role}.{index}" for index in range(structure.num_leaves)]


@dataclass(frozen=True)
class Scoring:
    """What the last layer does with its output."""

    loss: LossFunction
    metrics: MetricsFunction | None
    targets: Any

    def __call__(self, output: PyTree, extras: dict[str, Any]) -> Outputs:
        targets, rows = jax.tree.unflatten(self.targets, extras["targets"]), extras[ROWS]
        total, weight = _as_total("the loss", self.loss(output, targets), rows)
        metrics = self.metrics(output, targets) if self.metrics else {}
        totals = {name: _as_total(f"metric {name!r}", each, rows) for name, each in metrics.items()}
        return Outputs([total], (weight, totals))


def _as_total(title: str, given: Array | Loss, rows: Array) -> Loss:
    parts = given if isinstance(given, Loss) else [given]
    if not all(jnp.isscalar(part) for part in parts):
        raise TypeError(
            f"{title} is {jax.tree.map(jnp.shape, given)} in shape; give the mean over the rows as "
            "a scalar, or headrace.jax.Loss(total, weight)"
        )
    if isinstance(given, Loss):
        return Loss(*(jnp.asarray(part, float) for part in given))
    return Loss(jnp.asarray(given, float) * rows, rows)


@dataclass(frozen=True)
class Call:
    """A layer's function on flat lists. Layers whose calls are equal share their compiled code."""

    function: Callable[..., PyTree]
    keywords: frozenset[str]
    parameters: Any
    places: tuple[int, ...]  # Of each leaf among the layer's parameters, which a tie can repeat.
    input: Any
    scoring: Scoring | None

    def __hash__(self) -> int:
        return hash((id(self.function), self.parameters, self.input))

    def output(self, arrays: list[Array], extras: dict[str, Any], training: bool) -> PyTree:
        parameters = jax.tree.unflatten(self.parameters, [arrays[place] for place in self.places])
        x = jax.tree.unflatten(self.input, arrays[len(arrays) - self.input.num_leaves :])
        options: dict[str, Any] = {"training": training} if "training" in self.keywords else {}
        if "key" in self.keywords:
            options["key"] = jax.random.wrap_key_data(extras["key"], impl="threefry2x32")
        return self.function(parameters, x, **options)


@dataclass(frozen=True)
class Place:
    """A layer in the graph."""

    call: Call
    parameters: list[str]
    inputs: list[str]
    output: Any
    outputs: list[str]
    targets: list[str]

    def compute(self, arrays: list[Array], extras: dict[str, Any], training: bool) -> Outputs:
        output = self.call.output(arrays, extras, training)
        if self.call.scoring:
            return self.call.scoring(output, extras)
        leaves, structure = jax.tree.flatten(output)
        if structure != self.output:
            raise TypeError(f"the layer gives {structure}, but for the example gave {self.output}")
        return Outputs(leaves, None)


def is_initializer(parameters: PyTree) -> bool:
    """Some libraries' modules are pytrees that can be called."""
    return callable(parameters) and jax.tree_util.all_leaves([parameters])


class Model:
    """`example` has the forms of one micro-batch's inputs and targets."""

    def __init__(
        self,
        layers: list[Layer],
        loss: LossFunction,
        metrics: MetricsFunction | None,
        example: tuple[PyTree, PyTree],
    ) -> None:
        if not layers:
            raise ArgumentError("there are no layers")
        if len({layer.cost is None for layer in layers}) > 1:
            raise ArgumentError("give a cost for every layer, or for none")
        x, targets = example
        self.input, self.targets = jax.tree.structure(x), jax.tree.structure(targets)
        self.forms: dict[str, Form] = {}
        # Each layer's pytree of its own parameters, with their names for leaves.
        self.names = [self._name(index, layer.parameters) for index, layer in enumerate(layers)]
        self.places: list[Place] = []
        self.graph = Graph()
        self._operations: dict[object, float] = {}
        scoring = Scoring(loss, metrics, self.targets)
        for layer, names in zip(layers, tie(self.names), strict=True):
            is_last = len(self.places) == len(layers) - 1
            x = self._append(layer, names, x, targets, scoring if is_last else None)

    def _name(self, layer: int, parameters: PyTree) -> PyTree:
        def name(path: Any, leaf: Array) -> str:
            text = f"{layer}.{jax.tree_util.keystr(path, simple=True, separator='.')}".rstrip(".")
            if text in self.forms:
                raise ArgumentError(f"two parameters are both called {text}; rename one")
            kind = form_of(leaf).dtype if isinstance(leaf, _ARRAYS) else type(leaf)
            if getattr(kind, "name", None) not in ("float32", "bfloat16", "float16"):
                raise TypeError(
                    f"parameter {text} is of type {kind}, not an array of float32, bfloat16 or "
                    "float16; let the layer's function close over what is not trained"
                )
            self.forms[text] = form_of(leaf)
            return text

        tree = jax.eval_shape(parameters) if is_initializer(parameters) else parameters
        return jax.tree.map_with_path(name, tree)

    def _append(
        self, layer: Layer, names: PyTree, x: PyTree, targets: PyTree, scoring: Scoring | None
    ) -> PyTree:
        """Gives the form of its output."""
        index = len(self.places)
        leaves, structure = jax.tree.flatten(names)
        parameters = {name: place for place, name in enumerate(dict.fromkeys(leaves))}
        keywords = _keywords_of(layer.function)
        places = tuple(parameters[name] for name in leaves)
        call = Call(layer.function, keywords, structure, places, jax.tree.structure(x), scoring)

        arguments = [*(self.forms[name] for name in parameters), *jax.tree.leaves(x)]
        extras = {
            "key": jax.ShapeDtypeStruct((2,), np.uint32),
            "targets": jax.tree.leaves(targets),
            ROWS: jax.ShapeDtypeStruct((), np.float32),
        }

        def forward(arrays: list[Array], others: dict[str, Any]) -> PyTree:
            output = call.output(arrays, others, training=True)
            return scoring(output, others) if scoring else output

        traced = jax.jit(forward).trace(arguments, extras)
        output = None if scoring else jax.tree.map(form_of, traced.out_info)
        for form in jax.tree.leaves(output):
            _check_form(f"an output of layer {index}", form)
        place = Place(
            call,
            list(parameters),
            port_names(f"x{index}", call.input),
            jax.tree.structure(output),
            port_names(f"x{index + 1}", jax.tree.structure(output)),
            port_names("targets", self.targets) if scoring else [],
        )
        self.places.append(place)
        kind = (call, *arguments)
        if layer.cost is None and kind not in self._operations:
            self._operations[kind] = _count_operations(traced)
        self._declare(place, self._operations[kind] if layer.cost is None else layer.cost)
        return output

    def _declare(self, place: Place, cost: float) -> None:
        function, index = place.call.function, len(self.places) - 1
        inputs = [*place.inputs, *place.targets, *([ROWS] if place.call.scoring else [])]
        title = f"{index}.{getattr(function, '__name__', type(function).__name__)}"
        self.graph.add_layer(title, cost, inputs=inputs, outputs=place.outputs, split_backward=True)
        for name in place.parameters:
            form = self.forms[name]
            self.graph.add_parameter(index, name, form.shape, engine_type(form.dtype))

    def users(self) -> dict[str, tuple[int, ...]]:
        """The layers that use each parameter."""
        layers: dict[str, list[int]] = {name: [] for name in self.forms}
        for index, place in enumerate(self.places):
            for name in place.parameters:
                layers[name].append(index)
        return {name: tuple(each) for name, each in layers.items()}


def _keywords_of(function: Callable[..., PyTree]) -> frozenset[str]:
    """Those that Headrace gives, unless a `functools.partial` has."""
    after_the_input = list(inspect.signature(function).parameters)[2:]
    free = frozenset(after_the_input).difference(getattr(function, "keywords", ()))
    return free & {"key", "training"}


def _check_form(title: str, form: Form) -> None:
    if is_key(form):
        raise TypeError(f"{title} is a random key; take the keyword `key`, or use its key_data")
    if jax.dtypes.issubdtype(form.dtype, np.complexfloating):
        raise TypeError(f"{title} is complex; use its real and imaginary parts")


def _count_operations(traced: Any) -> float:
    figures = traced.lower().cost_analysis() or {}
    return max(figures.get("flops", 0) + figures.get("transcendentals", 0), 1)
