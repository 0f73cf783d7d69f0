"""One rank's share of a pipeline."""

import contextlib
import ctypes
import enum
import itertools
import sys
from collections.abc import Callable, Iterator, Sequence
from ctypes import byref
from typing import Any, Literal

from . import _raw
from ._abi import StrPath, abi, decode, encode, output
from ._dlpack import DLDevice, DLTensor, release_holds
from ._exit import finish_save_at_exit
from ._handle import POLL_MILLISECONDS, Binding, Handle, Returned, interruptibly, make, time_slices
from ._interrupts import Interrupts
from ._readers import await_readers
from .checkpoint import Checkpoint
from .config import Config
from .errors import ArgumentError, Error
from .graph import Graph
from .group import Group
from .queue import Queue
from .result import Result, known
from .tensor import Device, Tensor, TensorLike, readable, writable
from .work import Work
from .world import World

Axis = Literal["stage", "replica"]

_ENDLESS = itertools.repeat(POLL_MILLISECONDS)


class RunFlag(enum.IntFlag):
    NONE = 0
    NO_LOSS_BROADCAST = _raw.HEADRACE_RUN_NO_LOSS_BROADCAST
    KEEP_LOSSES = _raw.HEADRACE_RUN_KEEP_LOSSES
    KEEP_OUTPUTS = _raw.HEADRACE_RUN_KEEP_OUTPUTS
    NO_LOSS = _raw.HEADRACE_RUN_NO_LOSS
    TRIAL = _raw.HEADRACE_RUN_TRIAL


class Boundary(enum.IntEnum):
    """When a run closes the accumulation window."""

    AUTOMATIC = _raw.HEADRACE_BOUNDARY_AUTOMATIC
    HOLD = _raw.HEADRACE_BOUNDARY_HOLD
    CLOSE = _raw.HEADRACE_BOUNDARY_CLOSE


class LayerChange(enum.IntEnum):
    """What a move did with a layer, as this rank sees it."""

    NONE = 0
    GAINED = _raw.HEADRACE_LAYER_GAINED
    LOST = _raw.HEADRACE_LAYER_LOST


class LoadFlag(enum.IntFlag):
    IF_PRESENT = _raw.HEADRACE_LOAD_IF_PRESENT
    WEIGHTS_ONLY = _raw.HEADRACE_LOAD_WEIGHTS_ONLY
    NEW_OPTIMIZER = _raw.HEADRACE_LOAD_NEW_OPTIMIZER
    NEW_SCHEDULER = _raw.HEADRACE_LOAD_NEW_SCHEDULER
    NOT_STRICT = _raw.HEADRACE_LOAD_NOT_STRICT


def _found(answer: int, question: str) -> int:
    if answer < 0:
        raise ArgumentError(f"there is no {question}")
    return answer


class Engine(Handle):
    """Decides what runs when, moves the tensors, reduces the gradients, updates and keeps count.

    All ranks make it together, from the same config and graph. A failure on any rank ends the job:
    every later call on every rank raises the first cause.

    Once it has begun to train, a first Ctrl-C calls `request_stop`. The next training after the
    step that tells of it raises KeyboardInterrupt, on all ranks. A second Ctrl-C raises at once.
    """

    def __init__(self, world: World, config: Config, graph: Graph) -> None:
        handles = world._pointer, config._pointer, graph._pointer
        self._held = world._wait(lambda: make(abi.engine_free, abi.engine_new, *handles))
        self._interrupts = Interrupts(self._pointer)
        self._is_running, self._followed_moves = False, 0

    def free(self) -> None:
        """Cancels the job if a run is in progress."""
        if self._held is not None and not self.is_done:
            self.cancel()
        self._interrupts.release()
        super().free()

    def _wait(self, call: Callable[[], Returned]) -> Returned:
        with self._interrupts.waiting():
            return interruptibly(call, self.cancel)

    # The layout.

    def axis_size(self, axis: Axis) -> int:
        return _found(abi.engine_axis_size(self._pointer, encode(axis)), f"axis {axis!r}")

    def axis_index(self, axis: Axis, rank: int | None = None) -> int:
        """A rank's index along an axis; by default, this rank's."""
        if rank is None:
            return _found(abi.engine_axis_index(self._pointer, encode(axis)), f"axis {axis!r}")
        index = abi.engine_rank_index(self._pointer, rank, encode(axis))
        return _found(index, f"axis {axis!r} or no rank {rank}")

    def rank_along(self, rank: int, axis: Axis, index: int) -> int:
        """The rank that is like `rank`, but at `index` along the axis."""
        other = abi.engine_rank_along(self._pointer, rank, encode(axis), index)
        return _found(other, f"rank like {rank} at {axis} {index}")

    def group(self, axis: Axis | None = None) -> Group:
        """The ranks that differ from this one only along an axis; by default, all ranks."""
        return Group(self, self.cancel, abi.engine_group, encode(axis))

    @property
    def device(self) -> Device:
        device = DLDevice()
        abi.engine_device(self._pointer, byref(device))
        return Device(device.device_type, device.device_id)

    @property
    def schedule(self) -> str:
        return decode(abi.engine_schedule(self._pointer))

    @property
    def expected_seconds(self) -> float | None:
        """A step's simulated forwards and backwards, if the layers' costs were measured."""
        return known(abi.engine_expected_seconds(self._pointer))

    def layer_chunk(self, layer: int) -> int:
        return _found(abi.engine_layer_chunk(self._pointer, layer), f"layer {layer}")

    def layer_stage(self, layer: int) -> int:
        return _found(abi.engine_layer_stage(self._pointer, layer), f"layer {layer}")

    def owns_layer(self, layer: int) -> bool:
        return bool(abi.engine_owns_layer(self._pointer, layer))

    # Moving layers, which needs Allowance.MOVES. All ranks move them together, between windows.

    def rebalance(self, steps_left: int | None = None) -> bool:
        """Moves layers if the ranks' speeds have changed for good and that repays, and says so.

        Call it after every step, as a `Job` does.
        """
        arguments = self._pointer, -1 if steps_left is None else steps_left
        has_moved = self._wait(lambda: output(abi.engine_rebalance, arguments, ctypes.c_int32))
        self._follow_moves()
        return bool(has_moved)

    def move_layers(self, partition: Sequence[int]) -> None:
        """Gives each chunk its number of layers. If that is refused, nothing has changed."""
        counts = (ctypes.c_int32 * len(partition))(*partition)
        if list(counts) != list(partition):
            raise ArgumentError(f"{list(partition)} is no list of numbers of layers")
        self._wait(lambda: abi.engine_move_layers(self._pointer, len(counts), counts))
        self._follow_moves()

    def layer_change(self, layer: int) -> LayerChange:
        """Of the latest move."""
        return LayerChange(_found(abi.engine_layer_change(self._pointer, layer), f"layer {layer}"))

    @property
    def move_description(self) -> str:
        """What the latest move did and why. It is empty before the first."""
        return decode(abi.engine_move_description(self._pointer))

    def _follow_moves(self) -> None:
        """Lets go of lost layers' memory. Earlier items' arrays keep the dictionary that has it."""
        if (moves := self.counter("moves")) != self._followed_moves:
            self._followed_moves, bound = moves, self._pointer.bound
            self._pointer.bound = {key: bound[key] for key in filter(self._still_uses, bound)}

    def _still_uses(self, binding: Binding) -> bool:
        if not binding.is_parameter:
            return binding.layer is None or self.owns_layer(binding.layer)
        try:
            self.parameter(binding.name)
        except ArgumentError:
            return False
        return True

    # Parameters.

    def parameter(self, name: str) -> Tensor:
        """A parameter of this rank's, zeros at first. Its first holder's values win.

        If its layer moves away, the tensor keeps the values that it had then.
        """
        return self._lend_parameter(name, self._pointer)

    def _lend_parameter(self, name: str, *kept_alive: object) -> Tensor:
        view, pointer = DLTensor(), self._pointer
        abi.engine_parameter(pointer, encode(name), byref(view))
        held = make(abi.hold_free, abi.engine_hold_parameter, pointer, encode(name))
        return Tensor(view, (held, pointer.bound.get(Binding(name, is_parameter=True)), kept_alive))

    def bind_parameter(self, name: str, memory: TensorLike) -> None:
        """Makes the host's contiguous memory a parameter's home, before the first run.

        Updates overwrite it, so an immutable array, such as JAX's, is refused.
        """
        self._borrow(abi.engine_bind_parameter, Binding(name, is_parameter=True), memory)

    @property
    def pages_parameters(self) -> bool:
        """Whether only work items lend parameters, so that the two methods above raise."""
        return bool(abi.engine_pages_parameters(self._pointer))

    def set_parameter(self, name: str, values: TensorLike | None) -> None:
        """All replicas of a stage call it, to write a parameter from the first one's CPU memory."""
        arguments = encode(name), None if values is None else readable(values)
        await_readers()
        self._wait(lambda: abi.engine_set_parameter(self._pointer, *arguments))

    def add_buffer(self, name: str, memory: TensorLike) -> None:
        """Has the host's contiguous memory saved and loaded under a model-wide name.

        Each replica's copy is saved. After a load, this fills it at once if that checkpoint has
        it; or raises, if a run has come between.
        """
        self._borrow(abi.engine_add_buffer, Binding(name, is_parameter=False), memory)

    def add_layer_buffer(self, layer: int, name: str, memory: TensorLike) -> None:
        """The same for one that moves with a layer.

        A rank that gains the layer calls it before anything else runs, and gets the buffer's values.
        """
        self._borrow(abi.engine_add_layer_buffer, Binding(name, False, layer), memory)

    def _borrow(self, function: Callable[..., Any], binding: Binding, memory: TensorLike) -> None:
        tensor, layers = writable(memory), [] if binding.layer is None else [binding.layer]
        function(self._pointer, *layers, encode(binding.name), tensor)
        self._pointer.bound[binding] = tensor

    def reload_parameters(self) -> None:
        """All ranks say, between windows, that the host has overwritten parameters."""
        abi.engine_reload_parameters(self._pointer)

    def release_memory(self) -> None:
        """Between runs, frees the memory that the engine keeps for later ones."""
        abi.engine_release_memory(self._pointer)

    def fetch_parameter(self, name: str, destination: TensorLike | None, root: int = 0) -> None:
        """All ranks call it, to copy any parameter into `root`'s contiguous CPU memory."""
        arguments = encode(name), root, None if destination is None else writable(destination)
        self._wait(lambda: abi.engine_fetch_parameter(self._pointer, *arguments))

    def fetch_elements(
        self, name: str, first: int, count: int, destination: TensorLike | None, root: int = 0
    ) -> None:
        """The same for `count` of its elements, from `first`, into a vector."""
        view = None if destination is None else writable(destination)
        arguments = (encode(name), first, count, root, view)
        self._wait(lambda: abi.engine_fetch_elements(self._pointer, *arguments))

    # Live controls. All ranks call these alike, between windows, and checkpoints keep what they set.

    @property
    def learning_rate(self) -> float:
        """The rate that the next update will have."""
        return abi.engine_learning_rate(self._pointer)

    def set_learning_rate(self, rate: float | None) -> None:
        """Replaces the config's rate and scheduler. None goes back to them."""
        if rate is None:
            abi.engine_unset_learning_rate(self._pointer)
        else:
            abi.engine_set_learning_rate(self._pointer, rate)

    def set_scheduler_length(self, steps: int) -> None:
        """Replaces scheduler.params.total_num_steps."""
        abi.engine_set_scheduler_length(self._pointer, steps)

    def set_frozen(self, name: str, frozen: bool) -> None:
        """For a parameter of any stage, or all that match a shell wildcard. Its state is kept."""
        abi.engine_set_frozen(self._pointer, encode(name), bool(frozen))

    def is_frozen(self, name: str) -> bool:
        return bool(output(abi.engine_is_frozen, (self._pointer, encode(name)), ctypes.c_int32))

    # Running.

    def train(
        self,
        queue: Queue | None,
        compute: Callable[[Work], object],
        limit: int | None = None,
        *,
        flags: RunFlag = RunFlag.NONE,
    ) -> Result:
        """One whole run, of a step's micro-batches by default. `compute` gets each item."""
        self.begin_training(queue, limit, flags=flags)
        return self._complete(compute, self.items())

    def evaluate(
        self,
        queue: Queue | None,
        compute: Callable[[Work], object],
        limit: int | None = None,
        *,
        flags: RunFlag = RunFlag.NONE,
    ) -> Result:
        """Like `train`, with forwards only. It changes no training state."""
        self.begin_evaluation(queue, limit, flags=flags)
        return self._complete(compute, self.items())

    def time_layers(
        self, graph: Graph, queue: Queue | None, compute: Callable[[Work], object], limit: int = 3
    ) -> None:
        """Gives `graph` its layers' times, by which a new engine then plans. It trains nothing."""
        self.train(queue, compute, limit, flags=RunFlag.TRIAL).write_costs(graph)

    def _complete(self, compute: Callable[[Work], object], items: Iterator[Work]) -> Result:
        try:
            for work in items:
                with work:
                    compute(work)
        except BaseException:
            # Or the other ranks would wait for a run that nobody drives.
            with contextlib.suppress(Error):
                if not self.is_done:
                    self.cancel()
            raise
        return self.result()

    def begin_training(
        self, queue: Queue | None, limit: int | None = None, *, flags: RunFlag = RunFlag.NONE
    ) -> None:
        """Begins a run for `next` or `items`. Only the owner of layer 0 needs a queue."""
        self._interrupts.before_training()
        self._begin(abi.engine_begin_training, queue, limit, flags)

    def begin_evaluation(
        self, queue: Queue | None, limit: int | None = None, *, flags: RunFlag = RunFlag.NONE
    ) -> None:
        self._begin(abi.engine_begin_evaluation, queue, limit, flags)

    def _begin(
        self, begin: Callable[..., Any], queue: Queue | None, limit: int | None, flags: RunFlag
    ) -> None:
        limit = self.accumulation_steps if limit is None else limit
        await_readers()
        begin(self._pointer, queue and queue._pointer, limit, flags)
        self._interrupts.begin_run(is_training=begin is abi.engine_begin_training)
        self._is_running = True

    def next(self, timeout: float | None = None) -> Work | None:
        """The next item; or None once the run is done, or after `timeout` seconds."""
        pointer, item = self._pointer, ctypes.c_void_p()
        release_holds()
        if "jax" in sys.modules and (pointer.may_have_readers or abi.engine_is_boundary(pointer)):
            pointer.may_have_readers = False
            await_readers()
        for milliseconds in _ENDLESS if timeout is None else time_slices(timeout):
            try:
                abi.engine_next(pointer, milliseconds, byref(item))
            except Error:
                self._end_run(has_result=False)
                raise
            if pointer.attached:
                self._drop_released()
            if item.value:
                return Work(item.value, pointer)
            if abi.engine_is_done(pointer):
                self._end_run(has_result=True)
                break
        return None

    def _end_run(self, has_result: bool) -> None:
        if self._is_running:
            self._is_running = False
            self._interrupts.end_run(self.result()._stop_reason() if has_result else 0)

    def items(self) -> Iterator[Work]:
        """The rest of the run's items, each of which the caller must hand back."""
        return iter(self.next, None)

    def _drop_released(self) -> None:
        ticket = ctypes.c_uint64()
        while abi.engine_take_released(self._pointer, byref(ticket)):
            del self._pointer.attached[ticket.value]

    @property
    def is_done(self) -> bool:
        """Whether no run is in progress."""
        return bool(abi.engine_is_done(self._pointer))

    def result(self) -> Result:
        """The result of the run that ended last."""
        result = Result._of(make(abi.result_free, abi.engine_result, self._pointer))
        result._interrupts = self._interrupts
        return result

    def request_stop(self, reason: int = 1) -> None:
        """Makes `should_stop` true in all ranks' results, from the same step on.

        Any rank may ask, from any thread or a signal's handler. `reason` is from 1 to 255.
        """
        abi.engine_request_stop(self._pointer, reason)

    def cancel(self) -> None:
        """Ends the job: every rank gets a CancelledError. Safe from any thread."""
        abi.engine_cancel(self._pointer)

    # The accumulation boundary.

    def set_boundary(self, rule: Boundary) -> None:
        """All ranks choose alike, between runs, when windows close."""
        abi.engine_set_boundary(self._pointer, rule)

    @property
    def is_boundary(self) -> bool:
        """In a run, that of the latest item; else whether one micro-batch would close the window."""
        return bool(abi.engine_is_boundary(self._pointer))

    @property
    def accumulation_steps(self) -> int:
        return abi.engine_accumulation_steps(self._pointer)

    @accumulation_steps.setter
    def accumulation_steps(self, steps: int) -> None:
        abi.engine_set_accumulation_steps(self._pointer, steps)

    # Counters.

    def counter(self, name: str) -> int:
        """Such as "steps" or "samples"."""
        return output(abi.engine_counter, (self._pointer, encode(name)), ctypes.c_int64)

    def timer(self, name: str) -> float:
        """This rank's milliseconds so far on a timer."""
        return output(abi.engine_timer, (self._pointer, encode(name)), ctypes.c_double)

    # Checkpoints. All ranks call these, between windows.

    def save(self, folder: StrPath, blob: bytes = b"", *, name: str | None = None) -> None:
        """Adds a checkpoint, with rank 0's blob. One with a name is kept, and loads by that name.

        A thread writes it while training goes on. Freeing the engine and the end of the process
        wait for it, and print any failure.
        """
        finish_save_at_exit(self._pointer)
        save, names = (abi.engine_save, []) if name is None else (abi.engine_save_named, [name])
        arguments = self._pointer, encode(folder), *map(encode, names), bytes(blob), len(blob)
        self._wait(lambda: save(*arguments))

    def await_save(self) -> None:
        """Waits until the latest checkpoint is on the disk, and raises if it failed."""
        self._wait(lambda: abi.engine_await_save(self._pointer))

    def load(
        self,
        folder: StrPath,
        *,
        name: str | None = None,
        if_present: bool = False,
        weights_only: bool = False,
        new_optimizer: bool = False,
        new_scheduler: bool = False,
        strict: bool = True,
    ) -> Checkpoint | None:
        """Loads the newest whole checkpoint, or the one named. With `if_present`, perhaps None.

        A new optimizer or scheduler starts anew. Unless `strict`, tensors that only the model or
        only the checkpoint has are passed over.
        """
        flags = if_present * LoadFlag.IF_PRESENT | weights_only * LoadFlag.WEIGHTS_ONLY
        flags |= new_optimizer * LoadFlag.NEW_OPTIMIZER | new_scheduler * LoadFlag.NEW_SCHEDULER
        flags |= 0 if strict else LoadFlag.NOT_STRICT
        load, names = (abi.engine_load, []) if name is None else (abi.engine_load_named, [name])
        arguments = self._pointer, encode(folder), *map(encode, names), flags
        await_readers()
        return Checkpoint._of(self._wait(lambda: make(abi.checkpoint_free, load, *arguments)))
