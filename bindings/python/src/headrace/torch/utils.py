"""What scripts use of DeepSpeed's `utils`."""

import logging
import sys
from collections.abc import Collection

from ._distributed import joined_world
from .data import RepeatingLoader

__all__ = ["RepeatingLoader", "log_dist", "logger"]

logger = logging.getLogger("headrace.torch")
logger.propagate = False
logger.setLevel(logging.INFO)
_handler = logging.StreamHandler(sys.stdout)
_handler.setFormatter(logging.Formatter("[%(asctime)s] [%(levelname)s] %(message)s"))
logger.addHandler(_handler)


def log_dist(message: str, ranks: Collection[int] | None = None, level: int = logging.INFO) -> None:
    """Logs on the ranks given, or on all for [-1]. Before the job is joined, it always logs."""
    world = joined_world()
    if world is None:
        logger.log(level, "[Rank -1] %s", message)
    elif ranks and (world.rank in ranks or -1 in ranks):
        logger.log(level, "[Rank %d] %s", world.rank, message)
