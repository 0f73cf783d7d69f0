"""Headrace's failures, with one class for each of the ABI's codes."""

from typing import ClassVar

from . import _raw


class Error(Exception):
    """Any failure. `rank` is where it began, or None if it concerns only the call."""

    code: ClassVar[int] = _raw.HEADRACE_OK

    def __init__(self, message: str, rank: int | None = None) -> None:
        super().__init__(message)
        self.rank = rank


class ArgumentError(Error, ValueError):
    """A wrong or out-of-range argument."""

    code = _raw.HEADRACE_ERROR_ARGUMENT


class OrderError(Error, RuntimeError):
    """A call that is not valid in the object's present state."""

    code = _raw.HEADRACE_ERROR_ORDER


class BusyError(Error, RuntimeError):
    """Another thread is changing the same object."""

    code = _raw.HEADRACE_ERROR_BUSY


class ConfigError(Error, ValueError):
    """A setting is unknown, malformed or contradicts another."""

    code = _raw.HEADRACE_ERROR_CONFIG


class FileError(Error, OSError):
    """A file is missing, damaged or cannot be written."""

    code = _raw.HEADRACE_ERROR_FILE


class MismatchError(Error):
    """Two ranks disagree."""

    code = _raw.HEADRACE_ERROR_MISMATCH


class DeadlineError(Error, TimeoutError):
    """A wait reached its deadline."""

    code = _raw.HEADRACE_ERROR_TIMEOUT


class CancelledError(Error):
    """A host cancelled or freed its engine in a run, or a queue is closed or its job has failed."""

    code = _raw.HEADRACE_ERROR_CANCELLED


class PeerError(Error):
    """A rank was lost, or sent something malformed."""

    code = _raw.HEADRACE_ERROR_PEER


class HostError(Error):
    """A host failed its work."""

    code = _raw.HEADRACE_ERROR_HOST


class OutOfMemoryError(Error, MemoryError):
    """Memory ran out."""

    code = _raw.HEADRACE_ERROR_MEMORY


class UnavailableError(Error):
    """A library, back end or system resource cannot be had."""

    code = _raw.HEADRACE_ERROR_UNAVAILABLE


class GradientOverflowError(Error, OverflowError):
    """Gradients are not finite, step after step; or weights to be saved are not."""

    code = _raw.HEADRACE_ERROR_OVERFLOW


class InternalError(Error):
    """A fault in Headrace itself."""

    code = _raw.HEADRACE_ERROR_INTERNAL


BY_CODE = {kind.code: kind for kind in Error.__subclasses__()}


def describe(error: BaseException) -> str:
    """For the other ranks."""
    return f"{type(error).__name__}: {error}".removesuffix(": ")
