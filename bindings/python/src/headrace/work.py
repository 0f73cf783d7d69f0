"""Work items: one layer's forward or backward on one micro-batch, or an update."""

from __future__ import annotations

import enum
from array import array
from collections.abc import Callable, Sequence
from ctypes import byref, c_char_p, c_double, c_int32, c_int64
from typing import Any

from . import _raw
from ._abi import abi, encode, encode_message, outputs
from ._dlpack import DLTensor, Hold
from ._handle import Pointer, make
from .errors import ArgumentError, OrderError, describe
from .group import Group
from .tensor import DType, Tensor, TensorLike, dimensions, readable

OUTPUT_DIFFERENTIABLE = _raw.HEADRACE_OUTPUT_DIFFERENTIABLE


class WorkKind(enum.IntEnum):
    FORWARD = _raw.HEADRACE_WORK_FORWARD
    BACKWARD = _raw.HEADRACE_WORK_BACKWARD
    UPDATE = _raw.HEADRACE_WORK_UPDATE
    BACKWARD_INPUT = _raw.HEADRACE_WORK_BACKWARD_INPUT
    BACKWARD_WEIGHT = _raw.HEADRACE_WORK_BACKWARD_WEIGHT


class Combination(enum.IntEnum):
    """How a metric's totalled sums and weights make its value."""

    MEAN = _raw.HEADRACE_METRIC_MEAN
    EXP_OF_MEAN = _raw.HEADRACE_METRIC_EXP_OF_MEAN
    SUM = _raw.HEADRACE_METRIC_SUM


_KINDS = {kind.value: kind for kind in WorkKind}

# A number, or a tensor of one. On the engine's GPU it is read when the run ends, and costs no wait.
Scalar = float | TensorLike


def _is_tensor(value: Scalar) -> bool:
    return hasattr(value, "__dlpack__") or isinstance(value, memoryview)


def _as_tensor(value: Any) -> Tensor:
    if not _is_tensor(value):
        return readable(memoryview(array("d", [value])))
    # PyTorch exports no tensor that autograd follows.
    return readable(value.detach() if getattr(value, "requires_grad", False) else value)


class Work:
    """What the engine asks of the host. A name of None is the unnamed input, output or stash.

    An array made from a lent tensor may be kept: its memory is not reused while it lives. Those
    over parameters, their gradients and shards show the changes that the engine makes in place.

    As a context manager it finishes the item, or fails it with the exception that is raised.
    """

    __slots__ = ("_address", "_engine", "kind")

    def __init__(self, address: int, engine: Pointer) -> None:
        self._address: int | None = address
        self._engine = engine
        self.kind = _KINDS[abi.work_kind(address)]

    @property
    def is_over(self) -> bool:
        """Whether the item has been handed back."""
        return self._address is None

    @property
    def _pointer(self) -> int:
        # The engine's next item may have the same address.
        if self._address is None:
            raise OrderError("the item has been finished or failed already")
        return self._address

    def _lend(self, readonly: bool, function: Callable[..., Any], *arguments: object) -> Tensor:
        view = DLTensor()
        function(self._pointer, *arguments, byref(view))
        return Tensor(view, self._engine, readonly, self)

    def _hold(self, view: DLTensor) -> Hold:
        held = make(abi.hold_free, abi.work_hold, self._pointer, byref(view))
        return Hold(held, (self._engine, self._engine.bound))

    def _attach(
        self, function: Callable[..., Any], name: str | None, tensor: Tensor, *flags: int
    ) -> None:
        if tensor._loan is not None:
            raise ArgumentError(f"{tensor} is itself on loan, so the engine cannot keep it; set it")
        arguments = tensor, *flags
        ticket = id(arguments)
        function(self._pointer, encode(name), *arguments, ticket)
        self._engine.attached[ticket] = arguments

    # What the item is.

    @property
    def layer(self) -> int:
        """The layer's index in the graph; -1 in an update, as are the next three."""
        return abi.work_layer(self._pointer)

    @property
    def chunk(self) -> int:
        return abi.work_chunk(self._pointer)

    @property
    def micro_batch(self) -> int:
        return abi.work_micro_batch(self._pointer)

    @property
    def slot(self) -> int:
        """A small index under which to keep a forward's state for its backward."""
        return abi.work_slot(self._pointer)

    @property
    def run(self) -> int:
        """Counts the engine's runs. Parameters are constant within one."""
        return abi.work_run(self._pointer)

    @property
    def moves(self) -> int:
        """Counts the engine's moves of layers, after which a layer's cache may be of no more use."""
        return abi.work_moves(self._pointer)

    @property
    def is_training(self) -> bool:
        return bool(abi.work_is_training(self._pointer))

    @property
    def keeps_state(self) -> bool:
        """Whether a backward will read what this forward leaves."""
        return bool(abi.work_keeps_state(self._pointer))

    @property
    def is_recomputation(self) -> bool:
        """Whether this forward is a repeat, which must give the same outputs."""
        return bool(abi.work_is_recomputation(self._pointer))

    @property
    def is_boundary(self) -> bool:
        """Whether this micro-batch is the last of its accumulation window."""
        return bool(abi.work_is_boundary(self._pointer))

    @property
    def wants_loss(self) -> bool:
        return bool(abi.work_wants_loss(self._pointer))

    @property
    def wants_outputs(self) -> bool:
        return bool(abi.work_wants_outputs(self._pointer))

    def random_key(self, row: int = 0) -> int:
        """64 bits that depend only on the seed, step, layer and the row's place in the batch."""
        return abi.work_random_key(self._pointer, row)

    @property
    def stream(self) -> int | None:
        """The cudaStream_t that orders the item's memory. None on the CPU, or for the default."""
        return abi.work_stream(self._pointer)

    def set_stream(self, stream: int) -> None:
        """Makes the host's cudaStream_t, where 0 is the default stream, the item's."""
        abi.work_set_stream(self._pointer, stream)

    def group(self) -> Group:
        """This stage's replicas, which must all make the same calls in the same items."""
        return Group(self, lambda: abi.engine_cancel(self._engine), abi.work_group)

    # Forward and backward.

    def has_input(self, name: str | None = None) -> bool:
        return bool(abi.work_has_input(self._pointer, encode(name)))

    def input_is_differentiable(self, name: str | None = None) -> bool:
        return bool(abi.work_input_is_differentiable(self._pointer, encode(name)))

    def input(self, name: str | None = None) -> Tensor:
        return self._lend(True, abi.work_input, encode(name))

    def output(self, name: str | None = None) -> Tensor:
        """An output that the layer has given."""
        return self._lend(True, abi.work_output, encode(name))

    def parameter(self, name: str) -> Tensor:
        return self._lend(True, abi.work_parameter, encode(name))

    def allocate_stash(
        self, shape: Sequence[int], dtype: DType = DType.F32, name: str | None = None
    ) -> Tensor:
        """Lends uninitialised memory that this layer's later items on the micro-batch get again."""
        layout = dtype, len(shape), dimensions(shape)
        return self._lend(False, abi.work_allocate_stash, encode(name), *layout)

    def has_stash(self, name: str | None = None) -> bool:
        return bool(abi.work_has_stash(self._pointer, encode(name)))

    def stash(self, name: str | None = None) -> Tensor:
        return self._lend(False, abi.work_stash, encode(name))

    def report_metric(
        self,
        name: str,
        total: Scalar,
        weight: Scalar = 1,
        combination: Combination = Combination.MEAN,
    ) -> None:
        """Any item, an update too, adds to a metric of this step or evaluation."""
        if _is_tensor(total) or _is_tensor(weight):
            tensors = _as_tensor(total), _as_tensor(weight)
            abi.work_report_metric_tensors(self._pointer, encode(name), *tensors, combination)
        else:
            abi.work_report_metric(self._pointer, encode(name), total, weight, combination)

    def check_indices(
        self, indices: TensorLike, size: int, complaint: str, ignored: int = 0
    ) -> None:
        """Raises unless each is from 0 to `size` - 1, or `ignored`.

        On a GPU nothing waits: the job fails when the run ends, before its update.
        """
        abi.work_check_indices(self._pointer, readable(indices), size, ignored, encode(complaint))

    # Forward.

    def allocate_output(
        self,
        shape: Sequence[int],
        dtype: DType = DType.F32,
        name: str | None = None,
        *,
        differentiable: bool = True,
    ) -> Tensor:
        """Lends uninitialised memory in which to compute an output."""
        layout = dtype, len(shape), dimensions(shape)
        flags = OUTPUT_DIFFERENTIABLE if differentiable else 0
        return self._lend(False, abi.work_allocate_output, encode(name), *layout, flags)

    def set_output(
        self, tensor: TensorLike, name: str | None = None, *, differentiable: bool = True
    ) -> None:
        """Gives an output by copying it."""
        flags = OUTPUT_DIFFERENTIABLE if differentiable else 0
        abi.work_set_output(self._pointer, encode(name), readable(tensor), flags)

    def attach_output(
        self, tensor: TensorLike, name: str | None = None, *, differentiable: bool = True
    ) -> None:
        """Gives a contiguous output without a copy. Leave it unchanged until the run ends."""
        flags = OUTPUT_DIFFERENTIABLE if differentiable else 0
        self._attach(abi.work_attach_output, name, readable(tensor), flags)

    def report_loss(self, total: Scalar, weight: Scalar = 1) -> None:
        """The last layer gives the micro-batch's loss as a sum and its weight."""
        if _is_tensor(total) or _is_tensor(weight):
            abi.work_report_loss_tensors(self._pointer, _as_tensor(total), _as_tensor(weight))
        else:
            abi.work_report_loss(self._pointer, total, weight)

    def add_loss_term(self, name: str, total: Scalar) -> None:
        """Any layer adds a sum to the loss. It shares the weight that the last layer reports."""
        if _is_tensor(total):
            abi.work_add_loss_term_tensor(self._pointer, encode(name), _as_tensor(total))
        else:
            abi.work_add_loss_term(self._pointer, encode(name), total)

    # Backward.

    @property
    def loss_factor(self) -> float:
        """The gradient of a loss sum or loss term. A step made without it fails the job."""
        return abi.work_loss_factor(self._pointer)

    def add_to_loss(self, total: Scalar) -> None:
        """The last layer adds to the sum that its forward reported, with the whole weight."""
        abi.work_add_to_loss(self._pointer, _as_tensor(total))

    def has_output_gradient(self, name: str | None = None) -> bool:
        """Whether a consumer gave one. If not, `output_gradient` lends zeros."""
        return bool(abi.work_has_output_gradient(self._pointer, encode(name)))

    def output_gradient(self, name: str | None = None) -> Tensor:
        return self._lend(True, abi.work_output_gradient, encode(name))

    def allocate_input_gradient(self, name: str | None = None) -> Tensor:
        return self._lend(False, abi.work_allocate_input_gradient, encode(name))

    def set_input_gradient(self, tensor: TensorLike, name: str | None = None) -> None:
        abi.work_set_input_gradient(self._pointer, encode(name), readable(tensor))

    def attach_input_gradient(self, tensor: TensorLike, name: str | None = None) -> None:
        self._attach(abi.work_attach_input_gradient, name, readable(tensor))

    def parameter_is_frozen(self, name: str) -> bool:
        return bool(abi.work_parameter_is_frozen(self._pointer, encode(name)))

    def parameter_gradient(self, name: str) -> Tensor:
        """The F32 accumulator of this layer's use of a parameter. Add to it.

        The engine's optimizer leaves a parameter alone if no item of the step borrows or adds.
        """
        self._engine.may_have_readers = True
        return self._lend(False, abi.work_parameter_gradient, encode(name))

    def add_parameter_gradient(self, name: str, gradient: TensorLike) -> None:
        abi.work_add_parameter_gradient(self._pointer, encode(name), readable(gradient))

    def add_sparse_gradient(self, name: str, indices: TensorLike, rows: TensorLike) -> None:
        """Adds `rows[i]` to row `indices[i]` of a parameter's gradient. Indices may repeat."""
        abi.work_add_sparse_gradient(self._pointer, encode(name), readable(indices), readable(rows))

    # Update.

    @property
    def update_part(self) -> tuple[int, int]:
        """This item's index among those of its update, and their number."""
        index, count = c_int32(), c_int32()
        abi.work_update_part(self._pointer, byref(index), byref(count))
        return index.value, count.value

    @property
    def shards(self) -> list[Shard]:
        """What this rank updates, if optimizer.type is "host"."""
        return [Shard(self, index) for index in range(abi.work_shard_count(self._pointer))]

    @property
    def learning_rate(self) -> float:
        """The rate that the config's scheduler, or `Engine.set_learning_rate`, gives this update."""
        return abi.work_learning_rate(self._pointer)

    def report_learning_rate(self, rate: float) -> None:
        """For a host with a scheduler of its own: what results and monitors are to show instead."""
        abi.work_report_learning_rate(self._pointer, rate)

    # Handing it back.

    def finish(self) -> None:
        abi.work_finish(self._pointer)
        self._address = None

    def fail(self, message: str) -> None:
        """Ends the job: every rank gets a HostError with `message` and this rank."""
        abi.work_fail(self._pointer, encode_message(message))
        self._address = None

    def __enter__(self) -> Work:  # noqa: PYI034 (Python 3.10 has no Self.)
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        if self._address is None:
            return
        if error is None:
            try:
                return self.finish()
            except OrderError as refusal:
                self.fail(str(refusal))
                raise
        self.fail(describe(error))


class Shard:
    """`length` elements from `offset` of the flattened parameter `name`."""

    def __init__(self, work: Work, index: int) -> None:
        self._work, self._index = work, index
        place = work._pointer, index
        extent = outputs(abi.work_shard, place, c_char_p, c_int64, c_int64)
        group = outputs(abi.work_shard_group, place, c_double, c_double)
        self.name: str = extent[0]
        self.offset: int = extent[1]
        self.length: int = extent[2]
        self.rate_scale: float = group[0]
        self.weight_decay: float = group[1]
        # False if the step did not use the parameter, which is then to be left alone.
        self.has_gradient = bool(abi.work_shard_has_gradient(*place))

    @property
    def weights(self) -> Tensor:
        """What to change, in F32: master weights, if the parameter is narrower."""
        return self._work._lend(False, abi.work_shard_weights, self._index)

    @property
    def gradient(self) -> Tensor:
        """Already reduced, divided and clipped."""
        return self._work._lend(False, abi.work_shard_gradient, self._index)

    def state(self, name: str, dtype: DType = DType.F32) -> Tensor:
        """A vector that starts as zeros, is kept from update to update, and is in checkpoints."""
        if dtype == DType.F32:
            return self._work._lend(False, abi.work_shard_state, self._index, encode(name))
        return self._work._lend(False, abi.work_shard_typed_state, self._index, encode(name), dtype)

    def parameter_state(self, name: str, shape: Sequence[int], dtype: DType = DType.F32) -> Tensor:
        """The same in any shape, for the whole parameter. Its shards must keep their copies alike."""
        layout = dtype, len(shape), dimensions(shape)
        return self._work._lend(False, abi.work_parameter_state, self._index, encode(name), *layout)
