"""An engine whose layers are JAX functions."""

import sys
from collections.abc import Iterable, Mapping
from typing import Any

import jax
import numpy as np

from .._malloc import keep_freed_memory
from ..config import Config
from ..engine import Engine
from ..errors import ArgumentError, ConfigError, describe
from ..graph import Allowance
from ..queue import Batch, Queue
from ..result import Result
from ..work import Work, WorkKind
from ..world import World
from ._arrays import allocate, cpu, form_of, tensor_of
from ._model import ROWS, LossFunction, MetricsFunction, Model, is_initializer, port_names
from ._optimizer import TWO_RATES, HostOptimizer
from ._stage import Stage
from ._update_plan import Optimizer, UpdatePlan, has_own_rate
from .layers import Layer, PyTree

# More than any evaluation has. Only the first stage knows how many there are.
_ANY_MICRO_BATCHES = 1 << 30


class PipelineEngine(Engine):
    """A `headrace.Engine` for a list of layers, which all ranks make together.

    `loss(output, targets)` gives the mean over a micro-batch's rows, or a `Loss`, and
    `metrics(output, targets)` a dictionary of such. `example` is a pair of inputs and targets, of
    which only the structure, dtypes and shapes are read. `optimizer` is one of optax's, or a
    function that makes one from the engine's learning rate; without one, the config's applies.
    """

    def __init__(
        self,
        layers: Iterable[Layer | tuple[Any, ...]],
        loss: LossFunction,
        example: tuple[PyTree, PyTree],
        config: Config | Mapping[str, object],
        *,
        optimizer: Optimizer | None = None,
        metrics: MetricsFunction | None = None,
        world: World | None = None,
    ) -> None:
        listed = [Layer(*layer) for layer in layers]
        given = config if isinstance(config, Config) else Config(config)
        self.world = world or World.join(given)
        options = given.resolve(self.world.size)
        _fit(options, optimizer)
        self._rows = options.integer("train_micro_batch_size_per_gpu")
        with jax.default_device(cpu()):
            self._model = Model(listed, loss, metrics, _as_micro_batch(example, self._rows))
            plan = None if optimizer is None else UpdatePlan(optimizer, self._model)
        self._model.graph.allow(Allowance.PARAMETER_PAGING | Allowance.RECOMPUTATION)
        super().__init__(self.world, options, self._model.graph)
        if self.world.rank == 0:
            sys.stderr.writelines(f"headrace: {notice}\n" for notice in options.notices)

        self._has_own_rate = plan is not None and plan.has_own_rate
        self._device = cpu()
        self._stage: Stage | None = Stage(self._model)
        self._optimizer: HostOptimizer | None = None
        keep_freed_memory()
        try:
            own = [index for index in range(len(listed)) if self.owns_layer(index)]
            for index in own:
                self._initialize(index, listed[index].parameters)
            if plan is not None:
                names = [name for index in own for name in self._model.places[index].parameters]
                parameters = {name: np.asarray(self.parameter(name)) for name in names}
                self._optimizer = HostOptimizer(plan, self._model, self, self.world, parameters)
        except BaseException as error:
            # Each rank makes other parameters, and the rest would wait for this one.
            if self.world.size > 1:
                self.world.abort(describe(error))
            raise

    def _initialize(self, layer: int, given: PyTree) -> None:
        """The engine fills in the copies of tied parameters."""
        values = jax.tree.leaves(given() if is_initializer(given) else given)
        for name, value in zip(jax.tree.leaves(self._model.names[layer]), values, strict=True):
            self.set_parameter(name, tensor_of(np.asarray(value, self._model.forms[name].dtype)))

    def free(self) -> None:
        # Their arrays would keep the engine alive.
        self._stage = self._optimizer = None
        super().free()

    def set_learning_rate(self, rate: float | None) -> None:
        if rate is not None and self._has_own_rate:
            raise ConfigError(TWO_RATES)
        super().set_learning_rate(rate)

    def train_batch(self, inputs: PyTree = None, targets: PyTree = None) -> Result:
        """One step on a global batch, of at most train_batch_size rows along every array's first axis.

        Each replica takes its share. A rank that does not own layer 0 may leave the batch out.
        """
        most = self._rows * self.accumulation_steps * self.axis_size("replica")
        if (inputs is not None or self.owns_layer(0)) and (rows := _rows(inputs, targets)) > most:
            raise ArgumentError(f"the batch has {rows} rows, but train_batch_size is {most}")
        return self.train(self._queue(inputs, targets), self.compute)

    def eval_batch(self, inputs: PyTree = None, targets: PyTree = None) -> Result:
        """The loss and metrics of any number of rows, given as to `train_batch`."""
        return self.evaluate(self._queue(inputs, targets), self.compute, _ANY_MICRO_BATCHES)

    def _queue(self, inputs: PyTree, targets: PyTree) -> Queue | None:
        """The replicas take the micro-batches in turn, as random keys assume."""
        if inputs is None and not self.owns_layer(0):
            return None
        self._check_structure(inputs, targets)
        starts = range(0, _rows(inputs, targets), self._rows)
        own = starts[self.axis_index("replica") :: self.axis_size("replica")]
        if not self.owns_layer(0):
            return None
        leaves, structure = jax.tree.flatten(jax.tree.map(np.asarray, (inputs, targets)))
        queue = Queue(len(own) + 1)
        for start in own:
            rows = [leaf[start : start + self._rows] for leaf in leaves]
            queue.push(self.micro_batch(*jax.tree.unflatten(structure, rows)))
        queue.end_data()
        return queue

    def _check_structure(self, inputs: PyTree, targets: PyTree) -> None:
        given = jax.tree.structure(inputs), jax.tree.structure(targets)
        if given != (expected := (self._model.input, self._model.targets)):
            raise TypeError(f"the inputs and targets are {given}, but the example's {expected}")

    def micro_batch(self, inputs: PyTree, targets: PyTree) -> Batch:
        """For a queue of your own, which `train` and `evaluate` take with `compute`."""
        self._check_structure(inputs, targets)
        rows = _rows(inputs, targets)
        names = [*port_names("x0", self._model.input), *port_names("targets", self._model.targets)]
        arrays = jax.device_put(jax.tree.leaves((inputs, targets)), self._device)
        batch = Batch({**dict(zip(names, arrays, strict=True)), ROWS: np.array(rows, np.float32)})
        batch.set_samples(rows)
        return batch

    def compute(self, work: Work) -> None:
        """Computes any of this engine's items."""
        assert self._stage is not None
        with jax.default_device(self._device):
            if self._optimizer is not None and work.kind == WorkKind.UPDATE:
                self._optimizer.update(work)
            else:
                self._stage.compute(work)

    def fetch_parameters(self, root: int = 0) -> list[PyTree] | None:
        """All ranks call it. `root` gets a copy of each layer's parameters, and the others None."""
        is_root, arrays = self.world.rank == root, {}
        for name, form in self._model.forms.items():
            if is_root:
                arrays[name] = allocate(form)
            self.fetch_parameter(name, tensor_of(arrays[name]) if is_root else None, root)
        return jax.device_put(jax.tree.map(arrays.get, self._model.names)) if is_root else None


def _fit(config: Config, optimizer: Optimizer | None) -> None:
    if config.text("headrace.device") != "cpu":
        raise ConfigError("headrace.jax computes on the CPU; remove headrace.device")
    if "headrace.rebalance" in config and config.integer("headrace.rebalance"):
        raise ConfigError("headrace.jax keeps each layer on its stage; remove headrace.rebalance")
    has_optimizer = "optimizer.type" in config and config.text("optimizer.type").lower() != "host"
    if has_optimizer == (optimizer is not None):
        raise ConfigError("give either an optimizer of optax's, or optimizer.type in the config")
    if optimizer is None:
        return
    if config.integer("zero_optimization.stage") > 0 and config.integer("headrace.replicas") > 1:
        raise ConfigError(
            "ZeRO cuts parameters into pieces, and optax needs them whole; use the config's "
            "optimizer, or remove zero_optimization.stage"
        )
    for part in ("offload_optimizer", "offload_param"):
        if config.text(f"zero_optimization.{part}.device") == "nvme":
            raise ConfigError(
                "optax needs its state and all parameters in memory; use the config's optimizer, "
                f"or remove zero_optimization.{part}"
            )
    if has_own_rate(optimizer):
        if "scheduler.type" in config or "optimizer.params.lr" in config:
            raise ConfigError(TWO_RATES)
        config["optimizer.params.lr"] = 0
    config["optimizer.type"] = "host"


def _rows(inputs: PyTree, targets: PyTree) -> int:
    shapes = [np.shape(leaf) for leaf in jax.tree.leaves((inputs, targets))]
    if not shapes or not all(shapes) or len({shape[0] for shape in shapes}) > 1:
        raise ArgumentError(
            f"inputs and targets must share a first axis of rows, but have {shapes}"
        )
    return shapes[0][0]


def _as_micro_batch(example: tuple[PyTree, PyTree], rows: int) -> tuple[PyTree, PyTree]:
    def resize(leaf: Any) -> Any:
        form = form_of(leaf)
        return jax.ShapeDtypeStruct((rows, *form.shape[1:]), form.dtype)

    inputs, targets = example
    _rows(inputs, targets)
    return jax.tree.map(resize, inputs), jax.tree.map(resize, targets)
