"""A torch optimizer's state for one shard, whose tensors live in the engine and its checkpoints."""

from collections import defaultdict
from contextlib import ExitStack
from typing import Any, NamedTuple

import torch
from torch.optim import Optimizer
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map_only, tree_unflatten

from ..tensor import Tensor
from ..work import Shard
from ._pages import Page, has_values
from ._tensors import DTYPES, is_dense

# The engine keeps a type that it lacks, such as fp8, as integers.
_INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}

# An index among an optimizer's keepers, and a key of the state that this one has for a parameter.
_Key = tuple[int, Any]
State = dict[_Key, Any]
# With an index among the leaves of the key's value, which may be a list or the like.
_Place = tuple[_Key, int]


class _Slot(NamedTuple):
    """A tensor of the engine's. One without a shape has a value for each weight."""

    name: str
    dtype: torch.dtype
    shape: tuple[int, ...] | None

    def lent_by(self, shard: Shard) -> Tensor:
        stored = DTYPES[self.dtype if self.dtype in DTYPES else _INTEGERS[self.dtype.itemsize]]
        if self.shape is None:
            return shard.state(self.name, stored)
        return shard.parameter_state(self.name, self.shape, stored)


def parts_of(optimizer: Optimizer) -> list[Optimizer]:
    """Itself, and any that it wraps, as Lookahead does."""
    found = [optimizer]
    for each in found:
        for value in tree_leaves(vars(each)):
            if isinstance(value, Optimizer) and value not in found:
                found.append(value)
    return found


def keepers_of(optimizer: Optimizer) -> list[Optimizer]:
    """Its parts that have a state of their own. A wrapper may only show another's."""
    by_state: dict[int, Optimizer] = {}
    for each in parts_of(optimizer):
        if "state" in vars(each):
            by_state.setdefault(id(each.state), each)
    return list(by_state.values()) or [optimizer]


def state_of(keepers: list[Optimizer], weights: torch.Tensor) -> State:
    return {
        (index, key): value
        for index, keeper in enumerate(keepers)
        for key, value in keeper.state.get(weights, {}).items()
    }


def _is_storable(value: object) -> bool:
    return isinstance(value, torch.Tensor) and is_dense(value) and value.itemsize in _INTEGERS


def _is_array(value: object) -> bool:
    return isinstance(value, torch.Tensor) and value.numel() > 1


def _is_elementwise(value: Any, weights: torch.Tensor) -> bool:
    return _is_storable(value) and value.shape == weights.shape


def can_be_shared_out(state: Any, weights: torch.Tensor) -> bool:
    """Whether a flat shard's state has only single numbers, and values for each weight."""
    return all(_is_elementwise(leaf, weights) for leaf in filter(_is_array, tree_leaves(state)))


def describe_vectors(names: list[str], others: dict[str, Any]) -> dict[str, Any]:
    """As `Piece.describe` would a state with these fp32 values for each weight."""
    slots = {((0, name), 0): (name, torch.float32, None) for name in names}
    values = dict.fromkeys(names) | others
    return {"slots": slots, "others": {(0, key): value for key, value in values.items()}}


class Piece:
    """A shard, as the optimizer sees it. A whole parameter keeps its shape."""

    def __init__(self, shard: Shard, parameter: torch.Tensor, keepers: list[Optimizer]) -> None:
        self._keepers = keepers
        self.is_whole = shard.length == parameter.numel()
        self._slots: dict[_Place, _Slot] = {}
        self._kept: dict[_Place, torch.Tensor] = {}
        # A scalar stays a vector, or its state could not be told from a count of steps.
        keeps_shape = self.is_whole and parameter.dim() > 0
        self.weights = self._weights_of(shard, parameter, keeps_shape)
        # An optimizer may go by marks on the parameter, such as `no_weight_decay`.
        vars(self.weights).update(vars(parameter))

    def _weights_of(self, shard: Shard, parameter: torch.Tensor, keeps_shape: bool) -> torch.Tensor:
        if keeps_shape and parameter.dtype == torch.float32 and has_values(parameter):
            return parameter
        flat = torch.from_dlpack(shard.weights)
        return flat.view(parameter.shape) if keeps_shape else flat

    def pages(self) -> list[Page]:
        return []

    def borrow(self, shard: Shard, loans: ExitStack) -> None:
        """Begins a part of an update, which ends as `loans` closes."""

    @property
    def state(self) -> State:
        return state_of(self._keepers, self.weights)

    def _write(self, state: State) -> None:
        for (keeper, key), value in state.items():
            self._keepers[keeper].state.setdefault(self.weights, {})[key] = value

    def move_state_in(self, shard: Shard) -> None:
        """Puts the engine's tensors in place of those that a step has made."""
        new: dict[_Place, tuple[_Slot, torch.Tensor]] = {}
        state = self.state
        for key, value in state.items():
            if value is self._kept.get((key, 0)):
                continue
            leaves = [value] if isinstance(value, torch.Tensor) else tree_leaves(value)
            for index, leaf in enumerate(leaves):
                place = key, index
                if leaf is not self._kept.get(place) and (slot := self._slot_for(place, leaf)):
                    # A step may hand one place's tensor on to another, and fill the first anew.
                    new[place] = slot, leaf.clone() if self._is_engines(leaf) else leaf
        for place, (slot, leaf) in new.items():
            self._lend(shard, place, slot).copy_(leaf.detach())
        self._write(_with_leaves(state, {place: self._kept[place] for place in new}))

    def _slot_for(self, place: _Place, leaf: Any) -> _Slot | None:
        (keeper, key), index = place
        if _is_elementwise(leaf, self.weights):
            shape = None
        elif self.is_whole and _is_array(leaf) and _is_storable(leaf):
            shape = tuple(leaf.shape)
        else:
            return None
        name = str(key).replace("/", "|")
        if (keeper, index, leaf.dtype, shape) != (0, 0, torch.float32, None):
            name += f" {keeper}.{index} {leaf.dtype} {shape or 'elementwise'}"
        slot = _Slot(name, leaf.dtype, shape)
        if shape is None:
            return slot
        # The engine frees no state, so a tensor that keeps changing its shape stays outside.
        is_steady = self._slots.get(place, slot) == slot
        return slot if is_steady and leaf.device == self.weights.device else None

    def _is_engines(self, tensor: torch.Tensor) -> bool:
        address = tensor.untyped_storage().data_ptr()
        return any(kept.untyped_storage().data_ptr() == address for kept in self._kept.values())

    def _lend(self, shard: Shard, place: _Place, slot: _Slot) -> torch.Tensor:
        if self._slots.get(place) != slot:
            self._slots[place], self._kept[place] = slot, self._tensor_for(shard, slot)
        return self._kept[place]

    def _shape_of(self, slot: _Slot) -> tuple[int, ...]:
        return self.weights.shape if slot.shape is None else slot.shape

    def _tensor_for(self, shard: Shard, slot: _Slot) -> torch.Tensor:
        return torch.from_dlpack(slot.lent_by(shard)).view(self._shape_of(slot)).view(slot.dtype)

    def describe(self) -> dict[str, Any]:
        """What a checkpoint needs beside the engine's tensors: their places, and all else."""
        state = self.state
        slots = {
            (key, index): tuple(self._slots[key, index])
            for key, value in state.items()
            for index, leaf in enumerate(tree_leaves(value))
            if (key, index) in self._kept and leaf is self._kept[key, index]
        }
        others = state | _with_leaves(state, dict.fromkeys(slots))
        copies = tree_map_only(torch.Tensor, lambda t: t.detach().to("cpu", copy=True), others)
        return {"slots": slots, "others": copies}

    def restore(self, shard: Shard, saved: dict[str, Any], counts_on_cpu: bool) -> None:
        """Takes what `describe` gave, on this layout or another."""

        def placed(value: torch.Tensor) -> torch.Tensor:
            is_count = value.dim() == 0 and counts_on_cpu
            return value.to("cpu" if is_count else self.weights.device, copy=True)

        state: State = tree_map_only(torch.Tensor, placed, saved["others"])
        lent = {at: self._lend(shard, at, _Slot(*slot)) for at, slot in saved["slots"].items()}
        self._write(state | _with_leaves(state, lent))

    def undivided(self) -> set[str]:
        """The keys whose values fit only this shard of the parameter."""
        values = {} if self.is_whole else self.state
        return {str(key[1]) for key in values if not can_be_shared_out(values[key], self.weights)}


class PagedPiece(Piece):
    """One whose weights and state have values only in its own part of an update."""

    def __init__(self, shard: Shard, parameter: torch.Tensor, keepers: list[Optimizer]) -> None:
        self._absence = (
            f"the optimizer's tensors for {shard.name} are offloaded, and have values only while it "
            "updates that parameter; save them by engine.save_checkpoint"
        )
        self._pages: dict[_Slot, Page] = {}
        self._loans = ExitStack()
        super().__init__(shard, parameter, keepers)

    def _weights_of(self, shard: Shard, parameter: torch.Tensor, keeps_shape: bool) -> torch.Tensor:
        shape = parameter.shape if keeps_shape else [shard.length]
        self._weights_page = Page(shape, torch.float32, parameter.device, self._absence)
        # As the parameter does, which an optimizer may check.
        return self._weights_page.tensor.requires_grad_(
            keeps_shape and parameter.dtype == torch.float32
        )

    def pages(self) -> list[Page]:
        return [self._weights_page, *self._pages.values()]

    def borrow(self, shard: Shard, loans: ExitStack) -> None:
        self._loans = loans
        self._fill(self._weights_page, shard.weights)
        for slot, page in self._pages.items():
            self._fill(page, slot.lent_by(shard))

    def _fill(self, page: Page, lent: Tensor) -> None:
        self._loans.callback(page.empty)
        page.fill(lent.address)

    def _tensor_for(self, shard: Shard, slot: _Slot) -> torch.Tensor:
        if slot not in self._pages:
            page = Page(self._shape_of(slot), slot.dtype, self.weights.device, self._absence)
            self._fill(page, slot.lent_by(shard))
            self._pages[slot] = page
        return self._pages[slot].tensor


def _with_leaves(state: State, replacements: dict[_Place, Any]) -> State:
    """Gives only the values that change."""
    changed = {}
    by_key: dict[_Key, dict[int, Any]] = defaultdict(dict)
    for (key, index), leaf in replacements.items():
        by_key[key][index] = leaf
    for key, new in by_key.items():
        leaves, structure = tree_flatten(state[key])
        leaves = [new.get(index, leaf) for index, leaf in enumerate(leaves)]
        changed[key] = tree_unflatten(leaves, structure)
    return changed
