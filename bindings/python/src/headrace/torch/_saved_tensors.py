"""Keeps less on the device of what autograd saves for a backward."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.weak import WeakTensorKeyDictionary

from ._pages import storage_of

_Recipe = Callable[[], torch.Tensor]


class _Casts(TorchDispatchMode):
    """Notes how each cast of these weights was made. A frozen one has no graph that would tell."""

    def __init__(self, weights: set[int | None]) -> None:
        super().__init__()
        self._weights, self._recipes = weights, WeakTensorKeyDictionary()

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        made = func(*args, **(kwargs or {}))
        if func is torch.ops.aten._to_copy.default and storage_of(args[0]) in self._weights:
            self._recipes[made] = partial(func, args[0], **(kwargs or {}))
        return made

    def recipe_for(self, tensor: torch.Tensor) -> _Recipe | None:
        """If it is a view of a cast that has not been written to."""
        base = tensor if tensor._base is None else tensor._base
        cast = self._recipes.get(base)
        if cast is None or tensor._version or tensor.dtype != base.dtype:
            return None
        place = tensor.shape, tensor.stride(), tensor.storage_offset()
        return lambda: cast().detach().as_strided(*place)


@contextlib.contextmanager
def keeping_less(weights: Iterable[torch.Tensor], recasts: bool, offloads: bool) -> Iterator[None]:
    """Surrounds a forward. With `recasts` the backward casts the weights again, since autocast's
    copies would add up to a whole stage. With `offloads`, activations wait in the CPU's memory.
    """
    storages = set(map(storage_of, weights))
    casts = _Casts(storages)

    def pack(tensor: torch.Tensor) -> _Recipe:
        if (recipe := casts.recipe_for(tensor)) is not None:
            return recipe
        kept = tensor.detach()
        if offloads and kept.is_cuda and storage_of(kept) not in storages:
            return partial(kept.to("cpu", non_blocking=True).to, kept.device, non_blocking=True)
        return partial(_unchanged, kept, tensor._version)

    with (
        torch.autograd.graph.saved_tensors_hooks(pack, lambda recipe: recipe()),
        casts if recasts else contextlib.nullcontext(),
    ):
        yield


def _unchanged(tensor: torch.Tensor, version: int) -> torch.Tensor:
    """Autograd checks this only where there are no hooks."""
    if tensor._version != version:
        raise RuntimeError(
            f"a tensor of shape {list(tensor.shape)} that the backward needs has been modified by an "
            "inplace operation"
        )
    return tensor
