"""XLA and PyTorch take every result from malloc, which by default gives large blocks back to the system.

A pipeline frees and allocates the same blocks for each micro-batch, and would spend a tenth of its
time having their pages cleared and mapped again.
"""

import os
from ctypes import c_int, c_size_t

from ._dlpack import process_function

# By their numbers in glibc's malloc.h.
_OPTIONS = {
    -1: 1 << 30,  # M_TRIM_THRESHOLD
    -2: 64 << 20,  # M_TOP_PAD: a whole heap of a thread's, or an empty one is unmapped.
    -3: 32 << 20,  # M_MMAP_THRESHOLD, at its largest.
}
_ANY_SIZE = {
    -4: 0,  # M_MMAP_MAX
    1: 0,  # M_MXFAST: the slivers that alignment leaves would keep free blocks from merging.
}
_VARIABLES = (
    "MALLOC_TRIM_THRESHOLD_",
    "MALLOC_TOP_PAD_",
    "MALLOC_MMAP_THRESHOLD_",
    "MALLOC_MMAP_MAX_",
)


def keep_freed_memory(of_any_size: bool = False) -> None:
    """For the whole process, unless the user has tuned malloc. Only the main thread's heap can hold
    blocks `of_any_size`, such as logits.
    """
    is_tuned = "glibc.malloc" in os.environ.get("GLIBC_TUNABLES", "")
    if not is_tuned and not any(name in os.environ for name in _VARIABLES):
        mallopt = process_function("mallopt", c_int, c_int, c_int)
        for option, value in (_OPTIONS | (_ANY_SIZE if of_any_size else {})).items():
            mallopt(option, value)


def give_back_freed_memory() -> None:
    process_function("malloc_trim", c_int, c_size_t)(0)
