"""The loader of `initialize`'s `training_data`, which knows where it is."""

import math
import warnings
from collections.abc import Iterator
from contextlib import nullcontext
from itertools import chain, cycle, islice
from typing import Any

import torch
from torch.utils.data import DataLoader, Dataset, IterableDataset

from ..engine import Engine
from ._collation import Collation
from ._draws import Draws, seed_of
from ._exchange import all_gather, fingerprint
from .data import Counted, RepeatingLoader

_ROWS_COMPARED = 16


def _share(rows: Iterator[Any], skipped: int, replica: int, replicas: int) -> Iterator[Any]:
    """One replica's rows. As in DistributedSampler, the first rows fill up the last turn."""
    first = list(islice(rows, replicas))
    rest = islice(chain(first, rows), skipped, None)
    while turn := list(islice(rest, replicas)):
        yield next(islice(chain(turn, cycle(first)), replica, None))


class _Rows(IterableDataset[Any]):
    """One replica's share of a pass over a stream, or over a data set's indices."""

    def __init__(self, source: Any, replica: int, replicas: int) -> None:
        self.source, self.replica, self.replicas = source, replica, replicas
        self.skipped = 0  # The rows, of all replicas, that the next pass leaves out.

    def __iter__(self) -> Iterator[Any]:
        skipped, self.skipped = self.skipped, 0
        return _share(iter(self.source), skipped, self.replica, self.replicas)

    def __len__(self) -> int:
        return math.ceil(len(self.source) / self.replicas)


class _Stream:
    """Each pass has random numbers of its own, so that replicas and resumed jobs read alike."""

    def __init__(self, data: Any, key: tuple[int, int]) -> None:
        self.data, self._key, self.draws = data, key, Draws(key)
        self._opened: Iterator[Any] | None = None  # The next pass, if it has been looked into.

    def peek(self, count: int) -> list[Any]:
        """The next pass has these rows too, even if the stream can be read only once."""
        with self.draws.going_on():
            rest = iter(self.data)
            first = list(islice(rest, count))
        self._opened = chain(first, rest)
        return first

    def begin_pass(self, key: tuple[int, int]) -> None:
        if key != self._key or self._opened is None:
            self._key, self.draws, self._opened = key, Draws(key), None

    def __iter__(self) -> Iterator[Any]:
        opened, self._opened = self._opened, None
        return opened or iter(self.data)

    def __len__(self) -> int:
        return len(self.data)


def _drawing(batches: Iterator[Any], draws: Draws) -> Iterator[Any]:
    while True:
        with draws.going_on():
            taken = list(islice(batches, 1))
        if not taken:
            return
        yield taken[0]


class TrainingData(RepeatingLoader, Counted):
    """Its position counts the rows of all replicas, so it holds on any layout."""

    is_shuffled = False

    def __init__(
        self,
        data: Dataset[Any],
        engine: Engine,
        rows: int,
        collation: Collation,
        seed: int,
        drop_last: bool,
    ) -> None:
        self._replica, self._replicas = engine.axis_index("replica"), engine.axis_size("replica")
        self._data, self._collation, self._seed = data, collation, seed
        self._size, self._turn = rows, rows * self._replicas
        self._length = None if isinstance(data, IterableDataset) else len(data)
        self._epoch = self._row = 0
        self._stream = _Stream(data, (seed, 0))
        source = self._stream if self._length is None else range(self._length)
        self._rows = _Rows(source, self._replica, self._replicas)
        # Without a generator, each pass would draw a number from the script's.
        options = {"drop_last": drop_last, "generator": torch.Generator()}
        super().__init__(DataLoader(self._rows, rows, collate_fn=self._collate, **options))
        if self._length is None:
            self._check_replicas_read_alike(engine)

    def _check_replicas_read_alike(self, engine: Engine) -> None:
        """A stream that shares itself out would be shared twice, and lose most of its rows."""
        if engine.axis_size("replica") == 1:
            return
        own = fingerprint(self._stream.peek(_ROWS_COMPARED)) if engine.owns_layer(0) else None
        are_alike = len(set(all_gather(engine, own, "replica"))) == 1
        if not all(all_gather(engine, are_alike, "stage")):
            raise ValueError(
                "training_data is an IterableDataset that gives the replicas different rows, so it "
                "cannot be shared out among them. Seed it alike on every rank; or, if it gives "
                "each replica its own share already, pass a DataLoader of it to set_dataloader"
            )

    def _collate(self, rows: list[Any], place: tuple[int, int] | None = None) -> Any:
        """`place` is the epoch and the row of the first of them."""
        self.samples = len(rows)
        key = self._seed, *(place or (self._epoch, self._row + self._replica))
        if self._length is None:
            return self._collation.of_rows(rows, key)
        return self._collation.of_indices(self._data, rows, key)

    def _parts(self) -> list[Any]:
        return [self._data]

    def _advance_epochs(self, passes: int) -> None:
        super()._advance_epochs(passes)
        self._epoch, self._row = self._epoch + passes, 0

    def _open(self) -> Iterator[Any]:
        if self._length is not None:
            return super()._open()
        self._stream.begin_pass((self._seed, self._epoch))
        with self._stream.draws.going_on():
            return _drawing(super()._open(), self._stream.draws)

    def __next__(self) -> Any:
        batch = super().__next__()
        self._row += self._turn
        return batch

    def position(self) -> dict[str, Any]:
        place = {"epoch": self._epoch, "row": self._row}
        return place | {"length": self._length, "is_shuffled": self.is_shuffled}

    def position_after(self, samples: int) -> dict[str, Any]:
        """For a checkpoint of version 0.1, which has no position and read only whole turns."""
        whole = (self._length or 0) // self._turn * self._turn
        epoch, row = divmod(samples, whole) if whole else (0, samples)
        return {"epoch": epoch, "row": row, "length": self._length}

    def seek(self, position: dict[str, Any], seed: int) -> None:
        difference = None
        if position["length"] != self._length:
            difference = "not as long as"
        elif position.get("is_shuffled", False) != self.is_shuffled:
            difference = "not shuffled like"
        if difference is not None:
            warnings.warn(
                f"training_data is {difference} the data that the checkpoint was trained on, so "
                "it is other data, and begins at its first row",
                stacklevel=5,
            )
            position = {"epoch": 0, "row": 0}
        self._seed = seed
        if position["epoch"] != self._epoch:
            self._advance_epochs(position["epoch"] - self._epoch)
        self._row = self._rows.skipped = position["row"]
        self._pass = self._open()


class ShuffledData(TrainingData):
    """Each epoch follows the last without a gap, and a micro-batch is the next rows of them all. So
    no step or micro-batch depends on how many replicas there are.
    """

    is_shuffled = True

    def __init__(self, data: Dataset[Any], *arguments: Any) -> None:
        if isinstance(data, IterableDataset) and not type(data).__module__.startswith("datasets."):
            raise TypeError(
                "shuffle needs training_data that has an index, or a stream of the library "
                "datasets; any other IterableDataset must shuffle itself"
            )
        super().__init__(data, *arguments)

    def _open(self) -> Iterator[Any]:
        """Gives the rest of this epoch's rows, or of their indices."""
        self._note_epochs()
        if self._length is None:
            shuffled = self._data.shuffle(seed=seed_of([self._seed]))
            shuffled.set_epoch(self._epoch)
            self._stream.draws = Draws([self._seed, self._epoch])
            return islice(shuffled, self._row, None)
        generator = torch.Generator().manual_seed(seed_of([self._seed, self._epoch]))
        order = torch.randperm(self._length, generator=generator, device="cpu")
        return chain.from_iterable(part.tolist() for part in order[self._row :].split(1 << 16))

    def _take(self, count: int) -> list[Any]:
        rows: list[Any] = []
        while True:
            self._pass = self._pass or self._open()
            with self._stream.draws.going_on() if self._length is None else nullcontext():
                more = list(islice(self._pass, count - len(rows)))
            rows, self._row = rows + more, self._row + len(more)
            if len(rows) == count:
                return rows
            if self._row == 0:
                raise StopIteration("the data has no rows")
            self._advance_epochs(1)
            self._pass = None

    def __next__(self) -> Any:
        self._take(self._replica * self._size)
        place = self._epoch, self._row
        batch = self._collate(self._take(self._size), place)
        self._take((self._replicas - 1 - self._replica) * self._size)
        return batch
