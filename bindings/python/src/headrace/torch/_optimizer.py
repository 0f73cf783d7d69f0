"""Applies the engine's updates with one of PyTorch's optimizers."""

import math
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn
from torch.utils._pytree import tree_map_only

from .._abi import abi
from ..work import Shard, Work
from ._optimizer_trial import check_layout, wants_rows
from ._tensors import Bridge


@dataclass
class _Piece:
    """A shard, as the optimizer sees it. A whole parameter keeps its shape."""

    name: str
    offset: int
    weights: torch.Tensor
    kept_by_engine: dict[str, torch.Tensor] = field(default_factory=dict)


def _is_elementwise(value: object, weights: torch.Tensor) -> bool:
    if not isinstance(value, torch.Tensor):
        return False
    return value.shape == weights.shape and value.dtype == torch.float32 and not value.is_sparse


def _used_rows(flat: torch.Tensor, offset: int, width: int) -> torch.Tensor:
    """A flat shard as a sparse tensor that keeps the zeros in rows that are not all zeros."""
    before, after = offset % width, -(offset + len(flat)) % width
    is_used = nn.functional.pad(flat != 0, (before, after)).view(-1, width).any(1)
    is_kept = is_used.repeat_interleave(width)[before : before + len(flat)]
    return flat.sparse_mask(is_kept.to_sparse())


def _numbers_of(optimizer: torch.optim.Optimizer) -> dict[str, float]:
    """Some optimizers count their steps in an attribute."""
    return {name: value for name, value in vars(optimizer).items() if type(value) in (int, float)}


def base_rate(optimizer: torch.optim.Optimizer) -> float:
    """The rate that the config's scheduler takes for the optimizer's: the first that is not 0."""
    return next(filter(None, (float(group["lr"]) for group in optimizer.param_groups)), 0.0)


class HostOptimizer:
    """Gives the optimizer this rank's shards in place of the parameters that it was made with.

    State with a value for each weight moves into the engine, which checkpoints it for any layout.
    """

    def __init__(
        self,
        optimizer: torch.optim.Optimizer,
        scheduler: Any,
        names: dict[int, str],
        follows_config: bool,
        bridge: Bridge,
    ) -> None:
        self.optimizer, self.scheduler, self._bridge = optimizer, scheduler, bridge
        groups = optimizer.param_groups
        self._group_of = {names[id(p)]: i for i, g in enumerate(groups) for p in g["params"]}
        self._parameters: dict[str, nn.Parameter] = {}
        self._pieces: dict[str, _Piece] = {}  # A frozen parameter keeps its own.
        self._loaded: dict[str, Any] = {}  # Until each parameter's next update.
        self._stages: dict[str, set[int]] = {}
        self._refusal_of_cuts: str | None = None
        self._first_numbers = _numbers_of(optimizer)
        self.is_sharded = False
        # When the engine gives the rate, the groups keep their proportions.
        key = "lr" if scheduler is None else "initial_lr"
        rates = [float(group.get(key, group["lr"])) for group in groups]
        base = next(filter(None, rates), 0)
        self._scales = [rate / base if base else 1 for rate in rates]
        self._follows_config = follows_config
        self.overrides_scheduler = False
        if any(float(state.get("step", 1)) > 0 for state in optimizer.state.values() if state):
            raise ValueError("the optimizer has state already; resume with load_checkpoint")
        optimizer.state.clear()

    def check_layout(
        self, is_sharded: bool, stages: dict[str, set[int]], trained: Iterable[str]
    ) -> None:
        """Refuses an optimizer that would make another update under ZeRO, or in several stages.

        `stages` has each parameter's. It must come before `adopt`.
        """
        self.is_sharded, self._stages = is_sharded, stages
        check_layout(self.optimizer, is_sharded, self._is_cut(trained))
        if self._is_cut(self._group_of) and not self._is_cut(trained):
            try:
                check_layout(self.optimizer, is_sharded=False, is_cut=True)
            except ValueError as error:
                self._refusal_of_cuts = str(error)

    def _is_cut(self, names: Iterable[str]) -> bool:
        return len({stage for name in names for stage in self._stages.get(name, ())}) > 1

    def check_can_train(self, names: Collection[str]) -> None:
        if lacking := [name for name in names if name not in self._group_of]:
            raise ValueError(
                f"parameter {lacking[0]} cannot be unfrozen, since the optimizer lacks it; make the "
                "optimizer with all that will ever be trained, frozen or not"
            )
        if self._refusal_of_cuts is not None and self._is_cut(names):
            raise ValueError(self._refusal_of_cuts)

    def set_rate(self, rate: float) -> None:
        self.overrides_scheduler = self.scheduler is not None
        self._apply_rate(rate)

    def _apply_rate(self, rate: float) -> None:
        for group, scale in zip(self.optimizer.param_groups, self._scales, strict=True):
            group["lr"] = rate * scale

    def adopt(self, parameters: dict[str, nn.Parameter]) -> None:
        """Lets go of other ranks' parameters."""
        self._parameters = parameters
        self._fill_groups(list(parameters.items()))

    def _fill_groups(self, tensors: list[tuple[str, torch.Tensor]]) -> None:
        for index, group in enumerate(self.optimizer.param_groups):
            own = [(name, tensor) for name, tensor in tensors if self._group_of.get(name) == index]
            group["params"] = [tensor for _, tensor in own]
            if "param_names" in group:
                group["param_names"] = [name for name, _ in own]

    def _piece(self, shard: Shard) -> _Piece:
        if shard.rate_scale != 1:
            raise ValueError("with a torch optimizer, set rates in its groups, not by lr_scale")
        parameter = self._parameters[shard.name]
        # A scalar stays a vector, or its state could not be told from a count of steps.
        is_whole = shard.length == parameter.numel() and parameter.dim() > 0
        if is_whole and parameter.dtype == torch.float32:
            return _Piece(shard.name, 0, parameter)
        flat = torch.from_dlpack(shard.weights)
        weights = flat.view(parameter.shape) if is_whole else flat
        # An optimizer may go by marks on the parameter, such as `no_weight_decay`.
        vars(weights).update(vars(parameter))
        return _Piece(shard.name, shard.offset, weights)

    def update(self, work: Work) -> None:
        shards, optimizer = work.shards, self.optimizer
        if new := {
            each.name: self._piece(each) for each in shards if each.name not in self._pieces
        }:
            known = self._pieces | new
            # In the model's order, whenever each was first trained.
            self._pieces = {name: known[name] for name in self._parameters if name in known}
            self._fill_groups([(name, piece.weights) for name, piece in self._pieces.items()])
            if any(piece.weights.is_cuda for piece in new.values()):
                # The new state is about to move into the engine. Cut from cached blocks, it would
                # keep PyTorch from giving those up to make room.
                torch.cuda.empty_cache()
        pairs = [(shard, self._pieces[shard.name]) for shard in shards]
        for shard, piece in pairs:
            if shard.name in self._loaded:
                self._restore(shard, piece, self._loaded[shard.name])
        self._loaded = {
            n: state for n, state in self._loaded.items() if not self._parameters[n].requires_grad
        }
        if self._follows_config:
            self._apply_rate(work.learning_rate)
        work.report_learning_rate(float(optimizer.param_groups[0]["lr"]))

        try:
            for index, (shard, piece) in enumerate(pairs):
                piece.weights.grad = self._gradient(work, index, shard)
            optimizer.step()
            for shard, piece in pairs:
                self._move_state_in(shard, piece)
        finally:
            for _, piece in pairs:
                piece.weights.grad = None
        if self.scheduler is not None and not self.overrides_scheduler:
            self.scheduler.step()

    def _gradient(self, work: Work, index: int, shard: Shard) -> torch.Tensor | None:
        if not shard.has_gradient:
            return None
        flat = self._bridge.borrow(abi.work_shard_gradient, work._pointer, index)
        gradient = flat.view(self._pieces[shard.name].weights.shape)
        if not wants_rows(self.optimizer):
            return gradient
        if gradient.dim() > 1:
            return gradient.to_sparse(1)
        return _used_rows(flat, shard.offset, math.prod(self._parameters[shard.name].shape[1:]))

    def _engine_state(self, shard: Shard, piece: _Piece, name: str) -> torch.Tensor:
        if name not in piece.kept_by_engine:
            lent = torch.from_dlpack(shard.state(name))
            piece.kept_by_engine[name] = lent.view(piece.weights.shape)
        return piece.kept_by_engine[name]

    def _move_state_in(self, shard: Shard, piece: _Piece) -> None:
        state = self.optimizer.state.get(piece.weights, {})
        places = {kept.data_ptr() for kept in piece.kept_by_engine.values()}
        # A step may hand one name's tensor on to another, and give the first a new one.
        new = {
            name: value.clone() if value.data_ptr() in places else value
            for name, value in state.items()
            if value is not piece.kept_by_engine.get(name) and _is_elementwise(value, piece.weights)
        }
        for name, value in new.items():
            state[name] = self._engine_state(shard, piece, name).copy_(value)

    def own_state(self) -> dict[str, Any]:
        """What a checkpoint needs of this rank, beside the engine's vectors."""
        optimizer = self.optimizer
        pieces = [
            self._place(name, piece.offset, piece.weights.numel()) | self._describe(piece)
            for name, piece in self._pieces.items()
            if name not in self._loaded
        ]
        pieces += [
            self._place(name, 0, self._parameters[name].numel()) | state
            for name, state in self._loaded.items()
        ]
        groups = [
            {key: value for key, value in group.items() if key not in ("params", "param_names")}
            for group in optimizer.param_groups
        ]
        return {
            "pieces": pieces,
            "groups": groups,
            "shared": {key: value for key, value in optimizer.state.items() if type(key) is str},
            "numbers": dict(_numbers_of(optimizer).items() - self._first_numbers.items()),
        }

    def _place(self, name: str, offset: int, length: int) -> dict[str, Any]:
        shape, group = list(self._parameters[name].shape), self._group_of.get(name)
        return {"name": name, "shape": shape, "group": group, "offset": offset, "length": length}

    def _describe(self, piece: _Piece) -> dict[str, Any]:
        state, kept = self.optimizer.state.get(piece.weights, {}), piece.kept_by_engine
        vectors = [name for name in state if name in kept and state[name] is kept[name]]
        others = {name: value for name, value in state.items() if name not in vectors}
        copies = tree_map_only(torch.Tensor, lambda t: t.detach().to("cpu", copy=True), others)
        return {"vectors": vectors, "others": copies}

    def load_state(self, saved: dict[str, Any]) -> None:
        """The engine lends its vectors only in an update, so the next one restores the weights'."""
        optimizer, states = self.optimizer, saved["parameters"]
        self._loaded = {name: states[name] for name in self._parameters if name in states}
        optimizer.state.clear()
        optimizer.state.update(saved["shared"])
        vars(optimizer).update(self._first_numbers | saved["numbers"])
        for group, settings in zip(optimizer.param_groups, saved["groups"], strict=True):
            group.update(settings)

    def _restore(self, shard: Shard, piece: _Piece, saved: dict[str, Any]) -> None:
        group = self.optimizer.param_groups[self._group_of[shard.name]]
        counts_on_device = group.get("fused") or group.get("capturable")
        whole = self._parameters[shard.name]

        def own_part(value: torch.Tensor) -> torch.Tensor:
            if value.shape == whole.shape and shard.length < whole.numel():
                value = value.flatten()[shard.offset :][: shard.length]
            is_count = value.dim() == 0 and not counts_on_device
            return value.to("cpu" if is_count else piece.weights.device, copy=True)

        state = {name: self._engine_state(shard, piece, name) for name in saved["vectors"]}
        others = tree_map_only(torch.Tensor, own_part, saved["others"])
        self.optimizer.state[piece.weights] = state | others

    def release(self) -> None:
        """Lets go of the engine's memory."""
        self.optimizer.state.clear()
        self._pieces = {}
        self.adopt(self._parameters)
