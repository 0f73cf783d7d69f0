"""Casts layers to 16 bits."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import nn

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
        if isinstance(part, nn.RNNBase):
            part.flatten_parameters()
        elif isinstance(part, nn.modules.batchnorm._NormBase) and part.track_running_stats:
            part.register_forward_pre_hook(_widen_weights)
            part.register_forward_hook(_forget_widened_weights, always_call=True)


def _widen_weights(norm: nn.Module, _inputs: Any) -> None:
    """PyTorch's kernels want a norm's weights in the type of its statistics. An attribute hides the
    parameter of its name.
    """
    for name in ("weight", "bias"):
        if (weight := norm._parameters.get(name)) is not None and norm.running_mean is not None:
            vars(norm)[name] = weight.to(norm.running_mean.dtype)


def _forget_widened_weights(norm: nn.Module, *_: Any) -> None:
    for name in norm._parameters:
        vars(norm).pop(name, None)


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
