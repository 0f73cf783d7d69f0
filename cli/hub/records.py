"""Tokenizes a data file into one that the data set opens, in memory that does not grow with it."""

import gzip
import struct
import zlib
from collections.abc import Iterable, Iterator
from datetime import date
from pathlib import Path
from typing import BinaryIO

from records_entry import BadRecord, DataError, Entry, blame
from records_fields import Tokens, sample_of
from records_files import Records, open_data
from records_text import encode_stream
from records_tokens import Encoder, Pending

__all__ = ["DataError", "tokenize"]

BATCH_RECORDS = 256
BATCH_CHARACTERS = 1 << 17

# As models/data/tokenized_records.cpp reads it.
RECORDS_HEADER = struct.Struct("<8sq8s")
RECORDS_SIGNATURE = b"HRrecs\0\1"
NPY_HEADER_BYTES = 128


def tokenize(
    model_folder: str,
    data_path: str,
    data_format: str | None,
    out_path: str,
    today: date | None = None,
) -> None:
    """Records become tokenized records, and plain text a .npy stream. The header is written last,
    so what a failure leaves at `out_path` cannot be opened."""
    encoder = Encoder(model_folder, today)
    try:
        with (
            open_data(data_path, data_format == "text", Path(out_path).parent) as data,
            open(out_path, "wb") as out,
        ):
            if isinstance(data, Records):
                count = _write_records(_encode_records(data.entries, encoder), data.counted_in, out)
            else:
                count = _write_stream(encode_stream(data, data_path, encoder), out)
    except (gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise DataError(f"{data_path} is a truncated or damaged gzip file: {error}") from error
    except UnicodeError as error:
        raise DataError(f"{data_path} is not valid text ({error}); save it as UTF-8") from error
    except OSError as error:
        raise DataError(f"cannot tokenize {data_path} into {out_path}: {error}") from error
    if count == 0:
        raise DataError(f"{data_path} has no records or text")


def _batches(entries: Iterable[Entry], encoder: Encoder) -> Iterator[list[tuple[Entry, Pending]]]:
    batch: list[tuple[Entry, Pending]] = []
    characters = 0
    for entry in entries:
        with blame(entry.place):
            pending = encoder.prepare(sample_of(entry.value))
        batch.append((entry, pending))
        characters += sum(map(len, pending.texts))
        if len(batch) == BATCH_RECORDS or characters >= BATCH_CHARACTERS or not pending.texts:
            yield batch
            batch, characters = [], 0
    yield batch


def _encode_records(entries: Iterable[Entry], encoder: Encoder) -> Iterator[tuple[int, Tokens]]:
    for batch in _batches(entries, encoder):
        encodings = iter(encoder.encode_all([text for _, each in batch for text in each.texts]))
        for entry, pending in batch:
            with blame(entry.place):
                tokens = pending.finish(*(next(encodings) for _ in pending.texts))
                if not tokens.ids:
                    raise BadRecord("it has no tokens")
            yield entry.number, tokens


def _write_records(records: Iterable[tuple[int, Tokens]], counted_in: str, out: BinaryIO) -> int:
    out.seek(RECORDS_HEADER.size)
    count = 0
    for number, tokens in records:
        length = len(tokens.ids)
        out.write(struct.pack(f"<qq{2 * length}i", number, length, *tokens.ids, *tokens.labels))
        count += 1
    out.seek(0)
    out.write(RECORDS_HEADER.pack(RECORDS_SIGNATURE, count, counted_in.encode()))
    return count


def _write_stream(pieces: Iterable[list[int]], out: BinaryIO) -> int:
    out.seek(NPY_HEADER_BYTES)
    count = 0
    for ids in pieces:
        out.write(struct.pack(f"<{len(ids)}I", *ids))
        count += len(ids)
    start = b"\x93NUMPY\1\0" + struct.pack("<H", NPY_HEADER_BYTES - 10)
    array = {"descr": "<u4", "fortran_order": False, "shape": (count,)}
    out.seek(0)
    out.write((start + repr(array).encode()).ljust(NPY_HEADER_BYTES - 1) + b"\n")
    return count
