"""Shares a GPU's memory between the engines and a library that keeps a cache of its own."""

import threading
import traceback
from collections.abc import Callable
from ctypes import c_int32, c_int64

from ._abi import abi, outputs

_releases: list[Callable[[int], object]] = []
_lock = threading.Lock()


def share_memory(release: Callable[[int], object]) -> None:
    """From now on, `release(gpu)` is called whenever an engine of this process lacks memory there.

    It runs on a thread of its own while the engine waits, and should free what a cache holds.
    A forked child lacks that thread, so fork first.
    """
    with _lock:
        if not _releases:
            _await_request(0)
            threading.Thread(target=_serve, name="headrace-memory", daemon=True).start()
        if release not in _releases:
            _releases.append(release)


def _await_request(timeout_ms: int) -> int:
    return int(outputs(abi.memory_await_request, (timeout_ms,), c_int32, c_int64)[0])


def _serve() -> None:
    while True:
        gpu = _await_request(-1)
        for release in _releases:
            try:
                release(gpu)
            except Exception:  # noqa: BLE001 (The engine's own error follows, if it gets too little.)
                traceback.print_exc()
        abi.memory_answer_request()
