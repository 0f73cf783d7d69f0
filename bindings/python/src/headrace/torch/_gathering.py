"""The whole model's state, from the stages and back. All ranks call these, between runs."""

import contextlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from ._exchange import all_gather, is_plain
from ._failures import failing_together
from ._spill import Spill
from ._stage import Stage
from ._state import (
    buffer_slots,
    extra_state,
    on_cpu,
    persistent_buffers,
    restore_buffers,
    restore_extra_state,
)
from ._tensors import is_dense


def parameters(stage: Stage, root: int, rank: int) -> dict[str, torch.Tensor]:
    gathered = {}
    for name, use in stage.all_parameters.items():
        memory = None
        if rank == root:
            memory, gathered[name] = use.allocate("cpu")
        stage.engine.fetch_parameter(name, memory, root)
    return gathered


def _of_all_stages(stage: Stage, own: dict[str, Any]) -> dict[str, Any]:
    of_layers = {name: value for name, value in own.items() if stage.module._is_of_layer(name)}
    stages = all_gather(stage.engine, of_layers or None, "stage")
    return {name: value for state in stages for name, value in (state or {}).items()}


def _buffers(stage: Stage) -> dict[str, torch.Tensor]:
    buffers = persistent_buffers(stage.module)
    return {name: buffer for name, buffer in buffers.items() if buffer is not None}


def dense_buffers(stage: Stage) -> dict[str, torch.Tensor]:
    dense = {name: buffer for name, buffer in _buffers(stage).items() if is_dense(buffer)}
    return _of_all_stages(stage, on_cpu(dense))


def state_dict(stage: Stage, weights: dict[str, torch.Tensor]) -> dict[str, Any]:
    """`weights` is what `parameters` gave this rank."""
    names = {id(parameter): name for name, parameter in stage.parameters.items()}
    with failing_together(stage.engine):
        own = stage.module.state_dict(keep_vars=True)
        for key, value in own.items() if stage.engine.axis_size("stage") > 1 else ():
            if not (isinstance(value, torch.Tensor) or is_plain(value)):
                raise TypeError(f"{key} cannot be sent: it may have only tensors and plain values")
    first_names = {key: names[id(value)] for key, value in own.items() if id(value) in names}
    tensors = {k: v for k, v in own.items() if isinstance(v, torch.Tensor) and k not in first_names}
    rest = {key: value for key, value in own.items() if key not in first_names} | on_cpu(tensors)
    state = {key: weights.get(name) for key, name in _of_all_stages(stage, first_names).items()}
    return state | _of_all_stages(stage, rest)


def load(stage: Stage, state: Mapping[str, Any]) -> None:
    with failing_together(stage.engine):
        for name, use in stage.all_parameters.items():
            if name not in state or state[name].shape != use.shape:
                raise ValueError(
                    f"there is no parameter {name} of shape {list(use.shape)} to load; every rank "
                    "must be given them all"
                )
        if stage.paging is not None:
            stage.paging.check()
    stage.engine.reload_parameters()
    if stage.paging is not None:
        for name in stage.all_parameters:
            with failing_together(stage.engine):
                values = stage.paging.as_given(name, state[name])
            if name in stage.parameters:
                stage.engine.set_parameter(name, values)
    with failing_together(stage.engine):
        _copy_in(stage, state)


def _copy_in(stage: Stage, state: Mapping[str, Any]) -> None:
    if stage.paging is None:
        for name, parameter in stage.parameters.items():
            parameter.data.copy_(state[name])

    module, buffers = stage.module, {}
    for name, slot in buffer_slots(module).items():
        if name in state:
            buffers[name] = (
                state[name] if slot.buffer is None else state[name].to(slot.buffer.dtype)
            )
    restore_buffers(module, buffers, stage.device)
    restore_extra_state(
        module, {name: state[name] for name in extra_state(module) if name in state}
    )
    stage.writes.forget()


def frozen_keys(stage: Stage) -> set[str]:
    """Of this rank's state_dict."""
    named = stage.module.named_parameters(remove_duplicate=False)
    return {name for name, parameter in named if not parameter.requires_grad}


def own_state_dict(stage: Stage) -> dict[str, Any]:
    """Only under ZeRO 3 is it collective."""
    if stage.paging is None:
        return stage.module.state_dict()
    with stage.paging.gathering(stage.parameters.values(), None):
        return stage.module.state_dict()


def write_state_dict(stage: Stage, path: Path, rank: int, with_frozen: bool) -> None:
    """Rank 0 writes the whole model's. The file appears whole, or not at all."""
    with contextlib.ExitStack() as stack:
        spill = None
        with failing_together(stage.engine):
            if rank == 0:
                path.parent.mkdir(parents=True, exist_ok=True)
            if rank == 0 and stage.paging is not None:
                spill = stack.enter_context(contextlib.closing(Spill(path.parent)))
        weights = parameters(stage, 0, rank) if stage.paging is None else _spilled(stage, spill)
        state = state_dict(stage, weights)
        left_out = {} if with_frozen else _of_all_stages(stage, dict.fromkeys(frozen_keys(stage)))
        with failing_together(stage.engine):
            if rank == 0:
                unfinished = path.with_name(f"{path.name}.partial")
                save = torch.save if spill is None else spill.save
                save({key: state[key] for key in state if key not in left_out}, unfinished)
                unfinished.replace(path)


def _spilled(stage: Stage, spill: Spill | None) -> dict[str, torch.Tensor]:
    """As `parameters` for rank 0, which alone has `spill`."""
    for name, use in stage.all_parameters.items():
        memory, values = (None, None) if spill is None else use.allocate("cpu")
        stage.engine.fetch_parameter(name, memory, 0)
        with failing_together(stage.engine):
            if spill is not None and values is not None:
                spill.add(name, values)
    with failing_together(stage.engine):
        return {} if spill is None else spill.tensors()
