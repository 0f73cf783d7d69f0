"""An optax optimizer over the whole model, of which each rank computes its own parameters' part."""

from collections.abc import Callable, Iterable
from functools import partial

import numpy as np

from ..engine import Engine
from ..errors import ConfigError
from ..tensor import Tensor
from ..work import Shard, Work
from ..world import World
from ._arrays import Array, Form, allocate, tensor_of
from ._flow import Part, Value
from ._model import Model
from ._update_plan import UpdatePlan

# A load of weights alone leaves such buffers as they are.
_PREFIX = "headrace.optimizer."

TWO_RATES = (
    "the engine was given a learning rate, but the optimizer has its own; to use the engine's, "
    "give a function from the rate to an optimizer, such as optax.adamw itself"
)


class _Values(dict[Value, Array]):
    """A frozen parameter's F32 weights and its gradient of zeros exist only while they are read."""

    makers: dict[Value, Callable[[], Array]]

    def __missing__(self, value: Value) -> Array:
        return self.makers[value]()


class _Group:
    """The compiled parts for the parameters of the same layers; or with none, for common state."""

    def __init__(self, plan: UpdatePlan, names: set[str | None]) -> None:
        self.names = names
        self.state = [index for index, home in enumerate(plan.state_homes) if home in names]
        weights, state = plan.update.outputs
        own_weights = [value for name, value in weights.items() if name in names]
        self.first = plan.first.cut(plan.first.outputs[index] for index in self.state)
        self.update = plan.update.cut([*own_weights, *(state[index] for index in self.state)])

    def contribution(self, plan: UpdatePlan, exchanged: Iterable[Value]) -> Part:
        return plan.update.cut(value for value in exchanged if plan.homes.of[value] in self.names)


class HostOptimizer:
    """`parameters` are arrays over the engine's memory."""

    def __init__(
        self,
        plan: UpdatePlan,
        model: Model,
        engine: Engine,
        world: World,
        parameters: dict[str, Array],
    ) -> None:
        self._plan, self._world, self._parameters = plan, world, parameters
        by_users: dict[tuple[int, ...], set[str | None]] = {}
        for name, users in model.users().items():
            if name in parameters:
                by_users.setdefault(users, set()).add(name)
        groups = {users: _Group(plan, names) for users, names in by_users.items()}
        # The common state comes last, since the others read it as it was.
        self._groups = [*groups.values(), _Group(plan, {None})]

        # One rank speaks for each parameter.
        is_first = engine.axis_index("replica") == 0
        speakers = [
            each for users, each in groups.items() if is_first and engine.owns_layer(users[0])
        ]
        self._exchanges: list[tuple[list[Value], list[Part]]] = []
        for depth in sorted({plan.homes.depth.get(value, 0) for value in plan.copies}):
            values = [value for value in plan.copies if plan.homes.depth.get(value, 0) == depth]
            self._exchanges.append((values, [each.contribution(plan, values) for each in speakers]))

        own = [index for group in self._groups for index in group.state]
        self._state = {index: allocate(plan.state_forms[index]) for index in own}
        self._has_begun = np.zeros((), bool)
        engine.add_buffer(f"{_PREFIX}has_begun", self._has_begun)
        for index, array in self._state.items():
            engine.add_buffer(f"{_PREFIX}state.{plan.state_names[index]}", tensor_of(array))

    def update(self, work: Work) -> None:
        shards = {shard.name: shard for shard in work.shards}
        self._check_rates(work, shards.values())
        rate = np.array(work.learning_rate, np.float32)
        weights = {name: self._shaped(name, shard.weights) for name, shard in shards.items()}
        # Not sooner, since the weights may be loaded, or copied from another rank, until now.
        if not self._has_begun:
            self._begin(weights, rate)

        weight_values, gradient_values, state_values, rate_value = self._plan.update.inputs
        values = self._with_weights(weight_values, weights)
        values[rate_value] = rate
        for name, array in self._parameters.items():
            if name in shards:
                values[gradient_values[name]] = self._shaped(name, shards[name].gradient)
            else:
                values.makers[gradient_values[name]] = partial(np.zeros, array.shape, np.float32)
        values |= {state_values[index]: array for index, array in self._state.items()}
        for exchanged, contributions in self._exchanges:
            values |= self._exchange(exchanged, contributions, values)

        new_weights, new_state = self._plan.update.outputs
        live = {None, *shards}
        for group in self._groups:
            made = group.update.run(values) if group.names & live else {}
            for name in group.names & shards.keys() & new_weights.keys():
                np.copyto(weights[name], made[new_weights[name]])
            for index in group.state:
                if self._plan.state_homes[index] in live:
                    np.copyto(self._state[index], made[new_state[index]])

    def _check_rates(self, work: Work, shards: Iterable[Shard]) -> None:
        if self._plan.has_own_rate and work.learning_rate != 0:
            raise ConfigError(TWO_RATES)
        if any(shard.rate_scale != 1 or shard.weight_decay for shard in shards):
            raise ConfigError("with optax, set rates and weight decay there, and not in the config")

    def _shaped(self, name: str, flat: Tensor) -> Array:
        return np.asarray(flat).reshape(self._parameters[name].shape)

    def _with_weights(self, inputs: dict[str, Value], trained: dict[str, Array]) -> _Values:
        values = _Values({inputs[name]: array for name, array in trained.items()})
        values.makers = {
            inputs[name]: partial(np.asarray, array, np.float32)
            for name, array in self._parameters.items()
        }
        return values

    def _begin(self, weights: dict[str, Array], rate: Array) -> None:
        weight_values, rate_value = self._plan.first.inputs
        values = self._with_weights(weight_values, weights)
        values[rate_value] = rate
        for group in self._groups:
            made = group.first.run(values)
            for index in group.state:
                np.copyto(self._state[index], made[self._plan.first.outputs[index]])
        self._has_begun[...] = True

    def _exchange(
        self, exchanged: list[Value], contributions: list[Part], values: dict[Value, Array]
    ) -> dict[Value, Array]:
        """All but one rank give zeros for each value, so a sum of the bytes is exact."""
        forms: list[Form] = [self._plan.update.forms[value] for value in exchanged]
        record = np.zeros(
            1, [(str(v), f.dtype, f.shape) for v, f in zip(exchanged, forms, strict=True)]
        )
        for part in contributions:
            for value, array in part.run(values).items():
                record[str(value)][0] = array
        self._world.all_reduce(record.view(np.uint8))
        return {self._plan.copies[value]: np.array(record[str(value)][0]) for value in exchanged}
