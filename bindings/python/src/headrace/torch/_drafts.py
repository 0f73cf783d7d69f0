"""Layers without their weights' memory, by which every rank describes the whole model."""

import weakref
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import nn

from ._tracking import track

_TENSOR_HOOKS = ("_backward_hooks", "_post_accumulate_grad_hooks")


def replace_parameter(module: nn.Module, name: str, parameter: nn.Parameter) -> None:
    path, _, attribute = name.rpartition(".")
    module.get_submodule(path).register_parameter(attribute, parameter)


def make_draft(build: Callable[[], nn.Module]) -> nn.Module:
    with torch.random.fork_rng(devices=[]):
        try:
            with torch.device("meta"):
                return build()
        except (NotImplementedError, RuntimeError):
            return _hollowed(build(), twin=build())  # Its constructor reads a tensor's values.


def _hollowed(layer: nn.Module, twin: nn.Module) -> nn.Module:
    """What two builds have in common is the caller's, and keeps its values."""
    replacements = {id(shared): shared for shared in twin.parameters()}
    for name, parameter in list(layer.named_parameters(remove_duplicate=False)):
        hollow = nn.Parameter(parameter.detach().to("meta"), parameter.requires_grad)
        if replacements.setdefault(id(parameter), hollow) is not parameter:
            replace_parameter(layer, name, replacements[id(parameter)])
    return layer


def follow_draft(
    layer: nn.Module, draft: nn.Module, built: dict[int, nn.Parameter]
) -> list[nn.Parameter]:
    """Freezes, casts and ties the layer as its draft is. `built` goes by the drafts' ids. Gives the
    drafts that are new to it.
    """
    new = []
    for name, drafted in list(draft.named_parameters(remove_duplicate=False)):
        if id(drafted) not in built:
            new.append(drafted)
            own = built[id(drafted)] = layer.get_parameter(name)
            own.requires_grad_(drafted.requires_grad)
            own.data = own.data.to(drafted.dtype)
            vars(own).update(vars(drafted) | vars(own))  # An optimizer may go by a script's marks.
        replace_parameter(layer, name, built[id(drafted)])
    for name, drafted_buffer in draft.named_buffers():
        buffer = layer.get_buffer(name)
        buffer.data = buffer.data.to(drafted_buffer.dtype)
    return new


def _contents(layer: nn.Module, prefix: str) -> Iterator[tuple[str, Any]]:
    """Every attribute of the layer and its parts, with dictionaries and lists opened up."""
    for path, part in layer.named_modules(prefix=prefix):
        for name, value in vars(part).items():
            if name in ("_parameters", "_buffers", "_modules"):
                yield from ((f"{path}.{key}", item) for key, item in value.items())
            elif isinstance(value, dict | list):
                items = value.items() if isinstance(value, dict) else enumerate(value)
                yield from ((f"{path}.{name}[{key}]", item) for key, item in items)
            elif name != "training":  # Each run sets it.
                yield f"{path}.{name}", value


def check_has_values(layer: nn.Module, prefix: str) -> None:
    for name, value in _contents(layer, prefix):
        if isinstance(value, torch.Tensor) and value.is_meta:
            raise ValueError(
                f"{name} has no values: a LayerSpec is first built on the meta device, and its "
                "constructor has kept a tensor from then, as in a cache; pass the module itself"
            )


def _count_hooks(tensor: torch.Tensor) -> int:
    return sum(len(getattr(tensor, kind) or ()) for kind in _TENSOR_HOOKS)


class DraftWatch:
    """Under DeepSpeed a spec is built at once, so a script may change what is only a draft here.

    It may freeze, cast and tie parameters. Anything else would be lost.
    """

    def __init__(self, model: nn.Module, prefixes: list[str]) -> None:
        self._model, self._prefixes = model, prefixes
        self._before = self._look()
        tensors = [value for value in self._before.values() if isinstance(value, torch.Tensor)]
        self._versions = {tensor: tensor._version for tensor in tensors}
        self._hooks = {tensor: _count_hooks(tensor) for tensor in tensors}
        for tensor in tensors:
            if tensor.is_meta:
                track(tensor)

    def _look(self) -> dict[str, Any]:
        contents = {}
        for prefix in self._prefixes:
            contents[prefix] = layer = self._model.get_submodule(prefix)
            contents.update(_contents(layer, prefix))
        return contents

    def _is_harmless(self, before: Any, now: Any) -> bool:
        if not (isinstance(before, torch.Tensor) and isinstance(now, torch.Tensor)):
            return now is before or isinstance(now, weakref.ref)  # A cast renews an LSTM's.
        if now in self._versions:
            return now._version <= self._versions[now]  # A deep copy starts its count anew.
        # A cast replaces a buffer.
        return now.is_meta and now.dtype != before.dtype and now._version == 0

    def check(self) -> None:
        now, absent = self._look(), object()
        for name in self._before | now:
            if not self._is_harmless(self._before.get(name, absent), now.get(name, absent)):
                raise ValueError(
                    f"the change to {name} would be lost, since initialize builds its LayerSpec "
                    "anew; make it in the layer's constructor, or afterwards, in engine.module or "
                    "by engine.load_parameters"
                )
        for name, value in now.items():
            is_draft = isinstance(value, torch.Tensor) and value.is_meta
            if is_draft and _count_hooks(value) > self._hooks.get(value, 0):
                raise ValueError(
                    f"the hook on {name} would be lost, since initialize builds its LayerSpec "
                    "anew; register it in the layer's constructor, or afterwards, in engine.module"
                )
