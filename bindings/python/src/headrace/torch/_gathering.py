"""The whole model's state, from the stages and back. All ranks call these, between runs."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from ._exchange import all_gather, is_plain
from ._failures import failing_together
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
    stage.engine.reload_parameters()
    with failing_together(stage.engine):
        _copy_in(stage, state)


def _copy_in(stage: Stage, state: Mapping[str, Any]) -> None:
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


def write_state_dict(stage: Stage, path: Path, rank: int, with_frozen: bool) -> None:
    """Rank 0 writes the whole model's. The file appears whole, or not at all."""
    state = state_dict(stage, parameters(stage, 0, rank))
    left_out = {} if with_frozen else _of_all_stages(stage, dict.fromkeys(frozen_keys(stage)))
    with failing_together(stage.engine):
        if rank == 0:
            path.parent.mkdir(parents=True, exist_ok=True)
            unfinished = path.with_name(f"{path.name}.partial")
            torch.save({key: state[key] for key in state if key not in left_out}, unfinished)
            unfinished.replace(path)
