"""The files of records that the command's Python reads: JSON, JSON Lines, CSV and TSV.

An input's first line is the file's name, and the rest is its contents.
"""

import gzip
import zlib
from pathlib import Path

from records_entry import DataError, blame
from records_fields import Conversation, Sample, Tokens, sample_of
from records_files import Records, open_data

NAMES = (b"data.csv", b"data.json", b"data.jsonl")

# The command explains these itself.
DAMAGE = (gzip.BadGzipFile, zlib.error, EOFError, UnicodeError)


def check(sample: Sample) -> None:
    """What the tokenizer and the writer of tokens rely on."""
    if isinstance(sample, Tokens):
        assert len(sample.ids) == len(sample.labels)
        assert all(abs(token) < 1 << 31 for token in sample.ids + sample.labels)
    elif isinstance(sample, Conversation):
        assert {sample.messages[index]["role"] for index in sample.labelled} == {"assistant"}
        assert all(isinstance(message["content"], str) for message in sample.messages)


def count_records(path: Path) -> int:
    count = 0
    with open_data(str(path), False, path.parent) as data:
        for entry in data.entries if isinstance(data, Records) else []:
            with blame(entry.place):
                check(sample_of(entry.value))
            count += 1
    return count


def read_records(data: bytes, folder: Path) -> bool:
    """Whether the input is accepted. Any error but a refusal that names the file is a fault."""
    name, _, contents = data.partition(b"\n")
    # Parquet is parsed by pyarrow.
    if contents.startswith(b"PAR1"):
        return False
    path = folder / (name.decode() if name in NAMES else "data")
    path.write_bytes(contents)
    try:
        return count_records(path) > 0
    except DataError as error:
        assert str(error).startswith(str(path))
    except DAMAGE:
        pass
    return False
