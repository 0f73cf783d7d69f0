"""Reads JSON Lines, and JSON that is laid out freely, one record at a time."""

import json
import re
from collections.abc import Iterator
from typing import TextIO

from records_entry import LONGEST_RECORD, TOO_LONG, BadRecord, DataError, Entry, blame

# Files that were joined have a byte order mark anywhere.
BLANKS = " \t\n\ufeff"
NOT_BLANK = re.compile(f"[^{BLANKS}]")
BLOCK = 1 << 16


def numbered_lines(text: TextIO, path: str) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(iter(lambda: text.readline(LONGEST_RECORD), ""), start=1):
        if len(line) == LONGEST_RECORD:
            raise DataError(f"{path}, line {number}: {TOO_LONG}; give each record a line")
        yield number, line.lstrip("\ufeff")


def read_lines(text: TextIO, path: str) -> Iterator[Entry]:
    for number, line in numbered_lines(text, path):
        if line.strip(BLANKS):
            place = f"{path}, line {number}"
            with blame(place):
                value = _parse_line(line.rstrip(BLANKS))
            yield Entry(number, place, value)


def _parse_line(line: str) -> object:
    try:
        return json.loads(line)
    except json.JSONDecodeError as error:
        raise BadRecord(
            f"it is not valid JSON ({error.msg}: column {error.colno}); each line must hold one "
            "whole record"
        ) from error


class _Cursor:
    """A place in a text, of which it holds only what one value needs."""

    def __init__(self, text: TextIO) -> None:
        self._text = text
        self._decoder = json.JSONDecoder()
        self._buffer = ""
        self._index = 0
        self.line = 1

    def peek(self) -> str:
        """Goes to the next character that is not blank. Empty at the end."""
        while not (found := NOT_BLANK.search(self._buffer, self._index)):
            self._move_to(len(self._buffer))
            if not self._read_more():
                return ""
        self._move_to(found.start())
        return found[0]

    def accept(self, character: str) -> bool:
        is_there = self.peek() == character
        self._index += is_there
        return is_there

    def value(self) -> object:
        while True:
            try:
                value, end = self._decoder.raw_decode(self._buffer, self._index)
            except json.JSONDecodeError as error:
                line = self.line + self._buffer.count("\n", self._index, error.pos)
                # The buffer may end inside a string, a number, an escape or a word.
                is_near_end = error.pos > len(self._buffer) - 16
                may_go_on = is_near_end or error.msg.startswith("Unterminated")
                if not (may_go_on and self._read_more()):
                    raise BadRecord(f"it is not valid JSON ({error.msg}: line {line})") from error
            else:
                self._move_to(end)
                return value

    def _move_to(self, index: int) -> None:
        self.line += self._buffer.count("\n", self._index, index)
        self._index = index

    def _read_more(self) -> bool:
        kept = self._buffer[self._index :]
        if len(kept) > LONGEST_RECORD:
            raise BadRecord(TOO_LONG)
        # Doubling keeps the parsing of a long record linear.
        more = self._text.read(max(BLOCK, len(kept)))
        self._buffer, self._index = kept + more, 0
        return bool(more)


def read_values(text: TextIO, path: str) -> Iterator[Entry]:
    """The elements of arrays, and objects that follow each other, however they are indented."""
    cursor = _Cursor(text)
    for number, _ in enumerate(_go_to_each_value(cursor, path), start=1):
        place = f"{path}, line {cursor.line} (record {number})"
        with blame(place):
            value = cursor.value()
        yield Entry(number, place, value)


def _go_to_each_value(cursor: _Cursor, path: str) -> Iterator[None]:
    while cursor.peek():
        if not cursor.accept("["):
            yield
            continue
        while not cursor.accept("]"):
            if not cursor.peek():
                raise DataError(f"{path}, line {cursor.line}: the file ends inside its JSON array")
            yield
            if not cursor.accept(",") and cursor.peek() not in ("]", ""):
                raise DataError(f"{path}, line {cursor.line}: a comma is missing between records")
