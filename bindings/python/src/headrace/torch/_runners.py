"""Functions that run consecutive layers of a PipelineModule."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch

from ._recomputation import Function, call_through
from ._specs import LayerSpec, TiedLayerSpec

Layer = Callable[[Any], Any]
# Runs some layers on a value, and calls a function with the index of each as it begins.
Runner = Callable[[Any, Callable[[int], None]], Any]


def calling(spec: Layer | LayerSpec, layer: Any) -> Layer:
    """How to call the layer that was built from a spec."""
    function = spec.forward_fn if isinstance(spec, TiedLayerSpec) else None
    return layer if function is None else lambda inputs: function(layer, inputs)


def runner_of(layers: Sequence[tuple[int, Layer]]) -> Runner:
    def run(value: Any, on_layer: Callable[[int], None]) -> Any:
        for index, layer in layers:
            on_layer(index)
            value = layer(value)
        return value

    return run


def seeding(run: Runner, seed_fn: Callable[[int], object]) -> Runner:
    """Hands each layer's seed to the script's function too."""

    def seed(on_layer: Callable[[int], None], index: int) -> None:
        on_layer(index)
        # NumPy takes only 32 bits, and the function may add to the seed.
        seed_fn(torch.initial_seed() % 2**28)

    return lambda value, on_layer: run(value, partial(seed, on_layer))


def recomputing(groups: Sequence[tuple[Runner, bool]], function: Function) -> Runner:
    """Runs the groups in order, and those that are marked through a checkpointing function."""

    def run(value: Any, on_layer: Callable[[int], None]) -> Any:
        for run_group, is_recomputed in groups:
            if is_recomputed:
                value = call_through(function, partial(_run_with, run_group, on_layer), value)
            else:
                value = run_group(value, on_layer)
        return value

    return run


def _run_with(run: Runner, on_layer: Callable[[int], None], value: Any) -> Any:
    return run(value, on_layer)
