"""Applies the engine's updates with one of PyTorch's optimizers."""

import math
import warnings
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn

from .._abi import abi
from ..work import Shard, Work
from ._optimizer_trial import check_layout, wants_rows
from ._tensors import Bridge


@dataclass
class _Piece:
    """A shard, as the optimizer sees it. A whole parameter keeps its shape."""

    name: str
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
        self._pieces: list[_Piece] = []
        self._loaded: dict[str, Any] | None = None
        # Under the config's scheduler, the groups keep their proportions.
        base = base_rate(optimizer)
        scales = [float(group["lr"]) / base if base else 1 for group in groups]
        self._scales = scales if follows_config else None
        if any(float(state.get("step", 1)) > 0 for state in optimizer.state.values() if state):
            raise ValueError("the optimizer has state already; resume with load_checkpoint")
        optimizer.state.clear()

    def check_layout(self, is_sharded: bool, is_cut: bool) -> None:
        """Refuses an optimizer that would make another update under ZeRO, or in several stages.

        It must come before `adopt`.
        """
        check_layout(self.optimizer, is_sharded, is_cut)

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
            return _Piece(shard.name, parameter)
        flat = torch.from_dlpack(shard.weights)
        weights = flat.view(parameter.shape) if is_whole else flat
        # An optimizer may go by marks on the parameter, such as `no_weight_decay`.
        vars(weights).update(vars(parameter))
        return _Piece(shard.name, weights)

    def update(self, work: Work) -> None:
        shards, optimizer = work.shards, self.optimizer
        if not self._pieces:
            self._pieces = [self._piece(shard) for shard in shards]
            self._fill_groups([(piece.name, piece.weights) for piece in self._pieces])
            if any(piece.weights.is_cuda for piece in self._pieces):
                # The new state is about to move into the engine. Cut from cached blocks, it would
                # keep PyTorch from giving those up to make room.
                torch.cuda.empty_cache()
        pairs = list(zip(shards, self._pieces, strict=True))
        if self._loaded is not None:
            for shard, piece in pairs:
                self._restore(shard, piece, self._loaded[shard.name])
            self._loaded = None
        if self._scales is not None:
            for group, scale in zip(optimizer.param_groups, self._scales, strict=True):
                group["lr"] = work.learning_rate * scale
        work.report_learning_rate(float(optimizer.param_groups[0]["lr"]))

        try:
            for index, (shard, piece) in enumerate(pairs):
                piece.weights.grad = self._gradient(work, index, shard)
            optimizer.step()
            for shard, piece in pairs:
                self._move_state_in(shard, piece)
        finally:
            for piece in self._pieces:
                piece.weights.grad = None
        if self.scheduler is not None:
            self.scheduler.step()

    def _gradient(self, work: Work, index: int, shard: Shard) -> torch.Tensor | None:
        if not shard.has_gradient:
            return None
        flat = self._bridge.borrow(abi.work_shard_gradient, work._pointer, index)
        gradient = flat.view(self._pieces[index].weights.shape)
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

    def describe_state(self) -> dict[str, Any]:
        """For each of this rank's parameters, what a checkpoint needs beside the engine's vectors."""
        if self._loaded is not None:
            return self._loaded
        own = {piece.name: self._describe(piece) for piece in self._pieces}
        if lost := sorted({name for description in own.values() for name in description["lost"]}):
            warnings.warn(
                f"a checkpoint cannot hold the optimizer's {', '.join(lost)}, "
                "so this one can be loaded only with load_module_only",
                stacklevel=4,
            )
        # Under ZeRO another replica may have all of a parameter. Its state is like its group's.
        stateless = self._describe(_Piece("", torch.empty(0)))
        of_group = {self._group_of.get(name): description for name, description in own.items()}
        usual = next(iter(own.values()), stateless)
        return {
            name: own.get(name) or of_group.get(self._group_of.get(name), usual)
            for name in self._parameters
        }

    def _describe(self, piece: _Piece) -> dict[str, Any]:
        vectors, scalars, lost = [], {}, []
        for name, value in self.optimizer.state.get(piece.weights, {}).items():
            is_tensor = isinstance(value, torch.Tensor)
            if name in piece.kept_by_engine:
                vectors.append(name)
            elif isinstance(value, int | float) or (is_tensor and value.dim() == 0):
                scalars[name] = [value.item() if is_tensor else value, is_tensor]
            elif value is not None:
                lost.append(name)
        kind = type(self.optimizer).__name__
        return {"kind": kind, "vectors": vectors, "scalars": scalars, "lost": lost}

    def load_state(self, descriptions: dict[str, Any], groups: list[dict[str, Any]]) -> None:
        """The engine lends its vectors only in an update, so the next one restores the state."""
        if problem := self._misfit(descriptions, len(groups)):
            raise ValueError(
                f"the checkpoint {problem}. Its weights and counts have been loaded; to take the "
                "weights alone, make a new engine and pass load_module_only=True"
            )
        self._loaded = descriptions
        for group, saved in zip(self.optimizer.param_groups, groups, strict=True):
            group.update(saved)

    def _misfit(self, descriptions: dict[str, Any], groups: int) -> str | None:
        for description in descriptions.values():
            saver = description.get("kind", "the config's optimizer")
            if saver != type(self.optimizer).__name__:
                return f"has the state of {saver}"
            if lost := description["lost"]:
                return f"lacks the optimizer's {lost}"
        own_groups = len(self.optimizer.param_groups)
        return None if groups == own_groups else f"has {groups} parameter groups, not {own_groups}"

    def _restore(self, shard: Shard, piece: _Piece, description: dict[str, Any]) -> None:
        group = self.optimizer.param_groups[self._group_of[shard.name]]
        device = piece.weights.device if group.get("fused") or group.get("capturable") else "cpu"
        state = {name: self._engine_state(shard, piece, name) for name in description["vectors"]}
        for name, (value, is_tensor) in description["scalars"].items():
            state[name] = torch.tensor(value, device=device) if is_tensor else value
        self.optimizer.state[piece.weights] = state

    def release(self) -> None:
        """Lets go of the engine's memory."""
        self.optimizer.state.clear()
        self._pieces = []
        self.adopt(self._parameters)
