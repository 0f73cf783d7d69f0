"""The optimizers and schedulers that `initialize` is given, or given functions for."""

from typing import Any

from torch.optim import Optimizer
from torch.optim.lr_scheduler import ReduceLROnPlateau

from ._optimizer import as_list, groups_of


def make_optimizers(given: Any, parameters: list[Any]) -> Any:
    """Gives None, an optimizer or a list of them."""
    if given is None:
        return None
    made = given(parameters) if callable(given) else given
    optimizers = list(made) if isinstance(made, list | tuple) else [made]
    if not optimizers or not all(hasattr(each, "param_groups") for each in optimizers):
        raise TypeError(
            "optimizer must be a torch optimizer or a list of them, or a function that gives "
            f"either, not {made!r}"
        )
    return made


def make_schedulers(given: Any, optimizers: Any) -> Any:
    """A function makes one for each optimizer. A list's functions go with them in order."""
    is_list = isinstance(given, list | tuple)
    if callable(given) and isinstance(optimizers, list | tuple):
        made = [given(each) for each in optimizers]
    elif is_list and any(map(callable, given)):
        if len(given) != len(as_list(optimizers)):
            raise ValueError("lr_scheduler must have an item for each optimizer; it may be None")
        pairs = zip(given, as_list(optimizers), strict=True)
        made = [item(optimizer) if callable(item) else item for item, optimizer in pairs]
    else:
        made = given(optimizers) if callable(given) else given

    own = set(map(id, groups_of(optimizers)))
    for scheduler in as_list(made):
        if isinstance(scheduler, ReduceLROnPlateau):
            raise TypeError(
                "ReduceLROnPlateau needs a metric: leave it out, and step it on every rank"
            )
        target = getattr(scheduler, "optimizer", None)
        if isinstance(target, Optimizer) and own.isdisjoint(map(id, target.param_groups)):
            raise ValueError(
                f"{type(scheduler).__name__} schedules an optimizer that initialize was not given"
            )
    return made
