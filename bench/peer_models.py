"""The workloads' models in PyTorch, as lists of layers that can be cut anywhere."""

import functools
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from workloads import AUTOCAST, Gpt2, Mlp, Workload

PRODUCT_DTYPE = torch.bfloat16 if AUTOCAST in os.environ else torch.float32


def autocast() -> torch.autocast:
    return torch.autocast("cpu", torch.bfloat16, enabled=AUTOCAST in os.environ)


@dataclass(frozen=True)
class Recipe:
    """What a peer trains."""

    layers: list[functools.partial[nn.Module]]  # Each is built only on the rank that runs it.
    loss: Callable[[Tensor, Tensor], Tensor]
    inputs: tuple[Tensor, ...]  # One step's. A layer takes several as one tuple.
    targets: Tensor
    micro_batch_count: int

    def micro_batches(self) -> list[tuple[Any, Tensor]]:
        """The first layer's argument, and the targets."""
        pieces = (tensor.chunk(self.micro_batch_count) for tensor in (*self.inputs, self.targets))
        return [(as_argument(parts[:-1]), parts[-1]) for parts in zip(*pieces, strict=True)]


def as_argument(tensors: tuple[Tensor, ...]) -> Tensor | tuple[Tensor, ...]:
    return tensors[0] if len(tensors) == 1 else tensors


class Embedding(nn.Module):
    def __init__(self, model: Gpt2) -> None:
        super().__init__()
        self.tokens = nn.Embedding(model.vocabulary, model.width)
        self.positions = nn.Parameter(torch.empty(model.positions, model.width))
        # GPT-2's own scale: a larger one saturates the softmax, and denormals slow a CPU down.
        nn.init.normal_(self.tokens.weight, std=0.02)
        nn.init.normal_(self.positions, std=0.02)

    def forward(self, ids: Tensor) -> Tensor:
        return self.tokens(ids) + self.positions[: ids.shape[1]]


class Attention(nn.Module):
    def __init__(self, model: Gpt2) -> None:
        super().__init__()
        self.heads = model.heads
        self.norm = nn.LayerNorm(model.width)
        self.expand = nn.Linear(model.width, 3 * model.width)
        self.project = nn.Linear(model.width, model.width)

    def forward(self, hidden: Tensor) -> Tensor:
        rows, tokens, width = hidden.shape
        parts = self.expand(self.norm(hidden)).split(width, dim=-1)
        query, key, value = (p.view(rows, tokens, self.heads, -1).transpose(1, 2) for p in parts)
        mixed = functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        return hidden + self.project(mixed.transpose(1, 2).reshape(rows, tokens, width))


class FeedForward(nn.Module):
    def __init__(self, model: Gpt2) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(model.width)
        self.expand = nn.Linear(model.width, 4 * model.width)
        self.project = nn.Linear(4 * model.width, model.width)

    def forward(self, hidden: Tensor) -> Tensor:
        expanded = functional.gelu(self.expand(self.norm(hidden)), approximate="tanh")
        return hidden + self.project(expanded)


class Head(nn.Module):
    """Untied, which spares the peers from exchanging its gradient."""

    def __init__(self, model: Gpt2) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(model.width)
        self.project = nn.Linear(model.width, model.vocabulary, bias=False)

    def forward(self, hidden: Tensor) -> Tensor:
        return self.project(self.norm(hidden))


class Dense(nn.Linear):
    def __init__(self, model: Mlp) -> None:
        super().__init__(model.width, model.width)


def layer_types(model: Mlp | Gpt2) -> list[type[nn.Module]]:
    """Each is built from `model`, and only on the rank that runs it."""
    if isinstance(model, Mlp):
        return [Dense] * model.layers
    return [Embedding, *[Attention, FeedForward] * model.blocks, Head]


def cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    return functional.cross_entropy(logits.flatten(0, 1), targets.flatten())


def loss_function(model: Mlp | Gpt2) -> Callable[[Tensor, Tensor], Tensor]:
    return functional.mse_loss if isinstance(model, Mlp) else cross_entropy


def make_batch(workload: Workload) -> tuple[Tensor, Tensor]:
    """One step's inputs and targets, the same on every rank."""
    random = torch.Generator().manual_seed(0)
    model, rows = workload.model, workload.micro_batches * workload.rows
    if isinstance(model, Mlp):
        inputs, targets = torch.randn(2, rows, model.width, generator=random)
        return inputs, targets
    assert isinstance(model, Gpt2)
    ids = torch.randint(model.vocabulary, (rows, model.row_tokens + 1), generator=random)
    return ids[:, :-1].contiguous(), ids[:, 1:].contiguous()
