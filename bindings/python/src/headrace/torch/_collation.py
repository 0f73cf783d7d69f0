"""From rows of a data set to a micro-batch."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch.utils.data import default_collate

from ._draws import Draws, seed_own_generators
from ._splitting.batches import Columns
from .hugging_face import SplitModel
from .module import PipelineModule

Collator = Callable[[list[Any]], Any]


class Collation:
    """A `key` alone decides the random numbers that the data set and the collator draw."""

    def __init__(
        self, module: PipelineModule, collator: Collator | None, is_for_prediction: bool = False
    ) -> None:
        self._collator = collator
        self._keeps_numbers = is_for_prediction or module.loss_fn is not None
        self._columns = None
        if isinstance(module, SplitModel):
            self._columns = Columns(module._whole, module._example or ())

    def of_rows(self, rows: list[Any], key: Sequence[int]) -> Any:
        with Draws(key).going_on(is_last=True):
            return self._collate(rows, key)

    def of_indices(self, data: Any, indices: list[int], key: Sequence[int]) -> Any:
        with Draws(key).going_on(is_last=True):
            read_all = getattr(data, "__getitems__", None)
            return self._collate(read_all(indices) if read_all else [data[i] for i in indices], key)

    def _collate(self, rows: list[Any], key: Sequence[int]) -> Any:
        seed_own_generators(self._collator, key)
        if self._columns is not None and isinstance(rows, list) and isinstance(rows[0], Mapping):
            return self._columns.collate(rows, self._collator, self._keeps_numbers)
        return (self._collator or default_collate)(rows)
