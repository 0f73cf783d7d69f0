"""What a split model's batches are made of."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

import torch
from torch import nn

from .layers import keywords_of, title_of

# The collators of `transformers` read these, and make the model's arguments of them.
_FOR_COLLATORS = {"special_tokens_mask", "offset_mapping"}
_OTHER_NAMES_OF_LABELS = {"label", "label_ids"}


class Collated(dict[str, Any]):
    """A batch. `unused` are columns of the data that it has for `loss_fn`, but not for the model."""

    unused: Collection[str] = ()


def arguments_in(batch: Mapping[str, Any]) -> dict[str, Any]:
    unused = batch.unused if isinstance(batch, Collated) else ()
    return {key: value for key, value in batch.items() if key not in unused}


def _is_numeric(value: Any) -> bool:
    while isinstance(value, list | tuple) and value:
        value = value[0]
    kind = getattr(getattr(value, "dtype", None), "kind", "f")  # NumPy's arrays may hold text.
    is_array = hasattr(value, "shape") and kind in "biuf"
    return is_array or isinstance(value, int | float | list | tuple)


def _stack(rows: list[Mapping[str, Any]]) -> Mapping[str, Any]:
    """PyTorch's default would turn a column of lists on its side."""
    from transformers import default_data_collator

    for name, first in rows[0].items():
        is_sequence = isinstance(first, list) or getattr(first, "ndim", 0) > 0
        if is_sequence and any(len(row[name]) != len(first) for row in rows):
            raise ValueError(
                f"the rows' {name} differ in length; pass a collate_fn that pads them, such as "
                "transformers.DataCollatorForSeq2Seq(tokenizer)"
            )
    return default_data_collator(rows)


class Columns:
    """Keeps from a model the columns of its data that it does not take, such as the raw text. Its
    `**kwargs` would hand them on to functions that may have a parameter of the same name.
    """

    def __init__(self, model: nn.Module, example: Collection[str]) -> None:
        from transformers.utils import TransformersKwargs

        self._title = title_of(model)
        self._named = {*keywords_of(model), *example}
        self._taken = self._named | {*TransformersKwargs.__annotations__, "shift_labels"}

    def collate(
        self, rows: list[Any], collator: Callable[[Any], Any] | None, keeps_numbers: bool
    ) -> Any:
        """A collator of the script's own gets whole rows, since it may read any column."""
        columns = set(rows[0])
        if collator is None or getattr(collator, "__module__", "").startswith("transformers."):
            wanted = self._wanted(rows[0], keeps_numbers)
            rows = [{name: row[name] for name in row if name in wanted} for row in rows]
        made = (collator or _stack)(rows)
        if not isinstance(made, Mapping):
            return made
        batch = Collated(made)
        batch.unused = columns - self._taken
        return batch

    def _wanted(self, row: Mapping[str, Any], keeps_numbers: bool) -> set[str]:
        if not any(_is_numeric(row[name]) for name in self._named & row.keys()):
            raise ValueError(
                f"{self._title} takes none of the data's columns ({', '.join(row)}); tokenize the "
                "data first, or pass a collate_fn that does"
            )
        wanted = self._taken | _FOR_COLLATORS | _OTHER_NAMES_OF_LABELS
        if keeps_numbers:
            wanted |= {name for name, value in row.items() if _is_numeric(value)}
        # A collator would put those in the place of the labels.
        return wanted - _OTHER_NAMES_OF_LABELS if "labels" in row else wanted


def count_samples_and_tokens(batch: Mapping[str, Any]) -> tuple[int | None, int]:
    """Each of the texts that are packed into a row is a sample. Padding is no token."""
    tensors = {key: value for key, value in batch.items() if isinstance(value, torch.Tensor)}
    ids, mask, positions = map(tensors.get, ("input_ids", "attention_mask", "position_ids"))
    if ids is None:
        return next((len(tensor) for tensor in tensors.values() if tensor.dim()), None), 0
    if mask is not None and mask.shape == ids.shape:
        return len(ids), int(mask.count_nonzero())
    if positions is not None and positions.shape == ids.shape:
        return len(ids) + int((positions.diff() <= 0).sum()), ids.numel()
    return len(ids), ids.numel()
