"""Reads Parquet, a few rows at a time."""

from collections.abc import Iterator
from typing import IO

import pyarrow
import pyarrow.parquet
from records_entry import DataError, Entry
from records_fields import WANTED_FIELDS, field_name, is_read, kind_of

BATCH_ROWS = 256


def read_rows(file: IO[bytes], path: str) -> Iterator[Entry]:
    try:
        # Without these two, a whole row group would be read at once.
        table = pyarrow.parquet.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
        names = table.schema_arrow.names
        if not kind_of(list(map(field_name, names))):
            raise DataError(
                f"{path} needs the columns {WANTED_FIELDS}, but has only {', '.join(names)}"
            )
        columns = [name for name in names if is_read(field_name(name))]
        batches = table.iter_batches(BATCH_ROWS, columns=columns, use_threads=False)
        rows = (row for batch in batches for row in batch.to_pylist())
        for number, row in enumerate(rows, start=1):
            yield Entry(number, f"{path}, row {number}", _without_nulls(row))
    except pyarrow.ArrowException as error:
        raise DataError(f"cannot read {path} as Parquet: {error}") from error


def _without_nulls(value: object) -> object:
    """Parquet gives an object the keys of all in its column, which a template would print."""
    if isinstance(value, dict):
        return {key: _without_nulls(each) for key, each in value.items() if each is not None}
    if isinstance(value, list) and value and isinstance(value[0], dict):
        return list(map(_without_nulls, value))
    return value
