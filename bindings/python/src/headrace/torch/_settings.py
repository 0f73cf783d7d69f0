"""Fits a DeepSpeed config to the model and the optimizer that come with it."""

import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch

from .._abi import StrPath
from ..config import Config
from ..errors import ConfigError
from ._layout import INTERVAL
from ._optimizer import base_rate, groups_of
from .accelerator import has_cuda
from .module import PipelineModule

_NARROW_TYPES = {
    "bfloat16": torch.bfloat16,
    "bf16": torch.bfloat16,
    "float16": torch.float16,
    "fp16": torch.float16,
    "half": torch.float16,
}
_BUFFER_TYPES = _NARROW_TYPES | dict.fromkeys(["float32", "fp32", "float"], torch.float32)


@dataclass(frozen=True)
class HostSettings:
    """The keys that the engine leaves to its host."""

    weights: torch.dtype | None
    buffers: torch.dtype | None
    casts_inputs: bool
    autocast: torch.dtype | None
    scales_loss: bool
    sparse_gradients: bool
    drop_last: bool
    offloads_activations: bool
    wandb: dict[str, str] | None  # Options for wandb.init.


def read_config(source: StrPath | Mapping[str, Any]) -> Config:
    """A dictionary gets DeepSpeed's defaults, as a file does."""
    if isinstance(source, Mapping):
        return Config.parse(json.dumps(dict(source), default=os.fspath))
    return Config.load(source)


def _is_on(config: Config, key: str) -> bool:
    return key in config and config.text(key).lower() == "true"


def _autocast_type(config: Config) -> torch.dtype | None:
    if not _is_on(config, "torch_autocast.enabled"):
        return None
    key = "torch_autocast.dtype"
    name = config.text(key).removeprefix("torch.") if key in config else "bfloat16"
    if name not in _NARROW_TYPES:
        raise ConfigError(f"{key} is {name!r}, not bfloat16 or float16")
    return _NARROW_TYPES[name]


def _buffer_type(config: Config) -> torch.dtype | None:
    key = "data_types.buffer_dtype"
    if key not in config:
        return None
    name = config.text(key).lower().removeprefix("torch.")
    if name not in _BUFFER_TYPES:
        raise ConfigError(f"{key} is {name!r}, not bf16, fp16 or fp32")
    return _BUFFER_TYPES[name]


def take_host_settings(config: Config) -> HostSettings:
    """Also removes them, or the engine would refuse them or say that they are ignored."""
    weights = torch.bfloat16 if _is_on(config, "bf16.enabled") else None
    if _is_on(config, "fp16.enabled"):
        weights = torch.float16
    wandb = {"project": "deepspeed"}
    for option, name in (("project", "project"), ("group", "group"), ("entity", "team")):
        if (key := f"wandb.{name}") in config:
            wandb[option] = config.text(key)
            config[key] = None
    autocast = _autocast_type(config)
    settings = HostSettings(
        weights=weights,
        buffers=_buffer_type(config),
        casts_inputs=weights is not None and _is_on(config, "fp16.auto_cast"),
        autocast=autocast,
        scales_loss=torch.float16 in (weights, autocast),
        sparse_gradients=_is_on(config, "sparse_gradients"),
        drop_last=_is_on(config, "dataloader_drop_last"),
        offloads_activations=_is_on(config, "activation_checkpointing.cpu_checkpointing"),
        wandb=wandb if _is_on(config, "wandb.enabled") else None,
    )
    for key in ("enabled", "dtype", "lower_precision_safe_modules"):
        config[f"torch_autocast.{key}"] = None
    config["fp16.auto_cast"] = None
    config["data_types.buffer_dtype"] = config["dataloader_drop_last"] = None
    if settings.autocast == torch.float16 and weights is None:
        config["fp16.enabled"] = True  # For its loss scale alone.
    return settings


def fit_to_model(config: Config, module: PipelineModule) -> None:
    if module.num_stages is not None:
        config["pipeline.stages"] = module.num_stages
    if module._replicas is not None:
        config["headrace.replicas"] = module._replicas
    if module._schedule is not None:
        config["headrace.schedule"] = module._schedule
    if interval := config.integer(INTERVAL):
        module.activation_checkpoint_interval = interval
    # If it is not set, the planner may recompute layers.
    if module.activation_checkpoint_interval:
        config[INTERVAL] = (
            0 if module._recomputes_itself() else module.activation_checkpoint_interval
        )
    if module.partition_method == "uniform":
        config.set_default("headrace.partition_by", "uniform")
    # A layer that injects a gradient counts on DeepSpeed's factor.
    config["headrace.mean_loss_factor"] = True
    config.set_default("headrace.threads", torch.get_num_threads())
    if "headrace.device" not in config and has_cuda():
        config["headrace.device"] = "cuda"


def fit_to_optimizer(config: Config, optimizer: Any, scheduled: bool) -> None:
    """The caller's optimizer and scheduler replace the config's."""
    first = groups_of(optimizer)[0]
    config["optimizer"] = None
    config["optimizer"] = {"type": "host", "params": {"lr": base_rate(optimizer)}}
    if "betas" in first:
        config["optimizer.params.betas"] = [float(beta) for beta in first["betas"][:2]]
    if scheduled:
        config["scheduler"] = None


def fit_to_groups(config: Config, groups: list[dict[str, Any]], names: dict[int, str]) -> None:
    """Gives the engine's optimizer PyTorch's parameter groups."""
    for index, group in enumerate(groups):
        if unknown := group.keys() - {"params", "name", "lr", "weight_decay"}:
            raise ConfigError(f"only a torch optimizer takes groups with {sorted(unknown)}")
        options = {"weight_decay": group["weight_decay"]} if "weight_decay" in group else {}
        if "lr" in group:
            options["lr_scale"] = group["lr"] / config.real("optimizer.params.lr")
        if options and group["params"]:
            exact = [re.sub(r"[*?[\\]", r"\\\g<0>", names[id(p)]) for p in group["params"]]
            config[f"headrace.parameter_groups.group{index}"] = {"match": exact, **options}
