"""Finds out whether an optimizer still makes its own update when no rank has all the weights.

Copies of it train small stand-ins for the parameters: one copy on them all, and two that share them
out as ranks would.
"""

import copy
import math
import random
import sys
import threading
import warnings
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer
from torch.utils._python_dispatch import TorchDispatchMode

from ._optimizer_parts import CountingOnce
from ._optimizer_state import can_be_shared_out, keepers_of, state_of

# The steps' numbers. Some optimizers change their ways late, or at every round number.
_STEPS = [*range(1, 25), *range(999, 1003), *range(99_999, 100_003)]
# Large enough to be clipped, and small enough to meet an epsilon.
_GRADIENT_SCALES = {1: 1e-4, 100_002: 1e4}
# Behind a normalization, a gradient is at right angles to its weights. AdamP looks for that.
_PERPENDICULAR_STEP = 5
# Some optimizers leave smaller tensors to a simpler rule.
_LARGEST_STAND_IN = 128 * 128
# A warm-up may have set the rate so low that nothing would move.
_LEAST_RATE = 0.01
_MEMBERS = {"params", "param_names"}

# Ranks may be threads, and a trial borrows settings of the process.
_one_at_a_time = threading.Lock()

# For each rank, a stand-in's share from its index and values: those values, a flat part, or None.
_Share = Callable[[int, torch.Tensor], torch.Tensor | None]
_TOGETHER: list[_Share] = [lambda _, values: values]
_APART: list[_Share] = [
    lambda index, values: None if index % 2 else values,
    lambda index, values: values if index % 2 else None,
]
_IN_PARTS: list[_Share] = [lambda _, values: values]  # A step for each stand-in.
_SHARDED: list[_Share] = [
    lambda _, values: values.view(-1)[: values.numel() // 2] if values.numel() > 1 else None,
    lambda _, values: values.view(-1)[values.numel() // 2 :],
]


def wants_rows(optimizer: Optimizer) -> bool:
    return isinstance(optimizer, torch.optim.SparseAdam)


def needs_whole_tensors(optimizer: Optimizer) -> bool:
    """Whether ZeRO's flat shards would change its update, or leave it state that fits no others."""
    with _one_at_a_time, _leaving_no_trace():
        try:
            trial = _begin_trial(optimizer)
        except Exception:  # noqa: BLE001 (`check_needs_no_others` then reports it.)
            return True
        # Vector instructions may round a shard's last elements otherwise.
        return bool(trial.difference(_SHARDED, tolerance=1e-5)) or not trial.shards_have_flat_state


def check_needs_no_others(optimizer: Optimizer, is_sharded: bool, is_cut: bool) -> None:
    """Raises ValueError unless the update is the same when each rank has some whole tensors."""
    name = type(optimizer).__name__
    without = " and ".join(["one stage"] * is_cut + ["zero_optimization.stage 0"] * is_sharded)
    with _one_at_a_time, _leaving_no_trace():
        try:
            trial = _begin_trial(optimizer)
        except Exception as error:
            raise ValueError(
                f"{name} fails on made-up weights ({error!r}), so it cannot be known whether it "
                f"makes the same update when ZeRO or a cut shares them out; use {without}"
            ) from error
        if outcome := trial.difference(_APART, tolerance=1e-6):
            raise ValueError(
                f"{name} needs all the weights at once, but each rank has only its own: given a "
                f"part of them it {outcome}. Use {without}{' (no ZeRO)' * is_sharded}, or an "
                "optimizer that treats each tensor on its own"
            )


def check_takes_parts(optimizer: Optimizer) -> None:
    """Raises ValueError unless the update is the same with a step for each tensor."""
    with _one_at_a_time, _leaving_no_trace():
        try:
            outcome = _begin_trial(optimizer).difference(_IN_PARTS, tolerance=1e-6)
        except Exception as error:  # noqa: BLE001
            outcome = f"fails on made-up weights ({error!r})"
    if outcome:
        raise ValueError(
            f"an offload gives {type(optimizer).__name__} one parameter at a time, and then it "
            f"{outcome}. Leave out offload_optimizer and offload_param, or use an optimizer that "
            "treats each tensor on its own"
        )


def _begin_trial(optimizer: Optimizer) -> "_Trial":
    """An optimizer may have kernels only for a GPU, or keep tensors of the parameters' shapes.

    Frozen parameters may be trained later, but they may also be of a kind that it cannot take.
    """
    floats = [p for p in _parameters_of(optimizer) if p.is_floating_point() and p.numel() > 0]
    trained = [parameter for parameter in floats if parameter.requires_grad]
    for chosen in (floats, trained):
        for device in ["cpu"] + ["cuda"] * torch.cuda.is_available():
            with suppress(Exception):
                return _Trial(optimizer, chosen, device, shrinks=True)
    return _Trial(optimizer, trained, "cpu", shrinks=False)


class _Trial:
    def __init__(
        self, optimizer: Optimizer, chosen: list[torch.Tensor], device: str, shrinks: bool
    ) -> None:
        self._optimizer = optimizer
        self.shards_have_flat_state = True
        self._parameters = _samples(optimizer, set(map(id, chosen)), takes_largest=shrinks)
        generator = torch.Generator().manual_seed(0)
        self._values = []  # For each stand-in: its weights, and its gradient's drift and noise.
        for index, parameter in enumerate(self._parameters):
            shape = _shrunk(parameter.shape) if shrinks else parameter.shape
            values = torch.randn(3, *shape or [1], generator=generator, dtype=torch.float32)
            self._values.append(values.to(device) * (0.1 + 0.03 * (index % 7)))

        self._expected: list[list[torch.Tensor]] = []
        try:
            for weights in self._run(_TOGETHER):
                self._expected.append(weights)
        except Exception:
            # The steps so far will do: it may be a leap that the optimizer cannot take.
            if not self._expected:
                raise

    def difference(self, shares: list[_Share], tolerance: float) -> str | None:
        """How the optimizer goes astray on these shares, if it does."""
        try:
            distance = self._distance(shares)
        except Exception as error:  # noqa: BLE001
            return f"fails ({error!r})"
        # Random numbers that are not PyTorch's set even the same runs apart.
        spreads = (self._distance(_TOGETHER) for _ in range(3))
        is_same = distance < tolerance or any(distance < 4 * spread for spread in spreads)
        return None if is_same else "makes another update"

    def _distance(self, shares: list[_Share]) -> float:
        """The most that weights stray from those expected, for how far they have come."""
        greatest = 0.0
        for expected, got in zip(self._expected, self._run(shares), strict=False):
            for (first, *_), wanted, weights in zip(self._values, expected, got, strict=True):
                if not torch.equal(weights, wanted):
                    # The last term leaves room for rounding where little has moved.
                    way = (wanted - first).nan_to_num().abs().max() + 0.01 * first.abs().max()
                    stray = (weights.nan_to_num() - wanted.nan_to_num()).abs().max()
                    greatest = max(greatest, float(stray / way))
        return greatest

    def _run(self, shares: list[_Share]) -> Iterator[list[torch.Tensor]]:
        """Gives all the weights after each step."""
        weights = [values[0].clone() for values in self._values]
        ranks = [_Rank(self._optimizer, self._parameters, weights, share) for share in shares]
        for step in _STEPS:
            # Optimizers that find their own rate raise it only while the gradients agree.
            scale, sway = _GRADIENT_SCALES.get(step, 1), math.sin(2 * step)
            gradients = [scale * (drift + sway * noise) for _, drift, noise in self._values]
            if step == _PERPENDICULAR_STEP:
                gradients = list(map(_perpendicular, gradients, weights))
            for rank in ranks:
                rank.step(step, gradients, in_parts=shares is _IN_PARTS)
                if shares is _SHARDED and not rank.has_flat_state():
                    self.shards_have_flat_state = False
            yield [tensor.clone() for tensor in weights]


class _Rank:
    """A copy of the optimizer, with its share of the stand-ins."""

    def __init__(
        self,
        optimizer: Optimizer,
        parameters: list[torch.Tensor],
        weights: list[torch.Tensor],
        share: _Share,
    ) -> None:
        self._share, self._step = share, 0
        self._counts: list[tuple[dict[Any, Any], Any, float]] = []
        self._pieces: dict[int, torch.Tensor] = {}
        stand_ins = {id(p): nn.Parameter(torch.zeros(1)) for p in _parameters_of(optimizer)}
        for index, (parameter, whole) in enumerate(zip(parameters, weights, strict=True)):
            if (part := share(index, whole)) is not None:
                piece = self._pieces[index] = nn.Parameter(part)
                vars(piece).update(vars(parameter))
                # A shard is not the object that the optimizer was made with.
                if part is whole:
                    stand_ins[id(parameter)] = piece
        self._optimizer = _copy(optimizer, stand_ins)

        place = {id(parameter): index for index, parameter in enumerate(parameters)}
        groups = []
        for real, group in zip(optimizer.param_groups, self._optimizer.param_groups, strict=True):
            places = [place.get(id(parameter)) for parameter in real["params"]]
            if "param_names" in group:
                pairs = zip(places, group["param_names"], strict=True)
                group["param_names"] = [name for index, name in pairs if index in self._pieces]
            group["params"] = [self._pieces[i] for i in places if i in self._pieces]
            if group.get("lr") is not None and group["lr"] < _LEAST_RATE:
                group["lr"] = group["lr"] * 0 + _LEAST_RATE  # A tensor stays one.
            if group.get("capturable"):
                group["capturable"] = False
            if any(index is not None for index in places):
                groups.append(group)
        self._optimizer.param_groups[:] = groups
        self._keepers = keepers_of(self._optimizer)

    def step(self, step: int, gradients: list[torch.Tensor], in_parts: bool) -> None:
        if not self._pieces:
            return
        if leap := step - self._step - 1:
            for holder, key, before in self._counts:
                if key in holder and holder[key] == before + 1:
                    holder[key] = holder[key] + leap
        self._step, self._counts = step, list(self._numbers())
        for index, piece in self._pieces.items():
            if (part := self._share(index, gradients[index])) is not None:
                piece.grad = part.to_sparse(1) if wants_rows(self._optimizer) else part
        with _SameDraws(step):
            (self._step_in_parts if in_parts else self._optimizer.step)()

    def _step_in_parts(self) -> None:
        groups, counting = self._optimizer.param_groups, CountingOnce([self._optimizer])
        whole = [{key: group[key] for key in group.keys() & _MEMBERS} for group in groups]
        counting.begin()
        for piece in self._pieces.values():
            for group, members in zip(groups, whole, strict=True):
                places = [place for place, each in enumerate(members["params"]) if each is piece]
                group.update({key: [own[i] for i in places] for key, own in members.items()})
            with counting.part():
                self._optimizer.step()
        counting.end()
        for group, members in zip(groups, whole, strict=True):
            group.update(members)

    def has_flat_state(self) -> bool:
        pieces = self._pieces.values()
        return all(can_be_shared_out(state_of(self._keepers, piece), piece) for piece in pieces)

    def _numbers(self) -> Iterator[tuple[dict[Any, Any], Any, float]]:
        """Those that a step raises by one are the optimizer's counts of steps."""
        own = self._optimizer
        for holder in [vars(own), own.state, *own.param_groups, *own.state.values()]:
            for key, value in holder.items() if isinstance(holder, dict) else ():
                is_scalar = isinstance(value, torch.Tensor) and value.numel() == 1
                if is_scalar or type(value) in (int, float):
                    yield holder, key, float(value)


def _parameters_of(optimizer: Optimizer) -> list[torch.Tensor]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


def _samples(optimizer: Optimizer, chosen: set[int], takes_largest: bool) -> list[torch.Tensor]:
    """Two of each kind of parameter that the optimizer can tell apart, other than by their rates."""
    kinds: dict[str, list[torch.Tensor]] = {}
    for group in optimizer.param_groups:
        unlike = ("params", "param_names", "name", "lr", "initial_lr")
        settings = {key: value for key, value in group.items() if key not in unlike}
        for parameter in group["params"]:
            if id(parameter) in chosen:
                kind = repr(
                    [settings, parameter.dim(), parameter.requires_grad, list(vars(parameter))]
                )
                kinds.setdefault(kind, []).append(parameter)
    samples = []
    for members in kinds.values():
        smallest, *others = sorted(members, key=torch.numel)
        samples += [smallest, *(others[-1:] if takes_largest else others[:1])]
    return samples


def _perpendicular(gradient: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
    if weights[0].numel() == 1:
        return gradient
    rows, directions = gradient.flatten(1), nn.functional.normalize(weights.flatten(1))
    return (rows - directions * (rows * directions).sum(1, keepdim=True)).view_as(gradient)


def _shrunk(shape: torch.Size) -> list[int]:
    sizes = list(shape)
    while math.prod(sizes) > _LARGEST_STAND_IN:
        longest = sizes.index(max(sizes))
        sizes[longest] = 1 << ((sizes[longest] - 1).bit_length() - 1)
    return sizes


def _copy(optimizer: Optimizer, stand_ins: dict[int, Any]) -> Optimizer:
    """Needs no constructor's arguments, and unlike `deepcopy` keeps a subclass's attributes."""
    made = object.__new__(type(optimizer))
    memo = stand_ins | {id(optimizer): made}
    # An optimizer that wraps another has it as an attribute.
    for value in vars(optimizer).values():
        if isinstance(value, Optimizer) and id(value) not in memo:
            memo[id(value)] = object.__new__(type(value))
    for original in [optimizer, *vars(optimizer).values()]:
        if isinstance(original, Optimizer):
            vars(memo[id(original)]).update(_copied_attributes(original, memo))
    return made


def _copied_attributes(optimizer: Optimizer, memo: dict[int, Any]) -> dict[str, Any]:
    """Hooks, and a scheduler's wrapper of `step`, would act on the user's own objects."""
    copied: dict[str, Any] = {}
    for name, value in vars(optimizer).items():
        if name.startswith("_optimizer_") and name.endswith("_hooks"):
            copied[name] = OrderedDict()
        elif name != "step":
            try:
                copied[name] = copy.deepcopy(value, memo)
            except TypeError:
                copied[name] = value  # A lock, say, or an open file.
    return copied


class _SameDraws(TorchDispatchMode):
    """Gives one value for all of a step's random numbers, so that they do not depend on the shapes,
    and no generator moves.
    """

    def __init__(self, step: int) -> None:
        super().__init__()
        self._draw = 0.01 + 0.98 * (step * 0.618 % 1)

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if torch.Tag.nondeterministic_seeded not in func.tags:
            return func(*args, **kwargs)
        if func._schema.is_mutable:
            return kwargs.get("out", args[0]).fill_(self._draw)
        devices = [item.device for item in args if isinstance(item, torch.Tensor)]
        device = kwargs.get("device") or next(iter(devices), None)
        shapes = [item.to("meta") if isinstance(item, torch.Tensor) else item for item in args]
        options = kwargs | {"device": torch.device("meta")} if "device" in kwargs else kwargs
        return torch.full_like(func(*shapes, **options), self._draw, device=device)


@contextmanager
def _leaving_no_trace() -> Iterator[None]:
    """Nothing is compiled for the stand-ins, or said of them, and other generators are put back."""
    numpy = sys.modules.get("numpy.random")
    state, numpys_state = random.getstate(), numpy and numpy.get_state()
    # Or the verdict on an optimizer that draws from them would be left to chance, on each rank.
    random.seed(0)
    if numpy:
        numpy.seed(0)
    try:
        with torch.compiler.set_stance("force_eager"), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        random.setstate(state)
        if numpy:
            numpy.set_state(numpys_state)
