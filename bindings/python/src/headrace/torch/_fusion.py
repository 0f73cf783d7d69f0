"""nn.Linear and nn.Embedding on a CPU, with less traffic to memory.

Autograd makes each weight gradient in fresh memory and then adds it to `grad`. These add to `grad`
itself, which Megatron calls gradient accumulation fusion. A wide output, such as logits, is made in
strips that stay in the cache.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.autograd.graph import Node
from torch.nn import functional

from ._gradients import dense_accumulator, is_hooked

# A smaller weight's gradient stays in the cache anyway.
_FEWEST_WEIGHTS = 1 << 16
_FEWEST_OUTPUTS_FOR_STRIPS, _STRIP = 8192, 1024


def _is_wide(weight: torch.Tensor) -> bool:
    return len(weight) >= _FEWEST_OUTPUTS_FOR_STRIPS


def is_fused(node: Node) -> bool:
    """Such a node's first argument is its weight."""
    return type(node) in (FusedLinear._backward_cls, FusedEmbedding._backward_cls)


def _will_accumulate(leaf: Node) -> bool:
    """A backward for other tensors, or by torch.autograd.grad, must leave `grad` as it is."""
    try:
        return bool(torch._C._will_engine_execute_node(leaf))
    except RuntimeError:  # torch.autograd.grad wants this very gradient.
        return False


def _weight_gradient(node: Any, add_to: Callable[[torch.Tensor], Any]) -> torch.Tensor | None:
    """Gives None where autograd need not see it. An input half gives the node a `weight_half`."""
    leaf = node.next_functions[0][0]
    weight = leaf.variable
    if not _will_accumulate(leaf) or is_hooked(weight):
        add_to(gradient := torch.zeros_like(weight))
        return gradient

    def accumulate() -> None:
        with torch.no_grad():
            add_to(dense_accumulator(weight))

    # Left on the node, it would close a cycle through autograd, which nothing collects.
    if (weight_half := vars(node).pop("weight_half", None)) is None:
        accumulate()
    else:
        weight_half.append(accumulate)
    return None


class FusedLinear(torch.autograd.Function):
    @staticmethod
    def forward(
        node: Any, weight: torch.Tensor, inputs: torch.Tensor, bias: torch.Tensor | None
    ) -> torch.Tensor:
        node.save_for_backward(weight, inputs if node.needs_input_grad[0] else None)
        outputs = inputs.new_empty(*inputs.shape[:-1], len(weight))
        rows, product = inputs.flatten(end_dim=-2), outputs.flatten(end_dim=-2)
        strip = _STRIP if _is_wide(weight) else len(weight)
        for part, columns in zip(weight.split(strip), product.split(strip, dim=1), strict=True):
            torch.mm(rows, part.T, out=columns)
        return outputs if bias is None else outputs.add_(bias)

    @staticmethod
    def backward(node: Any, *arrived: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        weight, inputs = node.saved_tensors
        rows = arrived[0].flatten(end_dim=-2)
        for_weight, for_inputs, for_bias = node.needs_input_grad

        def add_to(gradient: torch.Tensor) -> None:
            gradient.addmm_(rows.T, inputs.flatten(end_dim=-2))

        return (
            _weight_gradient(node, add_to) if for_weight else None,
            arrived[0] @ weight if for_inputs else None,
            rows.sum(dim=0) if for_bias else None,
        )


class FusedEmbedding(torch.autograd.Function):
    @staticmethod
    def forward(
        node: Any, weight: torch.Tensor, indices: torch.Tensor, padding: int | None
    ) -> torch.Tensor:
        node.save_for_backward(indices)
        node.padding = padding
        return functional.embedding(indices, weight)

    @staticmethod
    def backward(node: Any, *arrived: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        indices = node.saved_tensors[0].flatten()
        rows = arrived[0].reshape(len(indices), arrived[0].shape[-1])
        if node.padding is not None:
            rows = rows.masked_fill((indices == node.padding)[:, None], 0)
        return _weight_gradient(node, lambda table: table.index_add_(0, indices, rows)), None, None


def _is_plain(tensor: torch.Tensor) -> bool:
    """A subclass, such as a quantized weight, may have operations of its own."""
    has_own_operations = torch._C._dispatch_keys(tensor).has(torch._C.DispatchKey.Python)
    is_dense = tensor.layout == torch.strided and not tensor.is_nested
    return tensor.is_cpu and is_dense and not has_own_operations


def _can_fuse(weight: torch.Tensor, *others: torch.Tensor | None) -> bool:
    return (
        not torch.compiler.is_compiling()
        and weight.dtype == torch.float32
        and weight.is_leaf
        and all(each is None or _is_plain(each) for each in (weight, *others))
        and not torch.is_autocast_enabled("cpu")
        and not torch._C._are_functorch_transforms_active()
    )


class Linear(nn.Linear):
    def forward(self, input: torch.Tensor) -> torch.Tensor:
        weight, bias = self.weight, self.bias
        gains = (weight.requires_grad or _is_wide(weight)) and input.dim() > 1
        if not (gains and _can_fuse(weight, input, bias)):
            return functional.linear(input, weight, bias)
        outputs: torch.Tensor = FusedLinear.apply(weight, input, bias)
        return outputs


class Embedding(nn.Embedding):
    def forward(self, input: torch.Tensor) -> torch.Tensor:
        has_options = self.sparse or self.scale_grad_by_freq or self.max_norm is not None
        if has_options or not (self.weight.requires_grad and _can_fuse(self.weight, input)):
            return super().forward(input)
        outputs: torch.Tensor = FusedEmbedding.apply(self.weight, input, self.padding_idx)
        return outputs


def fuse_large_layers(model: nn.Module) -> None:
    """By their class. With a `forward` of their own, each block would be compiled anew."""
    for part in model.modules():
        if type(part) is nn.Linear and part.weight.numel() >= _FEWEST_WEIGHTS:
            part.__class__ = Linear
        elif type(part) is nn.Embedding and part.weight.numel() >= _FEWEST_WEIGHTS:
            part.__class__ = Embedding
