"""One layer at a time, on copies of its weights, so that it can be timed."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import nn

from .._precision import cast_type
from ..module import Placing, StandIn
from .examples import example_batches, made_up_values
from .layers import Layers
from .survey import Snapshot
from .weights import Weight, replaced

_TOKENS = 256


def trial_batches(
    model: nn.Module, example: Mapping[str, Any], rows: int
) -> list[Callable[[], Any]]:
    """The example at a real size, if it is one that can be made up; and the example itself."""

    def enlarged() -> Mapping[str, Any]:
        config: Any = model.config
        tokens = min(getattr(config.get_text_config(), "max_position_embeddings", 0), _TOKENS)
        large = example_batches(model, rows, tokens if tokens > 0 else _TOKENS)
        for small, batch in zip(example_batches(model), large, strict=True):
            if small.keys() == example.keys() and all(
                torch.equal(small[key], example[key].cpu()) for key in small
            ):
                return batch
        return example

    return [enlarged, partial(dict, example)]


def _copy(weight: Weight, placing: Placing) -> torch.Tensor:
    narrow = placing.weights if weight.is_parameter else placing.weights and placing.buffers
    own, dtype = weight.tensor.detach(), cast_type(weight.dtype, narrow)
    if own.is_meta:
        return made_up_values(own.shape, dtype, placing.device)
    return own.to(placing.device, dtype, copy=True)


@contextlib.contextmanager
def stand_in(
    layers: Layers, layer: int, trained: Sequence[bool], placing: Placing
) -> Iterator[StandIn]:
    """`trained` is for each of the layer's parameters."""
    parameters = [each for each in layers.weights_of(layer) if each.is_parameter]
    copies: list[tuple[Weight, torch.Tensor]] = [
        (weight, nn.Parameter(_copy(weight, placing), is_trained))
        for weight, is_trained in zip(parameters, trained, strict=True)
    ]
    copies += [
        (weight, _copy(weight, placing))
        for weight in layers.weights
        if not weight.is_parameter and (layer in weight.layers or not weight.layers)
    ]
    with replaced(copies):
        yield StandIn(layers.runner(range(layer, layer + 1)), list(layers.model.modules()))


@contextlib.contextmanager
def trying(layers: Layers, placing: Placing) -> Iterator[None]:
    """Has the model train, and then leaves it as it was."""
    as_it_was = Snapshot(layers.model)
    try:
        layers.place(placing.device, placing.weights, placing.weights and placing.buffers)
        with layers.all_absent():  # A model may choose its kernels by its weights' device.
            layers.model.train()
        yield
    finally:
        with torch.no_grad():
            as_it_was.restore()
