"""One layer at a time, on copies of its weights, to be measured before the model is cut."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from ._nesting import flatten, unflatten
from ._uses import Use
from .module import PipelineModule, Placing, StandIn


def is_differentiable(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.requires_grad


class LayerTrial:
    """One layer, and what reaches it."""

    def __init__(
        self,
        layer: StandIn,
        given: Any,
        is_last: bool,
        placing: Placing,
        autocast: torch.dtype | None,
    ) -> None:
        self._run, self.parts = layer
        self.is_last, self.device = is_last, placing.device
        self._autocast = torch.autocast(placing.device.type, autocast, enabled=bool(autocast))
        self._outline, tensors = flatten(given, "a layer's input")
        self._leaves = [each.detach().requires_grad_(each.requires_grad) for each in tensors]

    @property
    def input_forms(self) -> frozenset[Any]:
        return frozenset((each.shape, each.dtype, each.requires_grad) for each in self._leaves)

    @property
    def differentiable_inputs(self) -> list[torch.Tensor]:
        return list(filter(is_differentiable, self._leaves))

    def new_inputs(self) -> list[torch.Tensor]:
        return [leaf.clone() for leaf in self._leaves]

    def forward(
        self,
        on_layer: Callable[[int], None] = lambda _: None,
        inputs: list[torch.Tensor] | None = None,
    ) -> Any:
        """Calls `on_layer` as the layer begins, after any replay of those before it."""
        with self._autocast:
            return self._run(unflatten(self._outline, inputs or self.new_inputs()), on_layer)

    def tensors_in(self, output: Any) -> list[torch.Tensor]:
        """Those that a segment gives the engine, or its loss."""
        if not self.is_last:
            return flatten(output, "a layer's output")[1]
        if isinstance(output, Mapping) and is_differentiable(output.get("loss")):
            return [output["loss"]]
        return [each for each in tree_leaves(output) if isinstance(each, torch.Tensor)]

    def roots(self, output: Any) -> tuple[list[torch.Tensor], list[torch.Tensor]]:
        roots = list(filter(is_differentiable, self.tensors_in(output)))
        return roots, [torch.ones_like(root) for root in roots]


def measure_layers(
    measure: Callable[[LayerTrial], Any],
    inputs: Any,
    module: PipelineModule,
    uses: list[list[Use]],
    placing: Placing,
    autocast: torch.dtype | None,
) -> Iterator[Any]:
    """Of layers of one kind, all but the first run only their forward."""
    outline, tensors = flatten(inputs, "the data")
    value = unflatten(outline, [each.detach().to(placing.device) for each in tensors])
    known: dict[Any, Any] = {}
    for index, own in enumerate(uses):
        with module._stand_in(index, [not use.frozen for use in own], placing) as layer:
            trial = LayerTrial(layer, value, index == len(uses) - 1, placing, autocast)
            code = module._layer_name(index), repr(module._layer_code(index))
            kind = code, tuple((use.shape, use.frozen) for use in own), trial.input_forms
            if kind not in known:
                known[kind] = measure(trial)
            if index < len(uses) - 1:
                value = _detached(trial.forward())
        del layer, trial  # With this layer's weights, before the next one's are made.
        yield known[kind]


def _detached(value: Any) -> Any:
    outline, tensors = flatten(value, "a layer's output")
    return unflatten(
        outline, [each.detach().requires_grad_(each.requires_grad) for each in tensors]
    )
