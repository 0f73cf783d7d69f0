"""Turns a first Ctrl-C into a request to stop, on which all ranks can act at the same step."""

import contextlib
import math
import os
import signal
import threading
import time
import weakref
from collections.abc import Iterator
from types import FrameType
from typing import Any

from ._abi import abi
from ._handle import Pointer

# A launcher passes on a signal that its ranks may have got too, and on a busy machine does so late.
_IS_LAUNCHED = "HEADRACE_LAUNCHER" in os.environ or "TORCHELASTIC_RUN_ID" in os.environ
_ECHO_SECONDS = 1 if _IS_LAUNCHED else 0.2
# For so long a program may leave its engine alone before it is taken to have finished training.
_IDLE_SECONDS = 2

_DEFAULTS: dict[signal.Signals, Any] = {
    signal.SIGINT: signal.default_int_handler,
    signal.SIGTERM: signal.SIG_DFL,
}


class Interrupts:
    """One engine's. It gets SIGINT from its first training on, and SIGTERM while it has a job."""

    def __init__(self, engine: Pointer) -> None:
        self._engine, self.process = weakref.ref(engine), os.getpid()
        self.has_job = False
        self.is_heeded = False  # Whether the program has ever asked a result about stopping.
        self.is_requested = self.was_raised = False
        self._is_training = self._is_agreed = False
        self._idle_since = math.inf

    def catch(self, *numbers: signal.Signals) -> None:
        """Leaves alone a signal that the program handles or ignores."""
        if is_main_thread() and not self.was_raised:
            _catchers.add(self)
            for number in numbers:
                if signal.getsignal(number) is _DEFAULTS[number]:
                    signal.signal(number, _handle)

    def release(self) -> None:
        _catchers.discard(self)
        restore_handlers()

    def end_job(self, has_stopped: bool) -> None:
        self.has_job = False
        if has_stopped:  # That has met the request, so the next signal is a first one again.
            self.is_requested = self._is_agreed = False
        restore_handlers()

    def before_training(self) -> None:
        """A program that trains on after a Ctrl-C gets it now, on all ranks, and can still save."""
        if self._is_agreed and not (self.has_job or self.was_raised):
            # A request cannot be taken back, so later interrupts are left to Python.
            self.was_raised = True
            self.release()
            raise KeyboardInterrupt
        self.catch(signal.SIGINT)

    def begin_run(self, is_training: bool) -> None:
        self._is_training, self._idle_since = is_training, math.inf

    def end_run(self, stop_reason: int) -> None:
        self._idle_since = time.monotonic()
        if self._is_training:  # An evaluation may end inside a window, where nothing can be saved.
            self._is_agreed = stop_reason == signal.SIGINT

    @contextlib.contextmanager
    def waiting(self) -> Iterator[None]:
        self._idle_since = math.inf
        try:
            yield
        finally:
            self._idle_since = time.monotonic()

    def request_stop(self, number: int) -> None:
        self.is_requested = True
        if (engine := self._engine()) is not None:
            abi.engine_request_stop(engine, number)
        threading.Thread(target=self._interrupt_when_idle, daemon=True).start()

    def _interrupt_when_idle(self) -> None:
        """No step would tell a program that has gone on to other things."""
        while self.is_requested and not (self.has_job or self.is_heeded or self.was_raised):
            if time.monotonic() - max(self._idle_since, _first_signal_time) > _IDLE_SECONDS:
                self.was_raised = True
                os.kill(self.process, signal.SIGINT)
            time.sleep(0.1)


_catchers: weakref.WeakSet[Interrupts] = weakref.WeakSet()
_first_signal_time = -math.inf


def is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


def _takers(number: int) -> list[Interrupts]:
    if number == signal.SIGTERM:
        return [each for each in _catchers if each.has_job and each.process == os.getpid()]
    # A forked child, such as a loader's worker, has to last until its parent has stopped.
    return [e for e in _catchers if e.process == os.getpid() or e.has_job or e.is_heeded]


def _is_echo() -> bool:
    return time.monotonic() - _first_signal_time < _ECHO_SECONDS


def restore_handlers() -> None:
    """Those that no engine needs, unless an echo may still come."""
    if is_main_thread() and not _is_echo():
        for number, default in _DEFAULTS.items():
            if signal.getsignal(number) is _handle and not _takers(number):
                signal.signal(number, default)


def _handle(number: int, _frame: FrameType | None) -> None:
    global _first_signal_time
    if _is_echo():
        return
    takers = _takers(number)
    if not all(each.is_requested for each in takers):
        _first_signal_time = time.monotonic()
        for each in takers:
            if each.process == os.getpid():
                each.request_stop(number)
            else:
                each.is_requested = True
    elif number == signal.SIGINT:
        for each in takers:
            each.was_raised = True
        raise KeyboardInterrupt
    elif not takers:  # SIGTERM never cuts a job's save short: its sender has SIGKILL for that.
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)
