"""The loader of `initialize`'s `training_data`, which knows where it is."""

import math
import warnings
from collections.abc import Callable, Iterator
from itertools import chain, cycle, islice
from typing import Any

from torch.utils.data import DataLoader, Dataset, IterableDataset

from ..engine import Engine
from ._exchange import all_gather, fingerprint
from .data import RepeatingLoader

_ROWS_COMPARED = 16


def _share(rows: Iterator[Any], skipped: int, replica: int, replicas: int) -> Iterator[Any]:
    """One replica's rows. As in DistributedSampler, the first rows fill up the last turn."""
    first = list(islice(rows, replicas))
    rest = islice(chain(first, rows), skipped, None)
    while turn := list(islice(rest, replicas)):
        yield next(islice(chain(turn, cycle(first)), replica, None))


class _Rows(IterableDataset[Any]):
    """One replica's share of a stream, or of a data set's indices."""

    def __init__(self, source: Any, replica: int, replicas: int) -> None:
        self.source, self.replica, self.replicas = source, replica, replicas
        self.skipped = 0  # The rows, of all replicas, that the next pass leaves out.
        self.opened: Iterator[Any] | None = None  # The next pass, if it has been looked into.

    def peek(self, count: int) -> list[Any]:
        """The next pass has these rows too, even if the stream can be read only once."""
        rest = iter(self.source)
        first = list(islice(rest, count))
        self.opened = chain(first, rest)
        return first

    def __iter__(self) -> Iterator[Any]:
        rows = _share(self.opened or iter(self.source), self.skipped, self.replica, self.replicas)
        self.opened, self.skipped = None, 0
        return rows

    def __len__(self) -> int:
        return math.ceil(len(self.source) / self.replicas)


class TrainingData(RepeatingLoader):
    """Its position counts the rows of all replicas, so it holds on any layout."""

    def __init__(
        self,
        data: Dataset[Any],
        engine: Engine,
        rows: int,
        collate_fn: Callable[..., Any] | None,
        drop_last: bool,
    ) -> None:
        replica, replicas = engine.axis_index("replica"), engine.axis_size("replica")
        self._data, self._turn = data, rows * replicas
        self._length = None if isinstance(data, IterableDataset) else len(data)
        self._epoch = self._row = 0
        source = data if self._length is None else range(self._length)
        self._rows = _Rows(source, replica, replicas)
        options = {"batch_size": rows, "collate_fn": collate_fn, "drop_last": drop_last}
        if self._length is None:
            super().__init__(DataLoader(self._rows, **options))
            self._check_replicas_read_alike(engine)
        else:
            super().__init__(DataLoader(data, sampler=self._rows, **options))

    def _check_replicas_read_alike(self, engine: Engine) -> None:
        """A stream that shares itself out would be shared twice, and lose most of its rows."""
        if engine.axis_size("replica") == 1:
            return
        own = fingerprint(self._rows.peek(_ROWS_COMPARED)) if engine.owns_layer(0) else None
        are_alike = len(set(all_gather(engine, own, "replica"))) == 1
        if not all(all_gather(engine, are_alike, "stage")):
            raise ValueError(
                "training_data is an IterableDataset that gives the replicas different rows, so it "
                "cannot be shared out among them. Seed it alike on every rank; or, if it gives "
                "each replica its own share already, pass a DataLoader of it to set_dataloader"
            )

    def _parts(self) -> list[Any]:
        return [self._data]

    def _advance_epochs(self, passes: int) -> None:
        super()._advance_epochs(passes)
        self._epoch, self._row, self._rows.opened = self._epoch + passes, 0, None

    def __next__(self) -> Any:
        batch = super().__next__()
        self._row += self._turn
        return batch

    def position(self) -> dict[str, Any]:
        return {"epoch": self._epoch, "row": self._row, "length": self._length}

    def position_after(self, samples: int) -> dict[str, Any]:
        """For a checkpoint of version 0.1, which has no position and read only whole turns."""
        whole = (self._length or 0) // self._turn * self._turn
        epoch, row = divmod(samples, whole) if whole else (0, samples)
        return {"epoch": epoch, "row": row, "length": self._length}

    def seek(self, position: dict[str, Any]) -> None:
        if position["length"] != self._length:
            warnings.warn(
                "training_data is not as long as the data that the checkpoint was trained on, so "
                "it is other data, and begins at its first row",
                stacklevel=5,
            )
            position = {"epoch": 0, "row": 0}
        if position["epoch"] != self._epoch:
            self._advance_epochs(position["epoch"] - self._epoch)
        self._row = self._rows.skipped = position["row"]
        self._pass = self._open()
