"""Headrace's failures, with one class for each of the ABI's codes."""

from typing import ClassVar


class Error(Exception):
    """Any failure. `rank` is where it began, or None if it concerns only the call."""

    code: ClassVar[int] = 0

    def __init__(self, message: str, rank: int | None = None) -> None:
        super().__init__(message)
        self.rank = rank


class ArgumentError(Error, ValueError):
    """A wrong or out-of-range argument."""

    code = 1


class OrderError(Error, RuntimeError):
    """A call that is not valid in the object's present state."""

    code = 2


class BusyError(Error, RuntimeError):
    """Another thread is changing the same object."""

    code = 3


class ConfigError(Error, ValueError):
    """A setting is unknown, malformed or contradicts another."""

    code = 4


class FileError(Error, OSError):
    """A file is missing, damaged or cannot be written."""

    code = 5


class MismatchError(Error):
    """Two ranks disagree."""

    code = 6


class DeadlineError(Error, TimeoutError):
    """A wait reached its deadline."""

    code = 7


class CancelledError(Error):
    """A host cancelled or freed its engine in a run, or a queue is closed or its job has failed."""

    code = 8


class PeerError(Error):
    """A rank was lost, or sent something malformed."""

    code = 9


class HostError(Error):
    """A host failed its work."""

    code = 10


class OutOfMemoryError(Error, MemoryError):
    """Memory ran out."""

    code = 11


class UnavailableError(Error):
    """A library, back end or system resource cannot be had."""

    code = 12


class GradientOverflowError(Error, OverflowError):
    """Gradients are not finite, step after step; or weights to be saved are not."""

    code = 13


class InternalError(Error):
    """A fault in Headrace itself."""

    code = 14


BY_CODE = {kind.code: kind for kind in Error.__subclasses__()}
