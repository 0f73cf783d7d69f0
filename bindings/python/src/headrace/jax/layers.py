"""What a model is made of."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax

from ..errors import ArgumentError

PyTree = Any


class Layer(NamedTuple):
    """`function(parameters, x)` gives the next layer's `x`. All three are pytrees of arrays.

    A function that has the keyword `key` gets a random key, and one that has `training` a bool.
    In place of its parameters a layer may have a function that makes them, which only the ranks
    that hold them run. `cost` is its time in any unit, and by default its floating-point operations.
    """

    function: Callable[..., PyTree]
    parameters: PyTree | Callable[[], PyTree] = None
    cost: float | None = None


@dataclass(frozen=True, init=False)
class Tied:
    """Stands for `parameters[layer][key][key]…` of an earlier layer, as a pytree with no leaves."""

    layer: int
    keys: tuple[Hashable, ...]

    def __init__(self, layer: int, *keys: Hashable) -> None:
        object.__setattr__(self, "layer", layer)
        object.__setattr__(self, "keys", keys)

    def _find(self, earlier: list[PyTree]) -> PyTree:
        if not 0 <= self.layer < len(earlier):
            raise ArgumentError(f"layer {len(earlier)} has {self}, which names no earlier layer")
        part = earlier[self.layer]
        for key in self.keys:
            try:
                is_field = isinstance(key, str) and not hasattr(part, "keys")
                part = getattr(part, str(key)) if is_field else part[key]
            except (AttributeError, LookupError, TypeError):
                raise ArgumentError(
                    f"layer {len(earlier)} has {self}, but there is no {key!r}"
                ) from None
        return part


jax.tree_util.register_static(Tied)


def tie(parameters: Iterable[PyTree]) -> list[PyTree]:
    """The layers' parameters as their functions take them, with what each `Tied` stands for."""
    whole: list[PyTree] = []

    def resolve(part: PyTree) -> PyTree:
        return part._find(whole) if isinstance(part, Tied) else part

    for tree in parameters:
        whole.append(jax.tree.map(resolve, tree, is_leaf=lambda part: isinstance(part, Tied)))
    return whole
