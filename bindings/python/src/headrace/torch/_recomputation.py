"""Recomputation by the script's function, or of some layers alone. The engine's takes all."""

from collections.abc import Callable
from typing import Any

import torch
from torch.utils._pytree import tree_flatten, tree_unflatten

from . import checkpointing

Function = Callable[..., Any]


def is_ours(function: Function) -> bool:
    return function in (checkpointing.checkpoint, checkpointing.non_reentrant_checkpoint)


def call_through(function: Function, run: Callable[[Any], Any], value: Any) -> Any:
    """Gives run(value). A reentrant function follows only tensors that it is given one by one."""
    inputs, input_form = tree_flatten(value)
    has_gradient = any(isinstance(each, torch.Tensor) and each.requires_grad for each in inputs)
    # Without such an input, a reentrant function would give the weights no gradient either.
    if not torch.is_grad_enabled() or not (has_gradient or is_ours(function)):
        return run(value)
    output_forms = []

    def run_flat(*leaves: Any) -> tuple[Any, ...]:
        outputs, form = tree_flatten(run(tree_unflatten(leaves, input_form)))
        output_forms.append(form)
        return tuple(outputs)

    outputs = function(run_flat, *inputs)
    # DeepSpeed's own function unwraps a single output, and a script's may too.
    return tree_unflatten([outputs] if torch.is_tensor(outputs) else outputs, output_forms[0])
