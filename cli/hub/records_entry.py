"""A record as a reader gives it, and the errors that the user sees."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

# Bounds the memory that a missing quote or line end can take.
LONGEST_RECORD = 64 << 20
TOO_LONG = f"it is longer than {LONGEST_RECORD >> 20} million characters"


class DataError(Exception):
    """Its message is for the user."""


class BadRecord(Exception):
    """The cause alone. Whoever knows the record's place adds that."""


@dataclass(frozen=True)
class Entry:
    number: int  # Its line, or what else the file's records are counted in.
    place: str
    value: object


@contextmanager
def blame(place: str) -> Iterator[None]:
    try:
        yield
    except BadRecord as error:
        raise DataError(f"{place}: {error}") from error
    except RecursionError as error:
        raise DataError(f"{place}: it is nested too deeply") from error


def check_characters(text: str) -> None:
    """Files are decoded so that a wrong byte gets this far, where its place is known."""
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise BadRecord(
            "it has a byte that is not UTF-8, or half of a surrogate pair; save the file as UTF-8"
        ) from error
