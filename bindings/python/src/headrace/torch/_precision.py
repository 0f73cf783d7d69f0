"""Casts layers to 16 bits."""

from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import nn
from torch.nn.utils.parametrize import ParametrizationList
from torch.nn.utils.spectral_norm import SpectralNorm

_CASTABLE = (torch.float16, torch.bfloat16, torch.float32, torch.float64)


def cast_type(dtype: torch.dtype, narrow: torch.dtype | None) -> torch.dtype:
    return narrow if narrow is not None and dtype in _CASTABLE else dtype


def _cast(tensors: Iterable[torch.Tensor], dtype: torch.dtype | None) -> None:
    for tensor in tensors:
        if (wanted := cast_type(tensor.dtype, dtype)) != tensor.dtype:
            tensor.data = tensor.data.to(wanted)


def cast_layers(
    module: nn.Module, weights: torch.dtype | None, buffers: torch.dtype | None
) -> None:
    """Buffers are cast only on request: 16 bits ruin rotary frequencies and running averages."""
    if weights is None:
        return
    _cast(module.parameters(), weights)
    _cast(module.buffers(), buffers)
    for part in module.modules():
        _cast(_factors_of_weights(part), weights)
        if isinstance(part, nn.RNNBase):
            part.flatten_parameters()
        elif isinstance(part, nn.modules.batchnorm._NormBase) and part.track_running_stats:
            part.register_forward_pre_hook(_widen_weights)
            part.register_forward_hook(_forget_casts, always_call=True)
        elif isinstance(part, nn.modules.loss._WeightedLoss) and part.weight is not None:
            part.register_forward_pre_hook(_fit_class_weights, with_kwargs=True)
            part.register_forward_hook(_forget_casts, always_call=True)


def _factors_of_weights(part: nn.Module) -> Iterator[torch.Tensor]:
    """The buffers that a parametrization or a spectral norm multiplies a weight by."""
    if isinstance(part, ParametrizationList) and list(part.parameters(recurse=False)):
        yield from part.buffers()
    for hook in part._forward_pre_hooks.values():
        if isinstance(hook, SpectralNorm):
            yield from (part.get_buffer(f"{hook.name}_{side}") for side in "uv")


def _widen_weights(norm: nn.Module, _inputs: Any) -> None:
    """PyTorch's kernels want a norm's weights in the type of its statistics. An attribute hides the
    parameter of its name.
    """
    for name in ("weight", "bias"):
        if (weight := norm._parameters.get(name)) is not None and norm.running_mean is not None:
            vars(norm)[name] = weight.to(norm.running_mean.dtype)


def _fit_class_weights(loss: nn.Module, inputs: Any, options: dict[str, Any]) -> None:
    """Likewise, they want a loss's weights in the type of its input."""
    first = inputs[0] if inputs else options.get("input")
    if (weight := loss._buffers.get("weight")) is not None and isinstance(first, torch.Tensor):
        vars(loss)["weight"] = weight.to(first.dtype)


def _forget_casts(part: nn.Module, *_: Any) -> None:
    for name in vars(part).keys() & {*part._parameters, *part._buffers}:
        del vars(part)[name]


def explain_type_clash(error: RuntimeError, module: nn.Module, narrow: torch.dtype) -> None:
    """Raises a fuller error if buffers that were not cast may be the cause."""
    if not any(word in str(error) for word in ("dtype", "scalar type", "should be the same")):
        return
    wide = [name for name, b in module.named_buffers() if cast_type(b.dtype, narrow) != b.dtype]
    if wide:
        raise RuntimeError(
            f"{error}. The weights are {narrow}, but buffers such as {wide[0]} keep their type. "
            "Cast them where the layer uses them, or all of them by data_types.buffer_dtype"
        ) from error
