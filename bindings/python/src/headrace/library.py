"""Facts about the library that is loaded."""

import itertools
from collections.abc import Callable

from ._abi import abi, decode, encode, written_line


def version() -> str:
    return decode(abi.library_version())


def _listed(name_at: Callable[[int], bytes]) -> list[str]:
    return [decode(name) for name in itertools.takewhile(bool, map(name_at, itertools.count()))]


def timer_names() -> list[str]:
    return _listed(abi.library_timer_name)


def schedule_names() -> list[str]:
    """The fixed schedules, simplest first."""
    return _listed(abi.library_schedule_name)


def describe_backend(name: str) -> str:
    """One line about "cpu", "cuda" or "ucx". Raises with the reason if it cannot be used."""
    return written_line(abi.library_describe_backend, encode(name))
