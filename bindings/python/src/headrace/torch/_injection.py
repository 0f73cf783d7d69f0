"""Finds autograd functions that inject a gradient of their own, as for an auxiliary loss."""

from functools import partial
from typing import Any

import torch
from torch.autograd.function import BackwardCFunction
from torch.autograd.graph import Node

from ._fusion import is_fused

# To run these again would be to repeat whole layers, with all that they change.
_WRAPPERS = ("Checkpoint", "Compiled")

_Gradients = tuple[torch.Tensor | None, ...]


class InjectionProbe:
    """A true backward is linear, so it makes zeros of zeros. Each custom one is tried on them."""

    def __init__(self) -> None:
        self._findings: list[tuple[str, torch.Tensor | bool]] = []
        self._culprit: str | None = None

    def watch(self, node: Node) -> None:
        name = type(node).__name__
        is_known = is_fused(node) or any(word in name for word in _WRAPPERS)
        if isinstance(node, BackwardCFunction) and not is_known:
            node.register_hook(partial(self._try_zeros, name.removesuffix("Backward")))

    def _try_zeros(self, name: str, given: _Gradients, arrived: _Gradients) -> _Gradients:
        """After the real call, since a fused kernel may overwrite what it has saved."""
        node: Any = torch._C._current_autograd_node()
        kept = tuple(None if gradient is None else gradient.clone() for gradient in given)
        zeros = [None if gradient is None else torch.zeros_like(gradient) for gradient in arrived]
        try:
            made = node.apply(*zeros)
            for gradient in made if isinstance(made, tuple) else [made]:
                if isinstance(gradient, torch.Tensor):
                    self._findings.append((name, (gradient.to_dense().abs() > 0).any()))
        except Exception:  # noqa: BLE001 (It need not bear a second call, as inside a checkpoint.)
            self._findings.append((name, _carries_a_scalar(given, arrived)))
        return kept

    def culprit(self) -> str | None:
        """It waits for the device, if any function has been tried."""
        while self._findings:
            name, injects = self._findings.pop()
            if injects:
                self._culprit = name
        return self._culprit


def _carries_a_scalar(given: _Gradients, arrived: _Gradients) -> bool:
    """The usual form: one gradient passes through untouched, and a scalar gets one beside it."""
    passed = [g for g in given if g is not None and any(g is other for other in arrived)]
    others = [g for g in given if g is not None and not any(g is other for other in passed)]
    return bool(passed) and any(gradient.numel() == 1 for gradient in others)
