"""Watches how much of the GPU other processes take."""

import ctypes
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from typing import TypeVar

from bundle import IS_REHEARSAL, STAND_IN

Outcome = TypeVar("Outcome")

# The engine keeps what it has allocated, so a peak lasts far longer than this.
POLL_SECONDS = 0.02


def with_peak_bytes(job: Callable[[], Outcome]) -> tuple[Outcome, int]:
    """Also gives the most that the GPU's free memory fell while the job ran."""
    runtime = ctypes.CDLL(str(STAND_IN) if IS_REHEARSAL else "libcudart.so.13")

    def free_bytes() -> int:
        free, total = ctypes.c_size_t(), ctypes.c_size_t()
        if status := runtime.cudaMemGetInfo(ctypes.byref(free), ctypes.byref(total)):
            raise OSError(f"cudaMemGetInfo failed with {status}")
        return free.value

    before = least = free_bytes()
    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(job)
        while not wait([running], POLL_SECONDS).done:
            least = min(least, free_bytes())
    return running.result(), before - least
