"""The config's scheduler: one of PyTorch's by name, or a view of the engine's."""

import json
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch

from ..config import Config
from ..engine import Engine
from ..errors import ConfigError

_PARAMETERS = "scheduler.params."


def _typed(value: Any) -> Any:
    """The config gives as text what it has no type for."""
    if isinstance(value, list):
        return list(map(_typed, value))
    try:
        return json.loads(value) if isinstance(value, str) else value
    except json.JSONDecodeError:
        return value


def take_torch_scheduler(config: Config) -> Callable[[torch.optim.Optimizer], Any] | None:
    """If the config names one of PyTorch's, removes it and gives a function that makes it."""
    name = config.text("scheduler.type") if "scheduler.type" in config else ""
    kind = getattr(torch.optim.lr_scheduler, name, None)
    if not (isinstance(kind, type) and issubclass(kind, torch.optim.lr_scheduler.LRScheduler)):
        return None
    options = {
        key.removeprefix(_PARAMETERS): _typed(value)
        for key, value in json.loads(config.to_json()).items()
        if key.startswith(_PARAMETERS)
    }
    for key in ("scheduler.type", *(_PARAMETERS + option for option in options)):
        config[key] = None

    def make(optimizer: torch.optim.Optimizer) -> Any:
        try:
            return kind(optimizer, **options)
        except (TypeError, ValueError) as error:
            raise ConfigError(f"scheduler.params do not suit PyTorch's {name}: {error}") from error

    return make


def torch_optimizer_of(config: Config) -> Callable[[Any], torch.optim.Optimizer]:
    """The config's optimizer as one of PyTorch's, which is all that their schedulers can steer."""
    given = json.loads(config.to_json())
    if "optimizer.type" not in config or config.text("optimizer.type") == "host":
        raise ConfigError("a scheduler of PyTorch's needs an optimizer, in the config or the call")
    if any(key.startswith("headrace.parameter_groups.") for key in given):
        raise ConfigError("with a scheduler of PyTorch's, give the groups as model_parameters")
    kind = config.text("optimizer.type")
    options: dict[str, Any] = {
        name: config.real(f"optimizer.params.{name}") for name in ("lr", "weight_decay")
    }
    if kind == "SGD":
        options["momentum"] = config.real("optimizer.params.momentum")
        options["nesterov"] = bool(config.integer("optimizer.params.nesterov"))
        return partial(torch.optim.SGD, **options)
    options["betas"] = tuple(json.loads(config.text("optimizer.params.betas")))
    options["eps"] = config.real("optimizer.params.eps")
    is_decoupled = kind == "AdamW" or config.integer("optimizer.params.adam_w_mode")
    return partial(torch.optim.AdamW if is_decoupled else torch.optim.Adam, **options)


def fit_cycle_to_groups(config: Config, groups: list[dict[str, Any]]) -> None:
    """DeepSpeed's OneCycle leaves alone the momentum of an optimizer that has no betas."""
    is_cycle = "scheduler.type" in config and config.text("scheduler.type") == "OneCycle"
    if is_cycle and not any("betas" in group for group in groups):
        config["scheduler.params.cycle_momentum"] = False


def scales_of(config: Config, groups: list[dict[str, Any]]) -> list[float]:
    """Each group's share of the rate of the engine's optimizer."""
    rate = config.real("optimizer.params.lr")
    return [group["lr"] / rate if "lr" in group else 1 for group in groups]


class EngineScheduler:
    """Tells of the config's scheduler, which the engine steps, saves and loads."""

    def __init__(self, engine: Engine, scales: Sequence[float]) -> None:
        self._engine, self._scales = engine, scales

    def get_lr(self) -> list[float]:
        """Each group's rate in the next update."""
        return [self._engine.learning_rate * scale for scale in self._scales]

    get_last_lr = get_lr

    @property
    def last_batch_iteration(self) -> int:
        return self._engine.counter("steps") - self._engine.counter("skipped_steps") - 1

    def state_dict(self) -> dict[str, int]:
        return {"last_batch_iteration": self.last_batch_iteration}

    def step(self, *_: Any) -> None:
        raise RuntimeError("train_batch steps the config's scheduler; leave this call out")
