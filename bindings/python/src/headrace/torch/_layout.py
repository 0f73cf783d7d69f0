"""Cuts a model into stages, and makes its engine.

Each item of work costs some Python, so the engine's layers are not the model's but *segments*: runs
of layers that are as long as the cuts allow. Where layers may move, any of them may come to follow a
cut. Then each is a segment, and a rank joins its own again.
"""

import itertools
from collections.abc import Sequence
from dataclasses import astuple, dataclass

from ..config import Config
from ..engine import Engine
from ..errors import OutOfMemoryError
from ..graph import Allowance, Graph
from ..plan import Chunk, Plan
from ..world import World
from ._balance import LayerTime, Pricing, WeightCap, layers_of
from ._footprint import LayerSize, ProgramSize, SegmentSize, size_of_segment, sizes_within_segments
from ._ports import LABELS, inputs_of
from ._residence import pages_parameters
from ._tensors import DTYPES
from ._uses import Use
from .module import PipelineModule

INTERVAL = "pipeline.activation_checkpoint_interval"
_SCHEDULE, _MEMORY = "headrace.schedule", "headrace.activation_memory"
_SLACK = 1.001  # For rounding.
# What a segment costs for a micro-batch beyond its layers' arithmetic, which the engine's planner
# does not know of: two items' Python, and a start of autograd.
_SEGMENT_SECONDS = 50e-6
_ALLOWED = Allowance.PARAMETER_PAGING | Allowance.UPDATE_IN_PARTS | Allowance.ACTIVATION_OFFLOAD


def _graph(
    module: PipelineModule, uses: list[list[Use]], segments: Sequence[range], by: Pricing | None
) -> Graph:
    graph, has_base = Graph(), module._has_base()
    graph.allow(_ALLOWED)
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
            split_backward=by is None or by.splits_backward,
        )
        if by is not None:
            columns = zip(*(astuple(by.costs[index]) for index in layers), strict=True)
            forward, input_half, weight_half, activations, _ = map(sum, columns)
            graph.set_layer_costs(segment, forward, input_half, weight_half, int(activations))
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


def segments_of(
    chunk: list[int], uses: list[list[Use]], interval: int, is_paged: bool
) -> list[range]:
    """Uses of a tied weight stay apart, so that its sum has the same bits under any cut. Paged
    parameters come a segment at a time, so then each has only one layer's.
    """
    starts, seen = [chunk[0]], set[str]()
    for position, index in enumerate(chunk):
        names = {use.name for use in uses[index]}
        is_apart = names & seen or (is_paged and names and seen)
        if position > 0 and (is_apart or (interval and position % interval == 0)):
            starts.append(index)
            seen.clear()
        seen |= names
    return [range(*ends) for ends in itertools.pairwise([*starts, chunk[-1] + 1])]


@dataclass(frozen=True)
class Layout:
    segments: list[range]
    graph: Graph
    settings: dict[str, object]  # With which the engine cuts that graph as was planned.
    may_move: bool
    can_join: bool = False  # Whether neighbours in a chunk may be computed as one.


@dataclass(frozen=True)
class _Planner:
    """Its calls are collective."""

    world: World
    config: Config
    module: PipelineModule
    uses: list[list[Use]]
    sizes: Sequence[LayerSize]
    program: ProgramSize
    may_move: bool

    def _graph_of(
        self, segments: Sequence[range], by: Pricing | None, sizes: Sequence[SegmentSize] = ()
    ) -> Graph:
        graph, count = _graph(self.module, self.uses, segments, by), len(self.uses)
        sizes = sizes or [
            size_of_segment(self.sizes[each.start : each.stop], each.stop == count)
            for each in segments
        ]
        for index, size in enumerate(sizes):
            graph.set_layer_memory(index, **size._asdict())
        graph.set_program_memory(**self.program._asdict())
        if self.may_move:
            graph.allow(Allowance.MOVES)
        return graph

    def _singles(self) -> list[range]:
        return [range(index, index + 1) for index in range(len(self.uses))]

    def _graph_of_singles(self, by: Pricing | None) -> Graph:
        return self._graph_of(self._singles(), by, sizes_within_segments(self.sizes))

    def _plan(self, graph: Graph, settings: dict[str, object]) -> Plan:
        config = self.config.resolve(self.world.size) if settings else self.config
        for key, value in settings.items():
            config[key] = value
        return Plan.of_job(self.world, config, graph)

    def _cut(self, by: Pricing | None, settings: dict[str, object]) -> Plan:
        return self._plan(self._graph_of_singles(by), settings)

    def _lay_out(
        self, chunks: list[Chunk], by: Pricing | None, settings: dict[str, object]
    ) -> Layout:
        interval = self.config.integer(INTERVAL)
        is_paged = pages_parameters(self.config.resolve(self.world.size))
        if self.may_move and not interval and not is_paged:
            counts = {"headrace.partition": [chunk.layers for chunk in chunks], INTERVAL: 0}
            graph = self._graph_of_singles(by)
            return Layout(self._singles(), graph, settings | counts, may_move=True, can_join=True)
        by_chunk = [
            segments_of(list(chunk), self.uses, interval, is_paged) for chunk in layers_of(chunks)
        ]
        segments = list(itertools.chain.from_iterable(by_chunk))
        cuts = {"headrace.partition": list(map(len, by_chunk)), INTERVAL: min(interval, 1)}
        return Layout(segments, self._graph_of(segments, by), settings | cuts, self.may_move)

    def by_estimates(self) -> Layout:
        layout = self._lay_out(self._cut(None, {}).chunks, None, {})
        self._plan(layout.graph, layout.settings)  # It may not fit after all.
        return layout

    def can_recompute(self) -> bool:
        is_open = not self.config.integer(INTERVAL) and self.module._wrapping() is None
        return is_open and all(size.is_repeatable for size in self.sizes)

    def recomputing(self, times: Sequence[LayerTime] | None) -> Layout:
        """Each layer is a segment, and the engine chooses all: cuts, schedule and recomputation."""
        singles = self._singles()
        pricing = None if times is None else Pricing.whole(times, repeats_forward=False)
        graph = self._graph_of(singles, pricing)
        graph.allow(Allowance.RECOMPUTATION)
        return Layout(singles, graph, {}, self.may_move)

    def _choices(self, times: Sequence[LayerTime], stages: int) -> list[tuple[str, Pricing]]:
        """The schedules to try."""
        config = self.config
        recomputes = config.integer(INTERVAL) > 0
        is_paged = pages_parameters(config.resolve(self.world.size))
        can_split = not (recomputes or is_paged or self.module._is_compiled())
        whole, split = Pricing.whole(times, recomputes), Pricing.split(times)
        if _SCHEDULE in config or "headrace.schedule_file" in config:
            return [(config.text(_SCHEDULE), split if can_split else whole)]
        choices = [("auto", whole), ("auto", split)] if can_split else [("auto", whole)]
        if _MEMORY in config:
            return choices
        # For small layers, the further chunks that `auto` likes cost more than they save.
        choices.append(("1f1b", whole))
        if can_split and len(times) >= 2 * stages:
            # It splits only as the pipeline fills and drains, which `auto` cannot price.
            count = config.resolve(self.world.size).integer("gradient_accumulation_steps")
            choices.append(("dualpipe-v", Pricing.split(times, min(stages / count, 1))))
        return choices

    def _try(
        self, schedule: str, pricing: Pricing, cap: WeightCap
    ) -> tuple[tuple[bool, float], Layout]:
        """Also rates the layout: by whether it passes the cap, and then by its time."""
        settings: dict[str, object] = {_SCHEDULE: schedule}
        free = self._cut(pricing, settings)
        chunks = cap.relieve(free.chunks) or free.chunks
        if schedule == "auto" and _MEMORY not in self.config and not self.may_move:
            # The default would be worked out anew from the segments, which are too coarse for that.
            # Those that may move are not, and other cuts will need another figure.
            least = pricing.least_memory(chunks)
            settings[_MEMORY] = _SLACK * max(free.peak_activations, least)
        layout = self._lay_out(chunks, pricing, settings)
        plan = self._plan(layout.graph, layout.settings)
        placed = [
            Chunk(new.stage, old.layers) for new, old in zip(plan.chunks, chunks, strict=True)
        ]
        overhead = _SEGMENT_SECONDS * plan.micro_batches * len(layout.segments) / plan.stages
        return (not cap.admits(placed), plan.step_time + overhead), layout

    def by_times(self, times: Sequence[LayerTime]) -> Layout:
        stages = self.config.resolve(self.world.size).integer("pipeline.stages")
        sizes = [{u.name: u.shape.numel() * u.dtype.itemsize for u in own} for own in self.uses]
        cap = WeightCap(sizes, times, stages)
        tried, refusals = [], []
        for choice in self._choices(times, stages):
            try:
                tried.append(self._try(*choice, cap))
            except OutOfMemoryError as refusal:
                refusals.append(refusal)
        if not tried:
            raise refusals[0]
        return min(tried, key=lambda each: each[0])[1]


def make_engine(
    world: World,
    config: Config,
    module: PipelineModule,
    uses: list[list[Use]],
    times: Sequence[LayerTime] | None,
    sizes: Sequence[LayerSize] | None,
    program: ProgramSize,
    may_move: bool,
) -> tuple[Engine, Layout]:
    if sizes is None and times is not None:
        sizes = [LayerSize(output=each.output_bytes) for each in times]
    sizes = sizes or [LayerSize()] * len(uses)
    planner = _Planner(world, config, module, uses, sizes, program, may_move)
    try:
        layout = planner.by_estimates() if times is None else planner.by_times(times)
    except OutOfMemoryError:
        if not planner.can_recompute():
            raise
        layout = planner.recomputing(times)
    for key, value in layout.settings.items():
        config[key] = value
    return Engine(world, config, layout.graph), layout
