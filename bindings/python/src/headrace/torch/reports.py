"""What a layer or the loss function can tell the engine from inside its forward."""

import numbers
import threading
from typing import Any, NamedTuple

import torch

from ..group import Group
from ..work import Combination, Scalar, Work


class _Thread(threading.local):
    """The forward that this thread is computing, if any: its item, and its loss terms."""

    forward: tuple[Work, list[torch.Tensor]] | None = None
    replicas: Group | None = None  # For a whole run, since a backward may repeat a forward.


current = _Thread()

ADDITIONAL_LOSS = "loss/"  # Begins the names of the metrics from get_additional_losses.


class WeightedLoss(NamedTuple):
    """What a loss function may give in place of a mean. A step divides all sums by all weights."""

    sum: torch.Tensor
    weight: torch.Tensor | float


def _is_count(value: Any) -> bool:
    if isinstance(value, torch.Tensor):
        return not (value.is_floating_point() or value.is_complex() or value.dtype == torch.bool)
    return isinstance(value, numbers.Integral) and not isinstance(value, bool)


def _is_scalar(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.numel() == 1


def sum_and_weight(value: Any, source: str) -> tuple[torch.Tensor, torch.Tensor | float]:
    """Of what a loss function gives. A bare pair could as well be a loss and its accuracy."""
    if _is_scalar(value):
        return value, 1
    is_pair = isinstance(value, tuple) and len(value) == 2
    loss, weight = value if is_pair else (value, 1)
    if not _is_scalar(loss):
        found = list(loss.shape) if isinstance(loss, torch.Tensor) else type(loss).__name__
        raise TypeError(f"{source} must give a scalar, or a sum and its weight, not {found}")
    is_number = _is_scalar(weight) or isinstance(weight, numbers.Real)
    if not is_number or not (isinstance(value, WeightedLoss) or _is_count(weight)):
        raise TypeError(
            f"{source} gives a pair, whose second must be the weight of a sum: one integer, or "
            "any one number in headrace.torch.WeightedLoss(sum, weight). For a metric, call "
            "headrace.torch.report_metric"
        )
    if getattr(weight, "requires_grad", False):
        raise TypeError(
            f"{source} gives a weight that requires a gradient, but gets none; detach it, or "
            "divide by it and give the mean"
        )
    return loss, weight


def scalar(value: torch.Tensor | float, work: Work) -> Scalar:
    """What is on a GPU stays there, since reading it would wait for all that is queued."""
    if not isinstance(value, torch.Tensor):
        return value
    # The engine copies in the order of the item's stream, which may be ahead of a layer's own.
    if value.is_cuda and torch.cuda.current_stream().cuda_stream == (work.stream or 0):
        return value
    return value.item()


def report_metric(
    name: str,
    total: torch.Tensor | float,
    weight: torch.Tensor | float = 1,
    combination: Combination = Combination.MEAN,
) -> None:
    """Adds to a metric of this step or evaluation.

    Outside the engine's forward it does nothing, so a repeat under checkpointing counts once.
    """
    if current.forward is not None:
        work, _ = current.forward
        work.report_metric(name, scalar(total, work), scalar(weight, work), combination)


def add_loss_term(name: str, total: torch.Tensor) -> None:
    """Adds a scalar to the micro-batch's loss, from any layer. It shares the loss's weight."""
    if current.forward is not None:
        work, terms = current.forward
        if work.is_training and not torch.is_grad_enabled():
            raise RuntimeError(
                f"loss term {name!r} would get no gradient: it is made under no_grad, "
                "or inside a reentrant checkpoint"
            )
        work.add_loss_term(name, scalar(total, work))
        terms.append(total)
