"""Gives each workload to the peers."""

import functools
from collections.abc import Callable, Sequence

from peer_models import Recipe, layer_types, loss_function, make_batch
from torch import nn
from workloads import Llama, Workload


def recipe_of(workload: Workload, layout: str) -> Recipe:
    model = workload.model
    if isinstance(model, Llama):
        # Importing `transformers` would add to the other workloads' memory.
        from peer_llama import llama_recipe

        return llama_recipe(workload, model, layout)
    inputs, targets = make_batch(workload)
    kinds: Sequence[Callable[..., nn.Module]] = layer_types(model)
    layers = [functools.partial(kind, model) for kind in kinds]
    return Recipe(layers, loss_function(model), (inputs,), targets, workload.micro_batches)
