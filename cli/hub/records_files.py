"""Opens a data file, and tells which reader it needs."""

import gzip
import io
import json
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, TextIO, cast

import records_csv
import records_json
from records_entry import DataError, Entry

HEAD = 1 << 16
JSON_ENDINGS = (".json", ".jsonl", ".ndjson")
JSON_START = re.compile(r'(\[\s*)?\{\s*"[^"\n]*"\s*:')
NOT_JSON_LINES = re.compile(r"\[|\{[ \t]*\n")


@dataclass(frozen=True)
class Records:
    counted_in: str
    entries: Iterator[Entry]


@contextmanager
def open_data(path: str, is_text: bool, scratch: Path) -> Iterator[Records | TextIO]:
    """Contents count for more than a name. What holds no records is plain text."""
    with ExitStack() as stack:
        file: IO[bytes] = stack.enter_context(open(path, "rb"))
        is_packed = _head(file).startswith(b"\x1f\x8b\x08")
        if is_packed:
            file = cast(IO[bytes], stack.enter_context(gzip.open(file)))
        head = _head(file)

        if head.startswith(b"PAR1") and b"\0" in head and not is_text:
            import records_parquet  # Only this needs pyarrow.

            if is_packed:
                # Parquet is read out of order, and gzip can go back only by starting again.
                packed, file = file, stack.enter_context(tempfile.TemporaryFile(dir=scratch))
                shutil.copyfileobj(packed, file)
            yield Records("row", records_parquet.read_rows(file, path))
        else:
            encoding = json.detect_encoding(head)
            text = stack.enter_context(io.TextIOWrapper(file, encoding, "surrogateescape"))
            yield text if is_text else _records_in(text, path) or text


def _records_in(text: TextIO, path: str) -> Records | None:
    start = text.read(HEAD).lstrip(records_json.BLANKS)
    text.seek(0)
    # A stray zero does not spoil a text.
    if start.count("\0") > max(len(start) // 100, 8):
        raise DataError(f"{path} holds binary data, not text or records; unpack or convert it")

    ending = Path(path.lower().removesuffix(".gz")).suffix
    if JSON_START.match(start) or ending in JSON_ENDINGS:
        if NOT_JSON_LINES.match(start):
            return Records("record", records_json.read_values(text, path))
        return Records("line", records_json.read_lines(text, path))
    # Spreadsheets call their tab-separated files .txt.
    header = records_csv.header_in(start.partition("\n")[0])
    if ending in (".csv", ".tsv") or (header and len(header.names) > 1):
        return Records("line", records_csv.read_table(text, path))
    return None


def _head(file: IO[bytes]) -> bytes:
    head = file.read(HEAD)
    file.seek(0)
    return head
