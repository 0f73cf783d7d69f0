"""The config's "Muon": Muon for the hidden matrices and Adam for the rest, as DeepSpeed has it."""

import json
import math
from typing import Any

import torch

from ..config import Config
from ..errors import ConfigError
from .module import PipelineModule, TiedLayerSpec

_NOT_HIDDEN = ("embed", "lm_head")
_ITERATIONS = 5
_COEFFICIENTS = 3.4445, -4.7750, 2.0315


def _orthogonalized(matrices: torch.Tensor) -> torch.Tensor:
    """Brings the singular values near 1, by Newton and Schulz's iteration."""
    is_tall = matrices.size(-2) > matrices.size(-1)
    x = matrices.mT if is_tall else matrices
    x = x / (x.norm(dim=(-2, -1), keepdim=True) + 1e-7)
    # Sixteen bits are enough, but on most CPUs they are slower.
    x = x.bfloat16() if x.is_cuda else x
    linear, cubic, quintic = _COEFFICIENTS
    for _ in range(_ITERATIONS):
        gram = x @ x.mT
        x = linear * x + (cubic * gram + quintic * gram @ gram) @ x
    return (x.mT if is_tall else x).to(matrices.dtype)


def _muon_update(
    gradient: torch.Tensor, state: dict[str, Any], group: dict[str, Any]
) -> torch.Tensor:
    if not state:
        state["momentum_buffer"] = torch.zeros_like(gradient)
    momentum = state["momentum_buffer"].lerp_(gradient, 1 - group["momentum"])
    direction = gradient.lerp(momentum, group["momentum"]) if group["nesterov"] else momentum
    # A convolution's filters are rows. Any other tensor is a stack of matrices, as of experts.
    matrices = direction.flatten(1) if direction.dim() == 4 else direction
    scale = math.sqrt(max(1, matrices.size(-2) / matrices.size(-1)))
    return (scale * _orthogonalized(matrices)).reshape_as(gradient)


def _adam_update(
    gradient: torch.Tensor, state: dict[str, Any], group: dict[str, Any]
) -> torch.Tensor:
    if not state:
        state.update(step=0, exp_avg=torch.zeros_like(gradient))
        state["exp_avg_sq"] = torch.zeros_like(gradient)
    state["step"] += 1
    beta1, beta2 = group["betas"]
    mean = state["exp_avg"].lerp_(gradient, 1 - beta1) / (1 - beta1 ** state["step"])
    square = state["exp_avg_sq"].lerp_(gradient.square(), 1 - beta2) / (1 - beta2 ** state["step"])
    return mean.div_(square.sqrt_().add_(group["eps"]))


class MuonWithAdam(torch.optim.Optimizer):
    """Each group says by `use_muon` which it gets, and has all its settings."""

    def __init__(self, groups: list[dict[str, Any]]) -> None:
        super().__init__(groups, {})

    def step(self) -> None:
        with torch.no_grad():
            for group in self.param_groups:
                for weights in group["params"]:
                    if weights.grad is not None:
                        self._update(weights, weights.grad, group)

    def _update(self, weights: torch.Tensor, gradient: torch.Tensor, group: dict[str, Any]) -> None:
        if group["use_muon"] or group["adam_w_mode"]:
            weights.mul_(1 - group["lr"] * group["weight_decay"])
        else:
            gradient = gradient.add(weights, alpha=group["weight_decay"])
        update = _muon_update if group["use_muon"] else _adam_update
        weights.sub_(update(gradient, self.state[weights], group), alpha=group["lr"])


def asks_for_muon(config: Config) -> bool:
    return "optimizer.type" in config and config.text("optimizer.type").lower() == "muon"


def _hidden_matrices(model: PipelineModule) -> set[int]:
    names = {id(parameter): name for name, parameter in model.named_parameters()}
    # DeepSpeed names a tied layer's parameters after its key.
    for index, spec in enumerate(model._specs):
        if isinstance(spec, TiedLayerSpec):
            for parameter in model._layer_parameters(index):
                names[id(parameter)] += f" {spec.key}"
    return {
        id(parameter)
        for parameter in model.parameters()
        if parameter.dim() >= 2 and not any(w in names[id(parameter)].lower() for w in _NOT_HIDDEN)
    }


def _settings_of_halves(config: Config) -> list[dict[str, Any]]:
    def given(name: str, default: Any) -> Any:
        key = f"optimizer.params.{name}"
        return json.loads(config.text(key)) if key in config else default

    muon = {
        "use_muon": True,
        "lr": given("muon_lr", given("lr", 0.02)),
        "weight_decay": given("weight_decay", 0.0),
        "momentum": given("momentum", 0.95),
        "nesterov": given("nesterov", True),
    }
    adam = {
        "use_muon": False,
        "lr": given("adam_lr", given("lr", 3e-4)),
        "weight_decay": given("weight_decay", 0.0),
        "betas": given("betas", [0.9, 0.95]),
        "eps": given("eps", 1e-10),
        "adam_w_mode": given("adam_w_mode", True),
    }
    return [muon, adam]


def make_muon(config: Config, model: PipelineModule, groups: list[dict[str, Any]]) -> MuonWithAdam:
    """Halves each of the caller's groups, whose own settings go before the config's."""
    for key in json.loads(config.to_json()):
        is_setting = key.endswith((".lr_scale", ".weight_decay"))
        if key.startswith("headrace.parameter_groups.") and is_setting:
            raise ConfigError(f"Muon does not take {key}; give such groups as model_parameters")
    hidden, halves = _hidden_matrices(model), []
    for group in groups:
        # A parameter may come in a pair with its name.
        members = [item[1] if isinstance(item, tuple) else item for item in group["params"]]
        for settings in _settings_of_halves(config):
            if half := [p for p in members if (id(p) in hidden) == settings["use_muon"]]:
                halves.append(settings | group | {"params": half, "use_muon": settings["use_muon"]})
    return MuonWithAdam(halves)
