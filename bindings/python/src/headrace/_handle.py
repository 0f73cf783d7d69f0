"""Who frees a C handle, and how a wait for peers stays open to Ctrl-C."""

from __future__ import annotations

import ctypes
import math
import os
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn, TypeVar

from ._dlpack import release_exports
from .errors import OrderError

if TYPE_CHECKING:
    from typing_extensions import Self

POLL_MILLISECONDS = 100

Returned = TypeVar("Returned")


class Binding(NamedTuple):
    """What the host's memory is the home of. Only a layer's buffer has a `layer`."""

    name: str
    is_parameter: bool
    layer: int | None = None


class Pointer(ctypes.c_void_p):
    """Frees a handle once nothing refers to it: no object, no call in progress, no lent tensor."""

    def __init__(self, free: Callable[[int], None]) -> None:
        super().__init__()
        self.free, self.maker = free, os.getpid()
        # The host's memory that an engine uses: until its layer moves, and until it returns a ticket.
        self.bound: dict[Binding, object] = {}
        self.attached: dict[int, object] = {}
        # Whether something may still be reading memory that the engine's next move overwrites.
        self.may_have_readers = False

    def release(self, process: Callable[[], int] = os.getpid) -> None:
        # A forked child, such as a loader's worker, shares the sockets and lacks the threads.
        if self.value and process() == self.maker:
            address, self.value = self.value, None
            self.free(address)

    __del__ = release


def make(free: Callable[[int], None], function: Callable[..., Any], *arguments: object) -> Pointer:
    """Calls a function whose last parameter receives a new handle."""
    pointer = Pointer(free)
    function(*arguments, ctypes.byref(pointer))
    return pointer


class Handle:
    """Freed by `free`, by the end of a `with` block, or with the object."""

    _held: Pointer | None = None

    @classmethod
    def _of(cls, pointer: Pointer) -> Self:
        handle = cls.__new__(cls)
        handle._held = pointer
        return handle

    @property
    def _pointer(self) -> Pointer:
        pointer = self._held
        if pointer is None:
            raise OrderError(f"the {type(self).__name__} has been freed")
        return pointer

    def free(self) -> None:
        """Ends the use of this object. Memory that it has lent stays until its arrays are gone."""
        self._held = None
        release_exports()

    def __del__(self, release: Callable[[], None] = release_exports) -> None:
        release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.free()

    def __reduce__(self) -> NoReturn:
        raise TypeError(f"a {type(self).__name__} cannot be copied or pickled")


def time_slices(timeout: float | None) -> Iterator[int]:
    """Cuts a wait into milliseconds. Python handles signals between the pieces."""
    deadline = math.inf if timeout is None else time.monotonic() + timeout
    while (left := 1000 * (deadline - time.monotonic())) > POLL_MILLISECONDS:
        yield POLL_MILLISECONDS
    yield max(math.ceil(left), 0)


def interruptibly(
    call: Callable[[], Returned], cancel: Callable[[], object] | None = None
) -> Returned:
    """Makes a blocking call that has no timeout on another thread, so that this one sees signals.

    If a signal's handler raises, `cancel` ends the call. Without one it is left to its deadline.
    """
    if threading.current_thread() is not threading.main_thread():
        return call()
    outcome: Future[Returned] = Future()

    def run() -> None:
        try:
            outcome.set_result(call())
        except BaseException as error:  # noqa: BLE001 (The caller raises it.)
            outcome.set_exception(error)

    thread = threading.Thread(target=run, name="headrace-wait", daemon=True)
    thread.start()
    try:
        while thread.is_alive():
            # A signal that another thread receives would not end an endless wait.
            thread.join(POLL_MILLISECONDS / 1000)
    except BaseException:
        if cancel is not None:
            cancel()
            outcome.exception()
        raise
    return outcome.result()
