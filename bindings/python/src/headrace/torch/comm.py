"""DeepSpeed's `comm`: torch.distributed, which `init_distributed` starts, and a few more calls."""

from typing import Any

import torch.distributed as dist

from ._distributed import init_distributed
from ._distributed import local_rank as get_local_rank

__all__ = ["get_all_ranks_from_group", "get_local_rank", "get_world_group", "init_distributed"]


def __getattr__(name: str) -> Any:
    if name.startswith("_"):  # With a __path__, this would pass for that package.
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(dist, name)


def get_world_group() -> Any:
    return dist.group.WORLD


def get_all_ranks_from_group(group: dist.ProcessGroup | None = None) -> list[int]:
    return dist.get_process_group_ranks(group or get_world_group())
