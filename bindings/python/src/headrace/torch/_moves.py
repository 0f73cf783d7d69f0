"""Follows the engine as it moves a split model's layers between stages.

The engine brings the weights and the optimizer's tensors. All else that a layer holds travels here.
"""

import itertools
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from .._dlpack import release_exports
from ..errors import ArgumentError, OrderError
from ..result import Result
from ..work import Work
from ._exchange import all_gather, is_plain
from ._failures import failing_together
from ._gradients import is_hooked
from ._pages import guard
from ._saved_layers import SavedLayers
from ._saved_optimizer import can_be_saved, save_optimizer
from ._splitting.layers import Layers
from ._stage import Stage
from ._state import on_cpu, restore_buffers

# A rank that cannot let layers go says so in the step's metrics, which costs no message.
_OBJECTION = "_headrace.torch.keeps_layers"

# A key, its values, whether they were on the CPU, and for a buffer whether it is saved.
_Loose = tuple[str, torch.Tensor, bool, bool | None]


@dataclass(frozen=True)
class Move:
    """`gained` and `lost` have this rank's, as indices of the model's layers."""

    gained: list[int]
    lost: list[int]
    description: str


def _numbers_of(part: nn.Module) -> dict[str, Any]:
    """A module may count its calls in an attribute."""
    return {key: value for key, value in vars(part).items() if type(value) in (bool, int, float)}


def _marks_of(parameter: nn.Parameter) -> dict[str, Any]:
    """What the script has noted on it, which its optimizer may read."""
    marks = vars(parameter).items()
    return {key: value for key, value in marks if not key.startswith("_") and is_plain(value)}


def _loose_tensors(part: nn.Module, known: set[tuple[int, str]]) -> list[_Loose]:
    """Those that it has made for itself, such as a cache that its numbers describe."""
    attributes = [(key, value, None) for key, value in vars(part).items()]
    buffers = [
        (key, value, key not in part._non_persistent_buffers_set)
        for key, value in part._buffers.items()
        if (id(part._buffers), key) not in known
    ]
    return [
        (key, value.detach().cpu(), value.is_cpu, is_saved)
        for key, value, is_saved in [*attributes, *buffers]
        if type(value) is torch.Tensor and not value.is_meta
    ]


def _empty(name: str, parameter: nn.Parameter) -> None:
    """The script may still hold it."""
    parameter.data = parameter.new_zeros(()).expand(parameter.shape)
    guard(
        parameter,
        f"parameter {name} has moved to another rank; ask the model for its parameters again after "
        "a move, as in engine.register_move_hook, or set headrace.rebalance to false",
    )


class Mover:
    def __init__(self, stage: Stage, saved_layers: SavedLayers) -> None:
        self._stage, self._saved_layers = stage, saved_layers
        self._layers: Layers = stage.module._layers
        self._weights = {each.names[0]: each for each in self._layers.weights if each.is_parameter}
        self._told: str | None = None
        self._checked_pieces, self._has_plain_state = 0, True
        self._checked_kinds: set[type] = set()

    # Whether to move.

    def _changed_parameter(self) -> str | None:
        for name, parameter in self._stage.parameters.items():
            if is_hooked(parameter):
                return f"parameter {name} has a hook"
            if any(holder.get(key) is not parameter for holder, key in self._weights[name].slots):
                return f"parameter {name} has been pruned or parametrized"
        return None

    def _obstacle(self) -> str | None:
        """What this rank has that another could not take over."""
        host = self._stage.optimizer
        if (changed := self._changed_parameter()) is not None or host is None:
            return changed
        # A scheduler may begin to write another kind of number at any step.
        kinds = {type(value) for group in host.groups for value in group.values()}
        if kinds != self._checked_kinds:
            self._checked_kinds, self._checked_pieces = kinds, -1
        if host.piece_count > self._checked_pieces:
            self._checked_pieces, self._has_plain_state = host.piece_count, can_be_saved(host)
        return None if self._has_plain_state else f"{host.kind}'s state fits no other layout"

    def objecting(self, compute: Callable[[Work], None]) -> Callable[[Work], None]:
        """Adds to a training run's function whatever tells the others that the layers must stay."""
        if (obstacle := self._obstacle()) is None:
            return compute
        if obstacle != self._told:
            self._told = obstacle
            sys.stderr.write(f"headrace: no layer moves between stages while {obstacle}\n")

        def compute_and_object(work: Work) -> None:
            work.report_metric(_OBJECTION, 1)
            compute(work)

        return compute_and_object

    def has_objection(self, step: Result) -> bool:
        """From any rank."""
        return _OBJECTION in step.metrics

    def move_to(self, partition: Sequence[int]) -> None:
        """Collective."""
        stage = self._stage
        indices = {layers.stop: index + 1 for index, layers in enumerate(stage.segments)}
        cuts = list(itertools.accumulate(partition))
        with failing_together(stage.engine):
            if sum(partition) != len(stage.uses) or min(partition) < 1:
                raise ArgumentError(
                    f"{list(partition)} is no partition of {len(stage.uses)} layers"
                )
            if inner := [cut for cut in cuts if cut not in indices]:
                raise ArgumentError(
                    f"layer {inner[0]} is recomputed or paged with the one before it"
                )
            if (obstacle := self._obstacle()) is not None:
                raise OrderError(f"no layer can move while {obstacle}")
        ends = itertools.pairwise([0, *(indices[cut] for cut in cuts)])
        stage.engine.move_layers([end - begin for begin, end in ends])

    # Following a move.

    def follow(self) -> Move:
        """Collective. Takes up the layers that the engine has gained, and lets go of the others."""
        stage, engine, host = self._stage, self._stage.engine, self._stage.optimizer
        if (changed := self._changed_parameter()) is not None:
            raise RuntimeError(
                f"layers have moved just after a step, and {changed} since that step; make such a "
                "change before a step, or set headrace.rebalance to false"
            )
        before = set(stage.own_layers)
        stage.note_layers()
        gained, lost = sorted(set(stage.own_layers) - before), sorted(before - {*stage.own_layers})
        optimizer_state = None if host is None else save_optimizer(engine, host)
        if host is not None:
            host.release()

        given = {layer: self._give(layer) for layer in lost}
        earlier, written = stage.parameters.keys(), set(stage.writes.written())
        by_stage = all_gather(engine, (given, list(written)), "stage")
        stage.writes.stop_watching()
        self._swap_parameters()
        for states, _ in by_stage:
            for layer in sorted(states.keys() & gained):
                self._take(layer, states[layer])
        stage.inspector.note_layers(stage.own_layers)
        stage.arrange()
        # What has been written to a parameter has yet to reach its other copies.
        written |= {name for _, names in by_stage for name in names} - earlier
        stage.writes.note(written & stage.parameters.keys())
        if host is not None and optimizer_state is not None:
            host.load_state(optimizer_state)
        release_exports()
        return Move(gained, lost, engine.move_description)

    def _swap_parameters(self) -> None:
        stage, before = self._stage, self._stage.parameters
        own = {use.name for layer in stage.own_layers for use in stage.uses[layer]}
        self._layers.drop_all_but(stage.own_layers)
        for name in before.keys() - own:
            if stage.paging is None:
                _empty(name, before[name])
            else:
                stage.paging.lose(name)
        for name in own - before.keys():
            self._weights[name].put(self._gained_parameter(name))
        stage.parameters = {
            name: each.tensor for name, each in self._weights.items() if name in own
        }

    def _gained_parameter(self, name: str) -> nn.Parameter:
        stage = self._stage
        if stage.paging is None:
            # It must not keep the engine alive, since the model outlasts that.
            memory = torch.from_dlpack(stage.engine._lend_parameter(name))
            values = stage.all_parameters[name].values_in(memory)
            parameter = nn.Parameter(values, requires_grad=False)
        else:
            parameter = stage.paging.gain(name)
        vars(parameter).update(self._weights[name].marks)
        return parameter

    def _loss_of(self, layer: int) -> nn.Module | None:
        loss_fn = self._stage.module.loss_fn
        is_last = layer == self._layers.count - 1
        return loss_fn if is_last and isinstance(loss_fn, nn.Module) else None

    def _modules_of(self, layer: int) -> list[nn.Module]:
        loss = self._loss_of(layer)
        return [*self._layers.modules_of(layer), *([] if loss is None else loss.modules())]

    def _give(self, layer: int) -> dict[str, Any]:
        stage, replicas = self._stage, self._stage.replica_buffers
        names = stage.module._segment_buffers(range(layer, layer + 1))
        buffers = {each.names[0]: each.tensor for each in self._layers.buffers_of(layer)}
        loss = self._loss_of(layer)
        known = {(id(holder), key) for each in self._layers.weights for holder, key in each.slots}
        return {
            "marks": {use.name: _marks_of(stage.parameters[use.name]) for use in stage.uses[layer]},
            "loose": [_loose_tensors(part, known) for part in self._layers.modules_of(layer)],
            "buffers": on_cpu(buffers),
            "loss": {} if loss is None else on_cpu(dict(loss.named_buffers())),
            "numbers": [_numbers_of(part) for part in self._modules_of(layer)],
            "saved": self._saved_layers.give(names),
            "sent": {} if replicas is None else replicas.give(names),
        }

    def _take(self, layer: int, state: dict[str, Any]) -> None:
        stage = self._stage
        for buffer in self._layers.buffers_of(layer):
            values = state["buffers"][buffer.names[0]]
            self._layers.bring_back(buffer, None if values is None else values.to(stage.device))
        if (loss := self._loss_of(layer)) is not None:
            restore_buffers(loss, state["loss"], stage.device)
        for part, numbers in zip(self._modules_of(layer), state["numbers"], strict=True):
            vars(part).update(numbers)
        for part, loose in zip(self._layers.modules_of(layer), state["loose"], strict=True):
            for key, values, is_on_cpu, is_saved in loose:
                tensor = values if is_on_cpu else values.to(stage.device)
                if is_saved is None:
                    setattr(part, key, tensor)
                else:
                    part.register_buffer(key, tensor, persistent=is_saved)
        for name, marks in state["marks"].items():
            vars(stage.parameters[name]).update(marks)
        self._saved_layers.take(state["saved"])
        if stage.replica_buffers is not None:
            stage.replica_buffers.take(state["sent"])
