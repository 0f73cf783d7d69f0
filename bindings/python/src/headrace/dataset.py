"""Token files, as micro-batches for the built-in language models."""

import ctypes
from collections.abc import Iterator
from typing import Literal

from . import _raw
from ._abi import StrPath, abi, decode, encode, output
from ._handle import Handle, interruptibly, make
from .errors import ArgumentError
from .queue import Batch
from .world import World

_TREATMENTS = {"cut": _raw.HEADRACE_LONG_RECORDS_CUT, "drop": _raw.HEADRACE_LONG_RECORDS_DROP}


class Dataset(Handle):
    """A token file. Iterating gives this replica's remaining micro-batches of the pass.

    `predictions` is a row's; by default `positions` for a stream, and the file's own otherwise.

    It reads safetensors with `input_ids` and perhaps `labels` and `attention_mask`, NumPy's .npy,
    and llm.c's and Megatron's .bin. Any other .bin is a stream of uint16, and any other file is
    text, as bytes. What is evidently something else is refused. For a file with no header, `format`
    can state "text", or a stream of little-endian integers such as "uint32" or "int64".

    JSON Lines has those three keys in a record on each line. A record is a row of any length up to
    `predictions`, and micro-batches are packed. Longer ones are an error, unless `long_records`
    says to "cut" or "drop" them.
    """

    def __init__(
        self,
        path: StrPath,
        vocabulary: int,
        positions: int,
        predictions: int = 0,
        *,
        format: str | None = None,
        long_records: Literal["cut", "drop"] | None = None,
    ) -> None:
        arguments = encode(path), encode(format), vocabulary, positions, predictions
        if long_records is not None and long_records not in _TREATMENTS:
            raise ArgumentError(f'long_records is "cut" or "drop", not {long_records!r}')
        self._held = interruptibly(lambda: make(abi.dataset_free, abi.dataset_open_as, *arguments))
        if long_records is not None:
            abi.dataset_set_long_records(self._pointer, _TREATMENTS[long_records])

    def share(self, world: World) -> None:
        """On rank 0, while the others call `open_shared`. They need it to stay unfreed."""
        world._wait(lambda: abi.dataset_share(self._pointer, world._pointer))

    @classmethod
    def open_shared(cls, world: World) -> "Dataset":
        """Rank 0's rows, with a place and an order of its own, whether or not it has the file."""
        return cls._of(
            world._wait(lambda: make(abi.dataset_free, abi.dataset_open_shared, world._pointer))
        )

    @staticmethod
    def needs_tokenizer(path: StrPath, vocabulary: int, *, format: str | None = None) -> bool:
        """Whether the file must go through `headrace tokenize` before it can be opened."""
        arguments = encode(path), encode(format), vocabulary
        return interruptibly(
            lambda: bool(output(abi.dataset_needs_tokenizer, arguments, ctypes.c_int32))
        )

    @property
    def description(self) -> str:
        """How the file is read, as a phrase such as "a stream of uint32 tokens"."""
        return decode(abi.dataset_description(self._pointer))

    def fingerprint(self) -> int:
        """A hash of every byte of the file, alike in every version. It may have to read them."""
        arguments = (self._pointer,)
        return interruptibly(lambda: output(abi.dataset_fingerprint, arguments, ctypes.c_uint64))

    @property
    def rows(self) -> int:
        return abi.dataset_rows(self._pointer)

    @property
    def predictions(self) -> int:
        """Those of the longest row."""
        return abi.dataset_predictions(self._pointer)

    @property
    def tokens(self) -> int:
        """Those in a pass's micro-batches."""
        return abi.dataset_tokens(self._pointer)

    @property
    def labels(self) -> int:
        """How many targets count in a pass. For a table, the ignored ones are included."""
        return abi.dataset_labels(self._pointer)

    @property
    def is_packed(self) -> bool:
        return bool(abi.dataset_is_packed(self._pointer))

    @property
    def long_record_count(self) -> int:
        """How many records are over the limit, whatever is done with them."""
        return abi.dataset_long_record_count(self._pointer)

    def read_row(self, row: int) -> tuple[list[int], list[int]]:
        """A row, counted in the file's order: its ids without padding, and its labels unshifted."""
        room = ctypes.c_int64 * (self.predictions + 1)
        ids, labels = room(), room()
        arguments = self._pointer, row, ids, labels, len(ids)
        length = output(abi.dataset_read_row, arguments, ctypes.c_int64)
        return ids[:length], labels[:length]

    @property
    def remaining(self) -> int:
        """The micro-batches that this replica has left in the pass."""
        return abi.dataset_remaining(self._pointer)

    def most_tokens(self, rows: int) -> int:
        """Those of the largest micro-batch, as now dealt and shuffled, in the first `rows` rows."""
        return output(abi.dataset_most_tokens, (self._pointer, rows), ctypes.c_int64)

    def check(self) -> None:
        """Reads the whole file, and raises for any token outside the vocabulary."""
        interruptibly(lambda: abi.dataset_check(self._pointer))

    def shuffle(self, seed: int) -> None:
        abi.dataset_shuffle(self._pointer, seed)

    def deal(self, rows: int, replica: int = 0, replicas: int = 1) -> None:
        """Cuts passes into micro-batches of `rows`, and takes those of one replica."""
        abi.dataset_deal(self._pointer, rows, replica, replicas)

    def seek(self, pass_number: int, rows: int = 0) -> None:
        """Goes to the place in a pass at which the replicas together have taken `rows` rows."""
        abi.dataset_seek(self._pointer, pass_number, rows)

    def __iter__(self) -> Iterator[Batch]:
        while self.remaining > 0:
            batch = Batch()
            abi.dataset_next(self._pointer, batch._pointer)
            yield batch
