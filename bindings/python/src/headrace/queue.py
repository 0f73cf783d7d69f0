"""Micro-batches on their way from the host's loader to the first stage."""

from collections.abc import Mapping

from ._abi import abi, encode
from ._handle import Handle, make, time_slices
from .errors import DeadlineError
from .tensor import TensorLike, readable


class Batch(Handle):
    """The tensors of one micro-batch. The name None is layer 0's unnamed input."""

    def __init__(self, tensors: Mapping[str | None, TensorLike] | None = None) -> None:
        self._held = make(abi.batch_free, abi.batch_new)
        for name, tensor in (tensors or {}).items():
            self[name] = tensor

    def __setitem__(self, name: str | None, tensor: TensorLike) -> None:
        """Copies a tensor in CPU memory."""
        abi.batch_set(self._pointer, encode(name), readable(tensor))

    def set_samples(self, samples: int) -> None:
        """The default is train_micro_batch_size_per_gpu."""
        abi.batch_set_samples(self._pointer, samples)

    def set_tokens(self, tokens: int) -> None:
        abi.batch_set_tokens(self._pointer, tokens)


class Queue(Handle):
    """Any threads may use a queue at once.

    A run starts once it holds the run's micro-batches, a promise of them, or the end of the data.
    """

    def __init__(self, capacity: int) -> None:
        self._held = make(abi.queue_free, abi.queue_new, capacity)

    def push(self, batch: Batch, timeout: float | None = None) -> None:
        """Moves a batch's contents in. Waits for room, for at most `timeout` seconds.

        If the queue is full and the job has failed, it raises CancelledError, quoting the cause.
        """
        for milliseconds in time_slices(timeout):
            try:
                return abi.queue_push(self._pointer, batch._pointer, milliseconds)
            except DeadlineError:
                continue
        raise DeadlineError(f"the queue stayed full, at {self.size} micro-batches, for {timeout} s")

    def end_data(self) -> None:
        """Marks the end of the data. Once a run has reported it, the queue serves again."""
        abi.queue_end_data(self._pointer)

    def promise(self, count: int) -> None:
        """Promises more pushes, so that a run can start early."""
        abi.queue_promise(self._pointer, count)

    def close(self) -> None:
        """Makes every push, waiting or later, raise CancelledError: this stops a loader thread."""
        abi.queue_close(self._pointer)

    @property
    def size(self) -> int:
        """The micro-batches that wait."""
        return abi.queue_size(self._pointer)

    @property
    def consumed(self) -> int:
        """The micro-batches that runs have taken."""
        return abi.queue_consumed(self._pointer)
