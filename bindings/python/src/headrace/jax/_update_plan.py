"""An optax optimizer, traced on the whole model, with a home for each piece of its state."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ..errors import ArgumentError
from ._arrays import Array, is_key
from ._flow import Flow
from ._homes import Homes
from ._model import Model
from .layers import PyTree

Transformation = Any  # Has `init` and `update`.
Optimizer = Transformation | Callable[[Array], Transformation]

_RATE = jax.ShapeDtypeStruct((), np.float32)


def has_own_rate(optimizer: Optimizer) -> bool:
    return hasattr(optimizer, "update")


def _plain(leaf: Array) -> Array:
    return jax.random.key_data(leaf) if is_key(jnp.asarray(leaf)) else jnp.asarray(leaf)


class UpdatePlan:
    """In F32, and the same on every rank and layout."""

    def __init__(self, optimizer: Optimizer, model: Model) -> None:
        self.has_own_rate = has_own_rate(optimizer)
        self._make: Any = (lambda _: optimizer) if self.has_own_rate else optimizer
        self._names = model.names
        weights = {
            name: jax.ShapeDtypeStruct(form.shape, np.float32) for name, form in model.forms.items()
        }
        # A first update may settle the types of the state.
        self._state = jax.eval_shape(self._state_after_one_update, weights, _RATE)
        leaves = jax.tree.leaves_with_path(self._state)
        self.state_names = [
            jax.tree_util.keystr(path, simple=True, separator=".") for path, _ in leaves
        ]
        self.state_forms = jax.eval_shape(
            lambda state: [*map(_plain, jax.tree.leaves(state))], self._state
        )

        self.first = Flow(self._first_state, weights, _RATE)
        self.update = Flow(self._update, weights, weights, self.state_forms, _RATE)
        self.state_homes: list[str | None] = []
        self.homes = self._find_homes()
        self.copies = self.homes.separate()

    def _tree(self, arrays: dict[str, Array]) -> PyTree:
        return jax.tree.map(arrays.get, self._names)

    def _state_after_one_update(self, weights: dict[str, Array], rate: Array) -> PyTree:
        optimizer, tree = self._make(rate), self._tree(weights)
        return optimizer.update(tree, optimizer.init(tree), tree)[1]

    def _flatten(self, state: PyTree) -> list[Array]:
        """As copies, so that no output shares an input's memory, which is about to change."""
        leaves = jax.tree.structure(self._state).flatten_up_to(state)
        return [
            jnp.array(jnp.broadcast_to(_plain(leaf), form.shape), form.dtype)
            for leaf, form in zip(leaves, self.state_forms, strict=True)
        ]

    def _first_state(self, weights: dict[str, Array], rate: Array) -> list[Array]:
        return self._flatten(self._make(rate).init(self._tree(weights)))

    def _update(
        self,
        weights: dict[str, Array],
        gradients: dict[str, Array],
        state: list[Array],
        rate: Array,
    ) -> tuple[dict[str, Array], list[Array]]:
        forms, structure = jax.tree.flatten(self._state)
        typed = [
            jax.random.wrap_key_data(leaf, dtype=form.dtype) if is_key(form) else leaf
            for leaf, form in zip(state, forms, strict=True)
        ]
        updates, new_state = self._make(rate).update(
            self._tree(gradients), jax.tree.unflatten(structure, typed), self._tree(weights)
        )
        names, shape = jax.tree.flatten(self._names)
        new_weights = {
            name: (weights[name] + update).astype(np.float32)
            for name, update in zip(names, shape.flatten_up_to(updates), strict=True)
            if update is not None
        }
        return new_weights, self._flatten(new_state)

    def _find_homes(self) -> Homes:
        """A piece of state belongs to the parameter from which it is computed."""
        first = Homes(self.first, {value: name for name, value in self.first.inputs[0].items()})
        if first.meetings:
            raise first.refusal(first.meetings[0])
        self.state_homes = [first.of.get(value) for value in self.first.outputs]
        weights, gradients, state, _ = self.update.inputs
        given = {value: name for each in (weights, gradients) for name, value in each.items()}
        while True:
            known = zip(state, self.state_homes, strict=True)
            homes = Homes(self.update, given | {value: home for value, home in known if home})
            found = [homes.of.get(value) for value in self.update.outputs[1]]
            pairs = list(zip(self.state_homes, found, strict=True))
            if any(old and new and old != new for old, new in pairs):
                raise ArgumentError("the optimizer hands one parameter's state on to another")
            if all(old or not new for old, new in pairs):
                return homes
            self.state_homes = [old or new for old, new in pairs]
