"""Times a model's layers for the planner, on copies of one layer's weights at a time."""

import contextlib
import sys
import time
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.data import Dataset, IterableDataset

from ..config import Config
from ..world import World
from ._balance import LayerTime
from ._collation import Collation
from ._distributed import local_rank
from ._draws import Draws
from ._failures import ending_job_on_failure
from ._layout import Use
from ._nesting import flatten, unflatten
from ._settings import HostSettings
from ._split import backward, input_half
from .module import PipelineModule, Placing, Runner

_MOST_ROUNDS = 4
_SECONDS_FOR_A_KIND = 1.5  # After this, no further round begins.


def _clock_of(device: torch.device) -> Callable[[], float]:
    if device.type == "cpu":
        return time.thread_time  # Other processes that share the cores do not count.

    def wait_and_read() -> float:
        torch.cuda.synchronize(device)
        return time.perf_counter()

    return wait_and_read


def _is_differentiable(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.requires_grad


class _LayerTrial:
    """One layer, and what reaches it."""

    def __init__(
        self, run: Runner, given: Any, is_last: bool, placing: Placing, autocast: torch.dtype | None
    ) -> None:
        self._run, self._is_last, self._clock = run, is_last, _clock_of(placing.device)
        self._autocast = torch.autocast(placing.device.type, autocast, enabled=bool(autocast))
        self._outline, tensors = flatten(given, "a layer's input")
        self._leaves = [each.detach().requires_grad_(each.requires_grad) for each in tensors]
        self._began = 0.0

    @property
    def input_forms(self) -> frozenset[Any]:
        return frozenset((each.shape, each.dtype, each.requires_grad) for each in self._leaves)

    def _begin(self, _layer: int = 0) -> None:
        self._began = self._clock()

    def _lap(self) -> float:
        began = self._began
        self._begin()
        return self._began - began

    def forward(self) -> Any:
        """Starts the clock as the layer begins, after any replay of those before it."""
        with self._autocast:
            copies = [leaf.clone() for leaf in self._leaves]
            return self._run(unflatten(self._outline, copies), self._begin)

    def _roots(self, output: Any) -> tuple[list[torch.Tensor], list[torch.Tensor]]:
        if not self._is_last:
            output = flatten(output, "a layer's output")[1]
        elif isinstance(output, Mapping) and _is_differentiable(output.get("loss")):
            output = output["loss"]
        roots = list(filter(_is_differentiable, tree_leaves(output)))
        return roots, [torch.ones_like(root) for root in roots]

    def _warm_up(self) -> int:
        """Gives the bytes that the forward keeps for the backward."""
        kept: dict[int, int] = {}

        def note(tensor: torch.Tensor) -> torch.Tensor:
            base = tensor if tensor._base is None else tensor._base
            if tensor.layout == torch.strided and not isinstance(base, torch.nn.Parameter):
                storage = tensor.untyped_storage()
                kept[storage.data_ptr()] = storage.nbytes()
            return tensor.detach()

        with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
            roots, gradients = self._roots(self.forward())
        if roots:
            backward(roots, gradients)
        return sum(kept.values())

    def _round(self, is_split: bool) -> tuple[float, float, float]:
        """The seconds of a forward and of each half. A whole backward is all the first."""
        output = self.forward()
        forward = self._lap()
        roots, gradients = self._roots(output)
        del output
        if not roots:
            return forward, 0, 0
        self._begin()
        if not is_split:
            backward(roots, gradients)
            return forward, self._lap(), 0
        rest = input_half(roots, gradients, list(filter(_is_differentiable, self._leaves)))
        first = self._lap()
        while rest:
            rest.pop(0)()
        return forward, first, self._lap()

    def measure(self) -> LayerTime:
        """Noise only adds time, so the least of each figure counts."""
        end = self._clock() + _SECONDS_FOR_A_KIND
        kept_bytes = self._warm_up()
        rounds: list[tuple[float, ...]] = []
        while not rounds or (len(rounds) < _MOST_ROUNDS and self._clock() < end):
            forward, whole, _ = self._round(is_split=False)
            again, first, second = self._round(is_split=True)
            rounds.append((min(forward, again), whole, first, second))
        forward, whole, first, second = map(min, zip(*rounds, strict=True))
        return LayerTime(forward, min(whole, first + second), first, second, kept_bytes)


def _time_on(
    inputs: Any,
    module: PipelineModule,
    uses: list[list[Use]],
    placing: Placing,
    autocast: torch.dtype | None,
) -> list[LayerTime]:
    """Of layers of one kind, all but the first run only their forward."""
    outline, tensors = flatten(inputs, "the data")
    value = unflatten(outline, [each.detach().to(placing.device) for each in tensors])
    known: dict[Any, LayerTime] = {}
    times = []
    for index, own in enumerate(uses):
        with module._stand_in(index, [not use.frozen for use in own], placing) as run:
            trial = _LayerTrial(run, value, index == len(uses) - 1, placing, autocast)
            code = module._layer_name(index), repr(module._layer_code(index))
            kind = code, tuple((use.shape, use.frozen) for use in own), trial.input_forms
            if kind not in known:
                known[kind] = trial.measure()
            times.append(known[kind])
            if index < len(uses) - 1:
                value = trial.forward()
    return times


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


class Timing:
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

    def agree(self, world: World, config: Config) -> list[LayerTime] | None:
        """Collective. Gives rank 0's times, or None if there is no need or no batch for them."""
        are_cuts_given = "headrace.partition" in config or "headrace.partition_by" in config
        if str(self._module.partition_method).lower() != "profile" or are_cuts_given:
            return None
        resolved = config.resolve(world.size)
        if resolved.integer("pipeline.stages") == 1:
            return None
        table = torch.zeros(len(self._uses), len(LayerTime._fields), dtype=torch.float64)
        world.barrier()  # Ranks that are threads share the generators.
        if world.rank == 0:
            with ending_job_on_failure(world):
                if times := self._measure(resolved):
                    table = torch.tensor(times, dtype=table.dtype)
        world.broadcast(table)
        return [LayerTime(*row) for row in table.tolist()] if table.any() else None

    def _first_inputs(self, data: Dataset[Any], rows: int) -> Any:
        item = self._collation.of_indices(data, list(range(min(rows, len(data)))), key=[0])
        inputs, _ = self._module._split_item(item)
        if not self._settings.casts_inputs:
            return inputs
        narrow = self._settings.weights
        return tree_map_only(
            torch.Tensor, lambda each: each.to(narrow) if each.is_floating_point() else each, inputs
        )

    def _measure(self, config: Config) -> Sequence[LayerTime]:
        module, settings, data = self._module, self._settings, self._data
        device = torch.device("cpu")
        if config.text("headrace.device") == "cuda":
            device = torch.device("cuda", local_rank() % torch.cuda.device_count())
        placing = Placing(device, settings.weights, settings.buffers)
        rows = config.integer("train_micro_batch_size_per_gpu")
        sources = [] if data is None else [lambda: self._first_inputs(data, rows)]
        cause = "there is no training_data with a length"
        with _leaving_no_trace(device):
            for make_inputs in [*sources, *module._trial_inputs(rows)]:
                try:
                    with module._trying(placing):
                        inputs = make_inputs()
                        return _time_on(inputs, module, self._uses, placing, settings.autocast)
                # The data may await a set_batch_fn. A real fault comes again in the first step.
                except Exception as error:  # noqa: BLE001
                    cause = f"{type(error).__name__}: {error}"
        print(f"headrace: the cuts go by parameters, and not by time: {cause}", file=sys.stderr)
        return ()
