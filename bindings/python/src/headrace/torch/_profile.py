"""Has rank 0 measure the layers' times and memory, and tell the others."""

import contextlib
import sys
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch.utils._pytree import tree_map_only
from torch.utils.data import Dataset, IterableDataset

from ..config import Config
from ..world import World
from ._balance import LayerTime
from ._collation import Collation
from ._distributed import local_rank
from ._draws import Draws
from ._failures import ending_job_on_failure
from ._footprint import LayerSize
from ._settings import HostSettings
from ._sizing import size_of
from ._timing import Stopwatch
from ._trials import LayerTrial, measure_layers
from ._uses import Use
from .module import PipelineModule, Placing


def _states_memory(config: Config) -> bool:
    return "headrace.device_memory" in config or "headrace.host_memory" in config


@contextlib.contextmanager
def _leaving_no_trace(device: torch.device) -> Iterator[None]:
    """Nothing is compiled, since a graph made for these shapes would then serve the real ones."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(Draws([0]).going_on(is_last=True))
        stack.enter_context(torch.random.fork_rng([device] if device.type == "cuda" else []))
        if "torch._dynamo" in sys.modules:
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        stack.enter_context(torch.enable_grad())
        stack.enter_context(warnings.catch_warnings())
        warnings.simplefilter("ignore")
        yield


class Profile:
    def __init__(
        self,
        module: PipelineModule,
        uses: list[list[Use]],
        settings: HostSettings,
        data: Dataset[Any] | None,
        collation: Collation,
    ) -> None:
        self._module, self._uses, self._settings = module, uses, settings
        # A stream might not give its first rows again.
        self._data = None if isinstance(data, IterableDataset) else data
        self._collation = collation

    def agree(
        self, world: World, config: Config
    ) -> tuple[list[LayerTime] | None, list[LayerSize] | None]:
        """Collective. Each is None if there is no need or no batch for it."""
        resolved = config.resolve(world.size)
        wishes = bytearray(self._wishes(config, resolved))
        world.broadcast(wishes)  # Each rank may state its own memory.
        wants_time, wants_size = map(bool, wishes)
        return (
            self._tell(world, LayerTime, partial(self._time, resolved)) if wants_time else None,
            self._tell(world, LayerSize, partial(self._size, resolved)) if wants_size else None,
        )

    def _tell(self, world: World, kind: Any, measure: Callable[[], list[Any]]) -> list[Any] | None:
        table = torch.zeros(len(self._uses), len(kind._fields), dtype=torch.float64)
        world.barrier()  # Ranks that are threads share the generators.
        if world.rank == 0:
            with ending_job_on_failure(world):
                if figures := measure():
                    table = torch.tensor(figures, dtype=table.dtype)
        world.broadcast(table)
        return [kind(*row) for row in table.tolist()] if table.any() else None

    def _wishes(self, config: Config, resolved: Config) -> tuple[bool, bool]:
        """Layers are tried on rank 0 alone, which would hang one with collectives of its own. So
        the script must have asked for it, in one way or another.
        """
        module = self._module
        is_profiled = str(module.partition_method).lower() == "profile"
        are_cuts_given = "headrace.partition" in config or "headrace.partition_by" in config
        wants_time = is_profiled and not are_cuts_given and resolved.integer("pipeline.stages") > 1
        # A layer that is compiled, or that a function repeats, keeps less than it would here.
        keeps_less = module._is_compiled() or module._recomputes_itself()
        return wants_time, (is_profiled or _states_memory(config)) and not keeps_less

    def _first_inputs(self, data: Dataset[Any], rows: int) -> Any:
        item = self._collation.of_indices(data, list(range(min(rows, len(data)))), key=[0])
        inputs, _ = self._module._split_item(item)
        if not self._settings.casts_inputs:
            return inputs
        narrow = self._settings.weights
        return tree_map_only(
            torch.Tensor, lambda each: each.to(narrow) if each.is_floating_point() else each, inputs
        )

    def _time(self, config: Config) -> list[LayerTime]:
        made_up = self._module._trial_inputs(config.integer("train_micro_batch_size_per_gpu"))
        times, cause = self._measure(config, lambda trial: Stopwatch(trial).measure(), made_up)
        if not times:
            print(f"headrace: the cuts go by parameters, and not by time: {cause}", file=sys.stderr)
        return times

    def _size(self, config: Config) -> list[LayerSize]:
        """A made-up batch would not do: the real ones may be far smaller."""
        sizes, cause = self._measure(config, size_of, [])
        if not sizes and _states_memory(config):
            print(f"headrace: the plan does not count activations: {cause}", file=sys.stderr)
        return sizes

    def _measure(
        self, config: Config, measure: Callable[[LayerTrial], Any], made_up: list[Callable[[], Any]]
    ) -> tuple[list[Any], str]:
        """Gives each layer's figures, or else none and the cause."""
        module, settings, data = self._module, self._settings, self._data
        device = torch.device("cpu")
        if config.text("headrace.device") == "cuda":
            device = torch.device("cuda", local_rank() % torch.cuda.device_count())
        placing = Placing(device, settings.weights, settings.buffers)
        rows = config.integer("train_micro_batch_size_per_gpu")
        sources = [] if data is None else [lambda: self._first_inputs(data, rows)]
        cause = "there is no training_data with a length"
        with _leaving_no_trace(device):
            for make_inputs in [*sources, *made_up]:
                try:
                    with module._trying(placing):
                        trials = make_inputs(), module, self._uses, placing, settings.autocast
                        return list(measure_layers(measure, *trials)), ""
                # The data may await a set_batch_fn. A real fault comes again in the first step.
                except Exception as error:  # noqa: BLE001
                    cause = f"{type(error).__name__}: {error}"
        return [], cause
