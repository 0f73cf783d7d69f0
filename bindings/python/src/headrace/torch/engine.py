"""The pipeline engine, with the methods of DeepSpeed's."""

import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import torch

from ..config import Config
from ..engine import Axis, Boundary, RunFlag
from ..errors import OrderError
from ..group import Group
from ..result import Result
from ..world import World
from ._checkpoints import Checkpoints
from ._collation import Collation
from ._engine_storage import EngineStorage
from ._failures import ending_job_on_failure
from ._moves import Move, Mover
from ._prediction import predict
from ._runs import Runs
from ._saved_layers import SavedLayers
from ._stage import Stage
from ._training_data import TrainingData
from .data import Feeder


class PipelineEngine(EngineStorage):
    """What `initialize` gives. All ranks make the same calls, in the same order.

    `core` is the underlying headrace.Engine, and `result` the Result of the latest run.
    """

    def __init__(
        self,
        world: World,
        config: Config,
        stage: Stage,
        feeder: Feeder,
        data: TrainingData | None,
        rate_scales: Sequence[float],
    ) -> None:
        self._finalizer = weakref.finalize(self, stage.free)
        saved_layers = SavedLayers(stage)
        self._mover = Mover(stage, saved_layers) if stage.may_move else None
        runs = Runs(world, stage, feeder, self._mover, config.integer("headrace.seed"))
        super().__init__(world, config, stage, runs, rate_scales)
        self.training_dataloader: Iterable[Any] | None = data
        self._training_data = data
        self._data: Iterator[Any] | None = data
        self._checkpoints = Checkpoints(stage, data, saved_layers)
        self._move_hooks: list[Callable[[Move], object]] = []
        self._has_job = False

    def close(self) -> None:
        """Frees the engine and the optimizer's state. The module keeps its weights, but for ZeRO 3."""
        self._finalizer()

    destroy = close

    def empty_cache(self) -> None:
        """Frees the memory that the engine keeps between runs, as before generating text."""
        self.core.release_memory()

    # This rank's layers.

    def train(self, mode: bool = True) -> None:
        """Scripts need not call this or `eval`: each run sets the mode that it needs."""
        self.module.train(mode)

    def eval(self) -> None:
        self.module.eval()

    def parameters(self) -> Iterator[torch.nn.Parameter]:
        return self.module.parameters()

    def named_parameters(self) -> Iterator[tuple[str, torch.nn.Parameter]]:
        return self.module.named_parameters()

    # Running.

    def train_batch(
        self, data_iter: Iterator[Any] | None = None, num_micro_batches: int | None = None
    ) -> torch.Tensor | None:
        """Trains one step, on pairs (inputs, labels) that only the first stage reads.

        Gives the mean loss on every rank, or None if the window stays open or has no weight. If the
        data ends part way the step is short; if it has ended, every rank raises StopIteration.
        """
        self.core._interrupts.before_training()  # It must raise before any data is taken.
        if data_iter is not None:
            self._data = data_iter
        limit = self.micro_batches if num_micro_batches is None else num_micro_batches
        result = self._runs.train(self._data, limit)
        if result.is_step:
            self._show_rate()
            self._rebalance(result)
        return self._tensor(result.loss)

    def eval_batch(
        self,
        data_iter: Iterator[Any] | None,
        return_logits: bool = False,
        compute_loss: bool = True,
        reduce_output: str | None = "avg",
        bcast_loss: bool = True,
        num_micro_batches: int | None = None,
    ) -> Any:
        """Gives the mean loss, which without `bcast_loss` is None but on the last stage.

        With `reduce_output=None` the last stage gets each micro-batch's loss, and without
        `compute_loss` each one's outputs. With `return_logits` it gets those outputs in a pair,
        after the usual answer. In place of these, other stages get None.
        """
        if reduce_output not in ("avg", None):
            raise ValueError(f'reduce_output is "avg" or None, not {reduce_output!r}')
        keeps_losses = compute_loss and reduce_output is None
        flags = RunFlag.NONE if compute_loss else RunFlag.NO_LOSS
        if keeps_losses:
            flags |= RunFlag.KEEP_LOSSES
        if keeps_losses or not bcast_loss:
            flags |= RunFlag.NO_LOSS_BROADCAST
        limit = self.micro_batches if num_micro_batches is None else num_micro_batches
        keeps_outputs = return_logits or not compute_loss
        result, outputs = self._runs.evaluate(data_iter, limit, flags, keeps_outputs)

        answer: Any = self._tensor(result.loss) if compute_loss else outputs
        if keeps_losses:
            losses = map(result.micro_batch_loss, range(result.micro_batches))
            means = (self._tensor(total / weight if weight else None) for total, weight in losses)
            answer = list(means) if self.is_last_stage() else None
        return (answer, outputs) if return_logits else answer

    def predict(
        self,
        data: Any,
        function: Callable[[Any, Any], torch.Tensor],
        collate_fn: Callable[[list[Any]], Any] | None = None,
    ) -> torch.Tensor:
        """Evaluates a data set, and gives every rank a tensor with an entry for each of its rows.

        `function` is called like `loss_fn`, and gives the entries of a micro-batch's rows.
        """
        collation = Collation(self.module, collate_fn, is_for_prediction=True)
        rows = self.train_micro_batch_size_per_gpu()
        return predict(self.core, self._runs, data, function, collation, rows)

    def _tensor(self, value: float | None) -> torch.Tensor | None:
        return None if value is None else torch.tensor(value, device=self.device)

    # Stopping, live controls and collectives.

    def request_stop(self, reason: int = 1) -> None:
        """Any rank may ask, from any thread or a signal's handler. A first Ctrl-C does too."""
        self.core.request_stop(reason)

    @property
    def should_stop(self) -> bool:
        """Whether any rank has asked to stop. All ranks learn it at the same step."""
        step = self._runs.latest_step
        return step is not None and step.should_stop

    def set_learning_rate(self, rate: float) -> None:
        """All ranks replace the rate and any scheduler. Groups keep their first proportions."""
        if self._stage.optimizer is not None:
            self._stage.optimizer.check_has_rates()
        self.core.set_learning_rate(rate)
        if self._stage.optimizer is not None:
            self._stage.optimizer.set_rate(rate)

    def set_frozen(self, name: str, frozen: bool) -> None:
        """All ranks freeze or unfreeze a parameter of any stage, or all that match a wildcard."""
        self._stage.set_frozen(name, frozen)

    def group(self, axis: Axis | None = None) -> Group:
        """The ranks along "stage" or "replica"; by default, all ranks."""
        return self.core.group(axis)

    # Moving layers.

    def register_move_hook(self, hook: Callable[[Move], object]) -> None:
        """Has `hook` called on this rank after every move of layers, with what it gained and lost."""
        self._move_hooks.append(hook)

    def move_layers(self, partition: Sequence[int]) -> None:
        """All ranks call it between steps, to give each chunk this many of the model's layers."""
        if self._mover is None:
            raise OrderError("this engine's layers cannot move; set headrace.rebalance to true")
        self._settle_parameters()
        self._mover.move_to(partition)
        self._follow_move()

    def _rebalance(self, step: Result) -> None:
        """A job does it by itself, unless this has used up the step's chance."""
        if self._mover is None:
            return
        if step.should_stop or self._mover.has_objection(step):
            self.core.rebalance(steps_left=0)
        elif not self._has_job and self.core.rebalance():
            self._follow_move()

    def _follow_move(self) -> None:
        if self._mover is not None:
            with ending_job_on_failure(self.world):
                move = self._mover.follow()
            self._runs.heap_limit.after_move()
            for hook in self._move_hooks:
                hook(move)

    # Data.

    def set_dataloader(self, loader: Iterable[Any]) -> None:
        self._data = iter(loader) if self.is_first_stage() else None

    def set_dataiterator(self, iterator: Iterator[Any]) -> None:
        self._data = iterator

    def set_batch_fn(self, fn: Callable[[Any], Any]) -> None:
        """`fn` makes a pair (inputs, labels) of each item of the data."""
        self._runs.feeder.batch_fn = fn

    def set_train_batch_size(self, train_batch_size: int) -> None:
        """Changes the number of micro-batches."""
        steps, left = divmod(train_batch_size, self._samples_of_one_turn())
        if left:
            raise ValueError(f"{train_batch_size} is no multiple of {self._samples_of_one_turn()}")
        self.core.accumulation_steps = steps

    def reset_activation_shape(self) -> None:
        """Does nothing: shapes may change with every micro-batch."""

    def set_has_attention_mask(self, value: bool) -> None:
        """Does nothing: tensors of any dtype may pass between layers."""

    # The accumulation boundary.

    def is_gradient_accumulation_boundary(self) -> bool:
        """In a layer or a hook, whether its micro-batch is the last before an update."""
        return self.core.is_boundary

    def set_gradient_accumulation_boundary(self, is_boundary: bool | None) -> None:
        """Until set again, every `train_batch` updates, or none does. None goes back to counting."""
        if is_boundary is None:
            self.core.set_boundary(Boundary.AUTOMATIC)
        else:
            self.core.set_boundary(Boundary.CLOSE if is_boundary else Boundary.HOLD)
