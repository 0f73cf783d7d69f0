"""What a layer or the loss function can tell the engine from inside its forward."""

import threading

import torch

from ..work import Combination, Scalar, Work


class _Thread(threading.local):
    """The forward that this thread is computing, if any: its item, and its loss terms."""

    forward: tuple[Work, list[torch.Tensor]] | None = None


current = _Thread()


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
