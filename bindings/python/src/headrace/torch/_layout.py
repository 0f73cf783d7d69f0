"""Cuts a model into stages, and makes its engine.

Each item of work costs some Python, so the engine's layers are not the model's but *segments*: runs
of layers that are as long as the cuts allow.
"""

import itertools
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import torch
from torch import nn

from ..config import Config
from ..engine import Engine
from ..graph import Graph
from ..plan import Plan
from ..world import World
from ._ports import LABELS, inputs_of
from ._precision import cast_type
from ._tensors import DTYPES
from .module import PipelineModule

INTERVAL = "pipeline.activation_checkpoint_interval"
EMBEDDINGS = (nn.Embedding, nn.EmbeddingBag)
_TRAINABLE = (torch.float32, torch.float16, torch.bfloat16)


@dataclass(frozen=True)
class Use:
    """One layer's use of a parameter."""

    name: str
    shape: torch.Size
    dtype: torch.dtype
    frozen: bool  # At first.
    sparse: bool
    tied: bool

    @property
    def engine_form(self) -> tuple[torch.Size, torch.dtype]:
        """The engine only copies a frozen weight, so one of any other type can pass for fp16."""
        if self.dtype in _TRAINABLE:
            return self.shape, self.dtype
        return torch.Size([(self.shape.numel() * self.dtype.itemsize + 1) // 2]), torch.float16

    def allocate(self, device: torch.device | str) -> tuple[torch.Tensor, torch.Tensor]:
        """New memory for the parameter, as the engine sees it and as PyTorch does."""
        shape, dtype = self.engine_form
        memory = torch.zeros(shape, dtype=dtype, device=device)
        if dtype == self.dtype:
            return memory, memory
        return memory, memory.view(self.dtype)[: self.shape.numel()].view(self.shape)


def describe_uses(
    module: PipelineModule,
    trained: Collection[int],
    dtype: torch.dtype | None,
    sparse_gradients: bool,
) -> list[list[Use]]:
    """For each layer. `trained` has the ids of the parameters to train."""
    names = {id(parameter): name for name, parameter in module.named_parameters()}
    indices = range(module._layer_count)
    users = Counter(id(weight) for index in indices for weight in module._layer_parameters(index))
    uses = []
    for index in indices:
        tables = {
            id(part.weight)
            for part in (module._layer_parts(index) if module._only_looks_up(index) else ())
            if isinstance(part, EMBEDDINGS) and (part.sparse or sparse_gradients)
        }
        uses.append(
            [
                Use(
                    names[id(weight)],
                    weight.shape,
                    cast_type(weight.dtype, dtype),
                    not weight.requires_grad or id(weight) not in trained,
                    sparse=id(weight) in tables,
                    tied=users[id(weight)] > 1,
                )
                for weight in module._layer_parameters(index)
            ]
        )
    return uses


def _graph(module: PipelineModule, uses: list[list[Use]], segments: Sequence[range]) -> Graph:
    graph, has_base = Graph(), module._has_base()
    for layers in segments:
        is_last = layers.stop == len(uses)
        ends = dict.fromkeys(f"{i}: {module._layer_name(i)}" for i in (layers[0], layers[-1]))
        inputs = inputs_of(layers.start, module._most_tensors)
        data = [inputs] * (layers.start == 0) + [LABELS] * is_last
        markers = [ports.marker.decode() for ports in data]
        segment = graph.add_layer(
            " to ".join(ends),
            sum(module._layer_costs[index] for index in layers),
            inputs=inputs.names + (LABELS.names if is_last else []) + markers,
            outputs=[] if is_last else inputs_of(layers.stop, module._most_tensors).names,
            split_backward=True,
        )
        for use in itertools.chain.from_iterable(uses[index] for index in layers):
            shape, dtype = use.engine_form
            if dtype != use.dtype and not use.frozen:
                raise TypeError(
                    f"parameter {use.name} is {use.dtype}, but only float32, bfloat16 and float16 "
                    "can be trained; cast it, or freeze it"
                )
            roles = {"frozen": use.frozen, "sparse": use.sparse, "base": use.frozen and has_base}
            graph.add_parameter(segment, use.name, shape, DTYPES[dtype], **roles)
    return graph


def _segments(chunk: list[int], uses: list[list[Use]], interval: int) -> list[range]:
    """Uses of a tied weight stay apart, so that its sum has the same bits under any cut."""
    starts, seen = [chunk[0]], set[str]()
    for position, index in enumerate(chunk):
        names = {use.name for use in uses[index]}
        if position > 0 and (names & seen or (interval and position % interval == 0)):
            starts.append(index)
            seen.clear()
        seen |= names
    return [range(*ends) for ends in itertools.pairwise([*starts, chunk[-1] + 1])]


def make_engine(
    world: World, config: Config, module: PipelineModule, uses: list[list[Use]]
) -> tuple[Engine, list[range]]:
    """Gives the engine, and the layers of each of its segments."""
    singles = [range(index, index + 1) for index in range(len(uses))]
    plan = Plan.of_job(world, config, _graph(module, uses, singles))
    ends = itertools.accumulate((chunk.layers for chunk in plan.chunks), initial=0)
    chunks = [list(range(*pair)) for pair in itertools.pairwise(ends)]

    interval = config.integer(INTERVAL)
    by_chunk = [_segments(chunk, uses, interval) for chunk in chunks]
    segments = list(itertools.chain.from_iterable(by_chunk))
    config["headrace.partition"] = [len(chunk) for chunk in by_chunk]
    config[INTERVAL] = min(interval, 1)
    return Engine(world, config, _graph(module, uses, segments)), segments
