"""nn.Linear on a CPU, with less traffic to memory.

Autograd makes each weight gradient in fresh memory and then adds it to `grad`. Here the product adds
to `grad` itself, which Megatron calls gradient accumulation fusion. A wide output, such as logits, is
made in strips that stay in the cache.
"""

from functools import partial
from typing import Any

import torch
from torch import nn
from torch.autograd.graph import Node
from torch.nn import functional

from ._gradients import add_product, is_hooked

# A smaller weight's gradient stays in the cache anyway.
_FEWEST_WEIGHTS = 1 << 16
_FEWEST_OUTPUTS_FOR_STRIPS, _STRIP = 8192, 1024


def _is_wide(weight: torch.Tensor) -> bool:
    return len(weight) >= _FEWEST_OUTPUTS_FOR_STRIPS


def _multiply(rows: torch.Tensor, weight: torch.Tensor, product: torch.Tensor) -> None:
    strip = _STRIP if _is_wide(weight) else len(weight)
    for part, columns in zip(weight.split(strip), product.split(strip, dim=1), strict=True):
        torch.mm(rows, part.T, out=columns)


def _weight_gradient(node: Any, left: torch.Tensor, right: torch.Tensor) -> torch.Tensor | None:
    """Gives None where autograd need not see it."""
    weight = node.next_functions[1][0].variable
    # A backward for some tensors alone, as by torch.autograd.grad, must leave `grad` as it is.
    accumulates = node.is_in_input_half or torch.autograd._is_checkpoint_valid()
    if not accumulates or is_hooked(weight):
        return left @ right
    if node.weight_half is None:
        add_product(weight, left, right)
    else:
        node.weight_half.append(partial(add_product, weight, left, right))
    return None


class FusedLinear(torch.autograd.Function):
    @staticmethod
    def forward(
        node: Any, inputs: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None
    ) -> torch.Tensor:
        node.save_for_backward(inputs if node.needs_input_grad[1] else None, weight)
        node.is_in_input_half, node.weight_half = False, None
        outputs = inputs.new_empty(*inputs.shape[:-1], len(weight))
        _multiply(inputs.flatten(end_dim=-2), weight, outputs.flatten(end_dim=-2))
        return outputs if bias is None else outputs.add_(bias)

    @staticmethod
    def backward(node: Any, *arrived: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        inputs, weight = node.saved_tensors
        rows = arrived[0].flatten(end_dim=-2)
        for_inputs, for_weight, for_bias = node.needs_input_grad
        return (
            arrived[0] @ weight if for_inputs else None,
            _weight_gradient(node, rows.T, inputs.flatten(end_dim=-2)) if for_weight else None,
            rows.sum(dim=0) if for_bias else None,
        )


def is_fused_linear(node: Node) -> bool:
    return type(node) is FusedLinear._backward_cls


def _is_plain(tensor: torch.Tensor) -> bool:
    """A subclass, such as a quantized weight, may have a product of its own."""
    has_own_operations = torch._C._dispatch_keys(tensor).has(torch._C.DispatchKey.Python)
    is_dense = tensor.layout == torch.strided and not tensor.is_nested
    return tensor.is_cpu and tensor.dtype == torch.float32 and is_dense and not has_own_operations


def _gains(inputs: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None) -> bool:
    operands = [inputs, weight] if bias is None else [inputs, weight, bias]
    return (
        not torch.compiler.is_compiling()
        and (weight.requires_grad or _is_wide(weight))
        and weight.is_leaf
        and inputs.dim() > 1
        and all(map(_is_plain, operands))
        and not torch.is_autocast_enabled("cpu")
        and not torch._C._are_functorch_transforms_active()
    )


class Linear(nn.Linear):
    def forward(self, input: torch.Tensor) -> torch.Tensor:
        operands = input, self.weight, self.bias
        function: Any = FusedLinear.apply if _gains(*operands) else functional.linear
        outputs: torch.Tensor = function(*operands)
        return outputs


def fuse_linear_layers(model: nn.Module) -> None:
    """By their class. With a `forward` of their own, each block would be compiled anew."""
    for part in model.modules():
        if type(part) is nn.Linear and part.in_features * part.out_features >= _FEWEST_WEIGHTS:
            part.__class__ = Linear
