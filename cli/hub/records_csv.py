"""Reads CSV and TSV, whose header tells the separator."""

import csv
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import TextIO

from records_entry import LONGEST_RECORD, BadRecord, DataError, Entry, blame
from records_fields import FIELDS, KINDS, WANTED_FIELDS, field_name, kind_of, list_in
from records_json import numbered_lines

SEPARATORS = ",;\t|"
# In a file of one column, a comma is text.
NO_SEPARATOR = "\x1f"
MOST_TITLE_LINES = 50
MESSAGES = re.compile(r"""\[\s*\{\s*["'](role|content|from|value)["']\s*:""")


@dataclass(frozen=True)
class Header:
    names: list[str]
    separator: str
    # Spaces in a cell are text, unless the header shows that the file is typed with them.
    has_leading_spaces: bool
    has_trailing_spaces: bool


def header_in(line: str) -> Header | None:
    line = line.removesuffix("\n")
    for separator in NO_SEPARATOR + SEPARATORS:
        cells = line.split(separator)
        names = [field_name(cell.strip().strip('"')) for cell in cells]
        is_one_name = separator != NO_SEPARATOR or not set(line) & set(SEPARATORS)
        if is_one_name and kind_of(names):
            return Header(
                names,
                separator,
                has_leading_spaces=any(cell.startswith(" ") for cell in cells),
                has_trailing_spaces=line.endswith(" "),
            )
    return None


def read_table(text: TextIO, path: str) -> Iterator[Entry]:
    lines = numbered_lines(text, path)
    header = next(
        filter(None, (header_in(line) for _, line in islice(lines, MOST_TITLE_LINES))), None
    )
    if header is None:
        raise DataError(
            f"{path}: none of its first {MOST_TITLE_LINES} lines is a header that names "
            f"{WANTED_FIELDS}; add one, or rename the columns"
        )
    for name in FIELDS:
        if header.names.count(name) > 1:
            raise DataError(f"{path}: its header has two columns called `{name}`")
    csv.field_size_limit(LONGEST_RECORD)
    for number, line in lines:
        place = f"{path}, line {number}"
        with blame(place):
            cells = _cells(line, lines, header)
            # Files that were joined have their header again.
            if not "".join(cells).strip() or list(map(field_name, cells)) == header.names:
                continue
            fields = _fields(cells, header.names)
        yield Entry(number, place, fields)


def _cells(first: str, later: Iterator[tuple[int, str]], header: Header) -> list[str]:
    def lines() -> Iterator[str]:
        line: str | None = first
        quotes = 0
        while line is not None:
            quotes += line.count('"')
            bare = line.rstrip(" \n")
            ends_in_closing_quote = bare.endswith('"') and quotes % 2 == 0
            yield bare + "\n" if header.has_trailing_spaces or ends_in_closing_quote else line
            _, line = next(later, (0, None))

    rows = csv.reader(
        lines(), delimiter=header.separator, skipinitialspace=header.has_leading_spaces, strict=True
    )
    try:
        return next(rows)
    except csv.Error as error:
        raise BadRecord(
            "a cell that begins with a quote does not end with one; put the whole cell in quotes, "
            "and double those inside it"
        ) from error


def _fields(cells: list[str], names: list[str]) -> dict[str, object]:
    # Spreadsheets pad rows, and the header too, with empty cells.
    width = max(index for index, name in enumerate(names, start=1) if name)
    if len(cells) < width or "".join(cells[width:]).strip():
        raise BadRecord(
            f"the header has {width} columns, but this row has {len(cells)}; put a cell in quotes "
            "if it holds the separator or a line end"
        )
    filled = [name for name, cell in zip(names, cells, strict=False) if cell]
    if not kind_of(filled):
        empty = next(name for name in KINDS[str(kind_of(names))] if name not in filled)
        raise BadRecord(f"its `{empty}` is empty")
    if sorted(map(field_name, cells)) == sorted(names):
        raise BadRecord("it is a second header, with the columns in another order")
    return {
        name: list_in(cell, name)
        if name in ("prompt", "completion") and MESSAGES.match(cell)
        else cell
        for name, cell in zip(names, cells, strict=False)
        if cell
    }
