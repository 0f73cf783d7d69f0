"""Collectives that autograd follows, for a layer or the loss function."""

from typing import Any

import torch

from ..group import Group, Reduction
from .reports import current


def replicas() -> Group:
    """In a layer or the loss function, the replicas of its stage."""
    if current.replicas is None:
        raise RuntimeError(
            'no engine is running on this thread; pass a group, such as engine.group("replica")'
        )
    return current.replicas


def _plain(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach().resolve_conj().resolve_neg().contiguous()


class _AllGather(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, tensor: torch.Tensor, group: Group) -> torch.Tensor:
        context.group, context.shape = group, tensor.shape
        return group.all_gather(_plain(tensor))

    @staticmethod
    @torch.autograd.function.once_differentiable  # type: ignore[untyped-decorator]
    def backward(context: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None]:
        return context.group.reduce_scatter(_plain(gradient)).view(context.shape), None


class _AllReduce(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, tensor: torch.Tensor, reduction: Reduction, group: Group
    ) -> torch.Tensor:
        context.arguments = reduction, group
        result = _plain(tensor).clone()
        group.all_reduce(result, reduction)
        return result

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None, None]:
        return _AllReduce.apply(gradient, *context.arguments), None, None


def all_gather(tensor: torch.Tensor, group: Group | None = None) -> torch.Tensor:
    """All replicas' tensors, of one shape, joined along the first axis."""
    return _AllGather.apply(tensor, group or replicas())


def all_reduce(
    tensor: torch.Tensor, reduction: Reduction = Reduction.SUM, group: Group | None = None
) -> torch.Tensor:
    """A new tensor with the reduction over the replicas."""
    is_linear = reduction in (Reduction.SUM, Reduction.MEAN)
    if not is_linear and tensor.requires_grad and torch.is_grad_enabled():
        raise ValueError("only a sum or a mean has a gradient; detach the tensor, or gather it")
    return _AllReduce.apply(tensor, reduction, group or replicas())
