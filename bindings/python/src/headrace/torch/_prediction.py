"""Runs the model over a data set, and brings a value for each row to every rank."""

from typing import Any

import torch

from ..engine import Engine
from ._collation import Collation
from ._exchange import all_gather
from ._failures import failing_together
from ._runs import OutputFunction, Runs
from .data import Dealt, check_has_index

_MOST_MICRO_BATCHES = 64  # Of a run, since the first stage reads all of them before it starts.


def _checked(values: Any, rows: int) -> torch.Tensor:
    if isinstance(values, torch.Tensor) and values.shape[:1] == (rows,):
        return values.to("cpu", copy=True)  # A view would travel with all that it is a view of.
    found = list(values.shape) if isinstance(values, torch.Tensor) else type(values).__name__
    raise ValueError(
        f"predict's function must give a tensor with an entry for each of {rows} rows, not {found}"
    )


def predict(
    engine: Engine, runs: Runs, data: Any, function: OutputFunction, collation: Collation, size: int
) -> torch.Tensor:
    """`size` is a micro-batch's rows."""
    check_has_index(data, "predict's data")
    if len(data) == 0:
        raise ValueError("predict's data has no rows")
    replica, replicas = engine.axis_index("replica"), engine.axis_size("replica")
    indices = range(len(data))
    shares = [indices[begin : begin + size] for begin in indices[::size]]
    # Every replica makes as many forwards, since layers may have collectives.
    own = (shares + shares[-1:] * (-len(shares) % replicas))[replica::replicas]

    def collate(rows: list[int]) -> Any:
        return collation.of_indices(data, rows, [runs.seed, *rows])

    values: list[torch.Tensor] = []
    for first in range(0, len(own), _MOST_MICRO_BATCHES):
        rows = [list(each) for each in own[first : first + _MOST_MICRO_BATCHES]]
        outputs = runs.predict(Dealt(rows, collate, needs_labels=True), len(rows), function, first)
        with failing_together(engine):
            values += map(_checked, outputs, map(len, rows))
    of_last_stage = next(filter(None, all_gather(engine, values or None, "stage")))
    turns = zip(*all_gather(engine, of_last_stage, "replica"), strict=True)
    in_order = [each for turn in turns for each in turn][: len(shares)]
    if len({each.shape[1:] for each in in_order}) > 1:
        raise ValueError("predict's function must give every row an entry of the same shape")
    return torch.cat(in_order)
