"""A layer's state other than its parameters: buffers, and whatever else its state_dict has."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from ._tensors import are_equal, is_dense


def have_same_form(first: torch.Tensor | None, second: torch.Tensor | None) -> bool:
    """Whether one's bytes fit the other."""
    if first is None or second is None or not (is_dense(first) and is_dense(second)):
        return False
    return first.shape == second.shape and first.dtype == second.dtype


@dataclass(frozen=True)
class Slot:
    """Where a buffer is, since a layer may replace it rather than write to it."""

    holder: nn.Module
    name: str

    @property
    def buffer(self) -> torch.Tensor | None:
        return self.holder._buffers.get(self.name)

    @property
    def is_persistent(self) -> bool:
        return self.name not in self.holder._non_persistent_buffers_set

    def put(self, value: torch.Tensor | None, device: torch.device) -> None:
        """Writes in place where it can, so that layers go on sharing what they share."""
        buffer = self.buffer
        if buffer is not None and value is not None and have_same_form(buffer, value):
            if 0 not in buffer.stride() and not buffer.is_inference():
                buffer.data.copy_(value)
                return
            if are_equal(buffer, value.to(buffer.device)):
                return
        copy = None if value is None else value.detach().to(device, copy=True)
        self.holder._buffers[self.name] = copy


def buffer_slots(module: nn.Module) -> dict[str, Slot]:
    """One that layers share has a name in each, so that the names do not depend on the cuts."""
    return {
        f"{path}.{name}".removeprefix("."): Slot(holder, name)
        for path, holder in module.named_modules(remove_duplicate=False)
        for name in holder._buffers
    }


def persistent_buffers(module: nn.Module) -> dict[str, torch.Tensor | None]:
    slots = buffer_slots(module)
    return {name: slot.buffer for name, slot in slots.items() if slot.is_persistent}


def extra_state(module: nn.Module) -> dict[str, Any]:
    """What get_extra_state and the hooks of state_dict add."""
    known = {
        **dict(module.named_parameters(remove_duplicate=False)),
        **dict(module.named_buffers(remove_duplicate=False)),
    }
    renamed = set(map(id, known.values()))
    return {
        name: value
        for name, value in module.state_dict(keep_vars=True).items()
        if name not in known and id(value) not in renamed
    }


def on_cpu(buffers: Mapping[str, torch.Tensor | None]) -> dict[str, torch.Tensor | None]:
    return {
        name: None if buffer is None else buffer.detach().to("cpu", copy=True)
        for name, buffer in buffers.items()
    }


def restore_buffers(
    module: nn.Module, buffers: Mapping[str, torch.Tensor | None], device: torch.device
) -> None:
    """Passes over those of other ranks' layers."""
    holders = dict(module.named_modules(remove_duplicate=False))
    for name, value in buffers.items():
        path, _, attribute = name.rpartition(".")
        if path in holders:
            Slot(holders[path], attribute).put(value, device)


def restore_extra_state(module: nn.Module, state: Mapping[str, Any]) -> None:
    if state:
        whole = module.state_dict(keep_vars=True)
        for name in [name for name, value in whole.items() if isinstance(value, nn.Parameter)]:
            del whole[name]  # Under ZeRO 3 it has no values.
        whole.update(state)
        module.load_state_dict(whole, strict=False)
