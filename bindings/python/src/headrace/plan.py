"""Planning without training. Times are for one micro-batch, in any one unit."""

from collections.abc import Sequence
from ctypes import c_char_p, c_double, c_int32, c_int64
from dataclasses import astuple, dataclass

from . import _raw
from ._abi import abi, decode, encode, output, outputs
from ._handle import Handle, interruptibly, make
from .config import Config
from .engine import Engine
from .graph import Graph
from .result import known
from .work import WorkKind
from .world import World

DRAW_COLOR = _raw.HEADRACE_DRAW_COLOR


@dataclass(frozen=True)
class Cost:
    """A backward that cannot be split is all `backward_input`. The last two are a layer's alone."""

    forward: float = 1
    backward_input: float = 1
    backward_weight: float = 1
    activations: float = 0
    parameters: float = 0


@dataclass(frozen=True)
class Chunk:
    stage: int
    layers: int


@dataclass(frozen=True)
class Entry:
    kind: WorkKind
    chunk: int
    micro_batch: int
    start: float
    end: float


@dataclass(frozen=True)
class LinkUse:
    """What each rank of a stage sends to another in a step, or to its replicas if the two are one."""

    from_stage: int
    to_stage: int
    bytes: float
    busy_time: float


class Plan(Handle):
    """How a schedule would run.

    `costs` is one Cost for every stage, or one for each layer. Layers are cut by `partition`:
    "cost", "uniform", "parameters", or each chunk's number of them. `schedule_text` is a schedule
    file's, which replaces `schedule` and gives the stages and micro-batches unless they are given.
    `memory` is the most that "auto" may let a stage hold. `hardware` has keys under
    headrace.hardware, and `message_bytes` cross every cut, or the one after each layer.
    """

    def __init__(
        self,
        stages: int | None = None,
        micro_batches: int | None = None,
        schedule: str = "auto",
        *,
        costs: Cost | Sequence[Cost] = (),
        latency: float = 0,
        partition: str | Sequence[int] = "cost",
        chunks_per_stage: int | None = None,
        memory: float | None = None,
        schedule_text: str | None = None,
        hardware: Config | None = None,
        message_bytes: int | Sequence[int] = (),
    ) -> None:
        planner = make(abi.planner_free, abi.planner_new)
        for set_option, value in (
            (abi.planner_set_schedule, encode(schedule)),
            (abi.planner_set_schedule_text, encode(schedule_text)),
            (abi.planner_set_stages, stages),
            (abi.planner_set_micro_batches, micro_batches),
            (abi.planner_set_latency, latency),
            (abi.planner_set_chunks_per_stage, chunks_per_stage),
            (abi.planner_set_memory, memory),
        ):
            if value is not None:
                set_option(planner, value)
        if isinstance(costs, Cost):
            abi.planner_set_stage_cost(planner, *astuple(costs)[:3])
        else:
            for cost in costs:
                abi.planner_add_layer(planner, *astuple(cost))
        if isinstance(partition, str):
            abi.planner_set_partition_rule(planner, encode(partition))
        else:
            counts = (c_int32 * len(partition))(*partition)
            abi.planner_set_partition(planner, len(counts), counts)
        if hardware is not None:
            abi.planner_set_hardware(planner, hardware._pointer)
        sizes = [message_bytes] if isinstance(message_bytes, int) else message_bytes
        abi.planner_set_message_bytes(planner, len(sizes), (c_int64 * len(sizes))(*sizes))
        self._held = interruptibly(lambda: make(abi.plan_free, abi.planner_plan, planner))

    @classmethod
    def of_job(cls, world: World, config: Config, graph: Graph) -> "Plan":
        """The plan that an engine of these would have. All ranks call it."""
        handles = world._pointer, config._pointer, graph._pointer
        return cls._of(world._wait(lambda: make(abi.plan_free, abi.world_plan, *handles)))

    @classmethod
    def forecast(cls, graph: Graph, config: Config, ranks: int = 1) -> "Plan":
        """A job's plan, which needs no world and no GPU. If nothing fits, it is the leanest."""
        arguments = abi.graph_forecast, graph._pointer, config._pointer, ranks
        return cls._of(interruptibly(lambda: make(abi.plan_free, *arguments)))

    @classmethod
    def of_engine(cls, engine: Engine) -> "Plan":
        """The plan that an engine follows."""
        return cls._of(make(abi.plan_free, abi.engine_plan, engine._pointer))

    @property
    def name(self) -> str:
        return decode(abi.plan_name(self._pointer))

    @property
    def stages(self) -> int:
        return abi.plan_stages(self._pointer)

    @property
    def micro_batches(self) -> int:
        return abi.plan_micro_batches(self._pointer)

    @property
    def chunks(self) -> list[Chunk]:
        """In the model's order."""
        plan = self._pointer
        return [
            Chunk(abi.plan_chunk_stage(plan, chunk), abi.plan_chunk_layer_count(plan, chunk))
            for chunk in range(abi.plan_chunk_count(plan))
        ]

    @property
    def step_time(self) -> float:
        return abi.plan_step_time(self._pointer)

    @property
    def bubble(self) -> float:
        """The share of the step for which the average stage is idle."""
        return abi.plan_bubble(self._pointer)

    @property
    def span_bubble(self) -> float:
        """The same, over the longest first-to-last span of any one stage."""
        return abi.plan_span_bubble(self._pointer)

    @property
    def peak_activations(self) -> float:
        return abi.plan_peak_activations(self._pointer)

    @property
    def fits(self) -> bool:
        """False for a forecast that nothing fits."""
        return bool(abi.plan_fits(self._pointer))

    @property
    def choice(self) -> str:
        """For people: what was changed to make the job fit, or why it would be refused."""
        return decode(abi.plan_choice(self._pointer))

    @property
    def hardware(self) -> str:
        """For people: the machines, links and slow ranks that a job's plan is for."""
        return decode(abi.plan_hardware(self._pointer))

    @property
    def step_seconds(self) -> float | None:
        """A job's whole step, with its reductions and update, if its layers' costs were measured."""
        return known(abi.plan_step_seconds(self._pointer))

    @property
    def limit(self) -> str:
        """The name of the part that limits the step."""
        return decode(abi.plan_limit(self._pointer))

    def part_time(self, part: str) -> float | None:
        """Of "stage", "bubble", "link", "reduction", "tied" or "update", which make up the step."""
        return known(abi.plan_part_time(self._pointer, encode(part)))

    @property
    def stage_times(self) -> list[float]:
        """For how long each stage computes in a step."""
        return [abi.plan_stage_time(self._pointer, stage) for stage in range(self.stages)]

    @property
    def links(self) -> list[LinkUse]:
        plan, types = self._pointer, (c_int32, c_int32, c_double, c_double)
        return [
            LinkUse(*outputs(abi.plan_link, (plan, index), *types))
            for index in range(abi.plan_link_count(plan))
        ]

    def rank(self, stage: int, replica: int = 0) -> int | None:
        """The rank that has a stage of a replica, if there is such a place."""
        rank = abi.plan_rank(self._pointer, stage, replica)
        return None if rank < 0 else rank

    def recomputes(self, layer: int) -> bool:
        """Whether a layer is recomputed to make the job fit."""
        return abi.plan_recomputes(self._pointer, layer) == 1

    def bytes(self, name: str = "peak", rank: int = 0) -> int | None:
        """A figure of a rank's memory in a job's plan. A "room" without a limit is None."""
        figure = output(abi.plan_bytes, (self._pointer, rank, encode(name)), c_int64)
        return None if figure < 0 else figure

    def timeline(self) -> list[Entry]:
        """Every computation: stage by stage, and in each in order of time."""
        types = c_int32, c_int32, c_int32, c_double, c_double
        count = output(abi.plan_entry_count, (self._pointer,), c_int64)
        rows = (outputs(abi.plan_entry, (self._pointer, index), *types) for index in range(count))
        return [Entry(WorkKind(kind), *rest) for kind, *rest in rows]

    def draw_text(self, columns: int = 120, *, color: bool = False) -> str:
        return output(abi.plan_draw_text, (self._pointer, columns, color * DRAW_COLOR), c_char_p)

    def draw_svg(self) -> str:
        return output(abi.plan_draw_svg, (self._pointer,), c_char_p)

    def schedule_text(self) -> str:
        """The plan's schedule, as the text of a schedule file."""
        return output(abi.plan_schedule_text, (self._pointer,), c_char_p)
