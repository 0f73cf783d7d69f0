"""Brings a failure on one rank to the others, which would otherwise wait for it."""

import contextlib
from collections.abc import Iterator

from ..engine import Engine
from ..errors import Error, describe
from ..world import World
from ._exchange import all_gather

# A script that catches one of these must catch it on every rank.
_KINDS = {kind.__name__: kind for kind in (TypeError, ValueError, KeyError, OSError)}


@contextlib.contextmanager
def ending_job_on_failure(world: World) -> Iterator[None]:
    """For what this rank does alone while the others wait. It costs no message."""
    try:
        yield
    except BaseException as error:
        if world.size > 1:
            with contextlib.suppress(Error):
                world.abort(describe(error))
        raise


@contextlib.contextmanager
def failing_together(engine: Engine) -> Iterator[None]:
    """Collective, around code that is not. If that fails anywhere all raise, and the job lives."""
    try:
        yield
    except Exception as error:
        kinds = (name for name, kind in _KINDS.items() if isinstance(error, kind))
        _first_failure(engine, (next(kinds, "other"), describe(error)))
        raise
    if (failure := _first_failure(engine, None)) is not None:
        kind, cause = failure
        raise _KINDS.get(kind, RuntimeError)(f"on another rank, {cause}")


def _first_failure(engine: Engine, failure: tuple[str, str] | None) -> tuple[str, str] | None:
    for axis in ("stage", "replica"):
        failure = next(filter(None, all_gather(engine, failure, axis)), None)
    return failure
