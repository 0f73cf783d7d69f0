"""A model as a list of layers, described as for DeepSpeed."""

import bisect
import contextlib
import copy
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import nn

from ..world import World
from . import checkpointing
from ._distributed import joined_world
from ._drafts import DraftWatch, check_has_values, follow_draft, make_draft, replace_parameter
from ._ports import MOST_TENSORS
from ._precision import cast_layers
from ._recomputation import is_ours
from ._runners import Layer, Runner, calling, recomputing, runner_of, seeding
from ._specs import LayerSpec, TiedLayerSpec
from ._topology import (
    PipeDataParallelTopology,
    PipelineParallelGrid,
    ProcessTopology,
    stages_and_replicas,
)
from .reports import current

__all__ = ["DualPipeVModule", "LayerSpec", "PipelineModule", "TiedLayerSpec"]

# Takes a parameter's draft and the parameter, once it has its values, and frees those.
Taker = Callable[[nn.Parameter, nn.Parameter], None]

_CALL_HOOKS = ("_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks")


class Placing(NamedTuple):
    """Where layers run, and to what their weights and buffers are cast."""

    device: torch.device
    weights: torch.dtype | None
    buffers: torch.dtype | None


class StandIn(NamedTuple):
    """Runs one layer on copies of its weights."""

    run: Runner
    parts: list[nn.Module]  # That it may call.


class PipelineModule(nn.Module):
    """Layers in order: modules, specs, or functions without parameters.

    Each takes what the one before it returns. Layers that hold the same Parameter are tied.
    Parameters are named as by nn.Sequential, and a tied one after its first use. Once `initialize`
    has cut the model, this module holds this rank's layers alone.

    `loss_fn(outputs, labels)` gives a micro-batch's mean; or a WeightedLoss; or a bare pair of a
    sum and an integer weight. Without one, the last layer gives that. `partition_method` is what to
    even out: "parameters", "uniform", the layers that match "type:REGEX", each layer's cost in a
    list, or with "profile" their times, which `initialize` measures on its `training_data`.

    A run of `activation_checkpoint_interval` layers is recomputed if `checkpointable_layers`, where
    given, has the names of all their classes. Shapes are free, whatever `dynamic_shape` says.
    """

    _schedule: str | None = None  # One that a subclass insists on.

    def __init__(
        self,
        layers: Iterable[Layer | LayerSpec],
        num_stages: int | None = None,
        topology: ProcessTopology | None = None,
        loss_fn: Callable[[Any, Any], Any] | None = None,
        seed_layers: bool = False,
        seed_fn: Callable[[int], object] | None = None,
        base_seed: int = 1234,
        partition_method: str | Sequence[float] = "parameters",
        activation_checkpoint_interval: int = 0,
        activation_checkpoint_func: Callable[..., Any] = checkpointing.checkpoint,
        checkpointable_layers: list[str] | None = None,
        dynamic_shape: bool = False,
    ) -> None:
        super().__init__()
        if isinstance(checkpointable_layers, str):
            raise TypeError("checkpointable_layers is a list of the names of classes")
        self._replicas: int | None = None
        if topology is not None:
            num_stages, self._replicas = stages_and_replicas(topology)
        self._topology = topology
        self._grid: PipelineParallelGrid | None = None
        self._parts: list[int] = []
        self._part_stages: list[int] = []
        self._lacks_layers = False
        self._run_layers: Layer | None = None
        self._compilation: tuple[tuple[Any, ...], dict[str, Any]] | None = None
        if isinstance(loss_fn, nn.Module) and list(loss_fn.parameters()):
            raise ValueError("loss_fn has parameters; move them into the last layer")
        self._specs: list[Layer | LayerSpec] = list(layers)
        self._layer_count, self._most_tensors = len(self._specs), MOST_TENSORS
        self._kept: dict[int, Layer] = {}  # This rank's, once the model is cut.
        self.num_stages, self.loss_fn = num_stages, loss_fn
        self.seed_layers, self.seed_fn, self.base_seed = seed_layers, seed_fn, base_seed
        self.activation_checkpoint_func = activation_checkpoint_func
        self.checkpointable_layers, self.dynamic_shape = checkpointable_layers, dynamic_shape
        self.activation_checkpoint_interval = activation_checkpoint_interval
        self.partition_method = partition_method

        self._tie_keys = {
            index: spec.key
            for index, spec in enumerate(self._specs)
            if isinstance(spec, TiedLayerSpec)
        }
        tied: dict[tuple[str, str], nn.Parameter] = {}
        for index, spec in enumerate(self._specs):
            layer = make_draft(spec.build) if isinstance(spec, LayerSpec) else spec
            if not callable(layer):
                raise TypeError(
                    f"layer {index} is {layer!r}: no module, function or headrace.torch.LayerSpec"
                )
            if isinstance(layer, nn.Module):
                self.add_module(str(index), layer)
            if isinstance(spec, TiedLayerSpec):
                for name in spec.tied_weight_attr:
                    own = self.get_parameter(f"{index}.{name}")
                    first = tied.setdefault((spec.key, name), own)
                    if first.shape != own.shape:
                        shapes = f"{list(first.shape)} and {list(own.shape)}"
                        raise ValueError(f"the layers tied as {spec.key!r} have shapes {shapes}")
                    replace_parameter(layer, name, first)
        self._layer_costs = self._costs()
        drafts = [name for name in self._modules if self._is_spec(name)]
        self._draft_watch: DraftWatch | None = DraftWatch(self, drafts)

    def forward(self, inputs: Any = None, *_: Any) -> Any:
        """The engine calls it only for the sake of a subclass's, or of hooks."""
        if self._run_layers is None:
            raise RuntimeError("a PipelineModule runs through train_batch and eval_batch")
        return self._run_layers(inputs)

    def compile(self, *arguments: Any, **options: Any) -> None:
        """Compiles each layer, as DeepSpeed does."""
        if self._draft_watch is not None:
            self._compilation = arguments, options
            return
        for name, layer in self._modules.items():
            if name.isdigit():
                layer.compile(*arguments, **options)

    def get_additional_losses(self) -> dict[str, torch.Tensor] | None:
        """A subclass may give scalars to report. The last stage asks after each training loss."""
        return None

    def set_checkpoint_interval(self, interval: int) -> None:
        if self._draft_watch is None:
            raise RuntimeError("the interval shapes the plan, so set it before initialize")
        self.activation_checkpoint_interval = interval

    # This rank's place.

    def __getattr__(self, name: str) -> Any:
        """These are no properties, so that a subclass may use their names for its own."""
        try:
            return super().__getattr__(name)
        except AttributeError:
            if name not in ("stage_id", "global_rank", "world_size", "parts", "tied_modules"):
                raise
        if name == "tied_modules":
            return self._tied_modules()
        try:
            return self.partitions() if name == "parts" else getattr(self.mpu(), name)
        except RuntimeError as error:
            raise AttributeError(f"there is no {name} yet: {error}") from None

    def mpu(self) -> PipelineParallelGrid:
        if self._grid is not None:
            return self._grid
        world = joined_world()
        if world is None or self.num_stages is None:
            raise RuntimeError(
                "before initialize, a rank's place takes init_distributed, and num_stages or topology"
            )
        return self._grid_of(world.rank, self.num_stages, world.size // self.num_stages)

    def topology(self) -> ProcessTopology:
        if self._grid is None and self._topology is not None:
            return self._topology
        return self.mpu().topology()

    def num_pipeline_stages(self) -> int:
        return self.num_stages or self.mpu().pipe_parallel_size

    def partitions(self) -> list[int]:
        """The first layer of each chunk, and then the number of layers."""
        if not self._parts:
            raise RuntimeError("the cut depends on the config, so ask for it after initialize")
        return self._parts

    def stage_owner(self, layer_idx: int) -> int:
        if not 0 <= layer_idx < self._layer_count:
            raise IndexError(f"there is no layer {layer_idx} among {self._layer_count}")
        chunk = bisect.bisect_right(self.partitions(), layer_idx) - 1
        return self._part_stages[chunk]

    def _grid_of(self, rank: int, stages: int, replicas: int) -> PipelineParallelGrid:
        topology = self._topology or PipeDataParallelTopology(stages, replicas)
        return PipelineParallelGrid(topology, rank)

    def _note_chunks(self, chunks: list[tuple[int, int]]) -> None:
        """`chunks` has each one's first layer and its stage."""
        self._parts = [*(first for first, _ in chunks), self._layer_count]
        self._part_stages = [stage for _, stage in chunks]

    def _tied_modules(self) -> nn.ModuleDict:
        """This rank's first layer of each key."""
        modules = nn.ModuleDict()
        for index, key in self._tie_keys.items():
            if str(index) in self._modules and key not in modules:
                modules[key] = self.get_submodule(str(index))
        return modules

    def named_children(self) -> Iterator[tuple[str, nn.Module]]:
        yield from super().named_children()
        self._check_is_whole()

    def named_modules(self, *arguments: Any, **options: Any) -> Iterator[tuple[str, nn.Module]]:
        yield from super().named_modules(*arguments, **options)
        self._check_is_whole()

    def _check_is_whole(self) -> None:
        if self._lacks_layers and current.forward is not None:
            raise RuntimeError(
                "a layer or loss_fn goes through all the PipelineModule's layers or parameters, but "
                "since the cut it has only this rank's; have each layer give its own share to "
                "headrace.torch.add_loss_term"
            )

    def _wrapping(self) -> str | None:
        """What, if anything, a call of this module does beyond running its layers."""
        if getattr(self.forward, "__func__", None) is not PipelineModule.forward:
            return "a forward of its own"
        if type(self).__call__ is not nn.Module.__call__:
            return "a __call__ of its own"
        return "a hook" if any(getattr(self, kind) for kind in _CALL_HOOKS) else None

    def _check_wrapping(self, segments: int) -> None:
        if segments > 1 and (wrapping := self._wrapping()) is not None:
            raise ValueError(
                f"the PipelineModule has {wrapping}, which has no one place in a model that cuts, "
                "recomputation, ties or ZeRO 3 divide; move what it does to a layer, or to loss_fn"
            )

    def _call_around(self, run_layers: Layer, inputs: Any) -> Any:
        self._run_layers = run_layers
        try:
            return self(inputs)
        finally:
            self._run_layers = None

    def _is_spec(self, child: str) -> bool:
        return child.isdigit() and isinstance(self._specs[int(child)], LayerSpec)

    def _layer_parts(self, index: int) -> list[nn.Module]:
        module = self._modules.get(str(index))
        return [] if module is None else list(module.modules())

    def _layer_parameters(self, index: int) -> list[nn.Parameter]:
        module = self._modules.get(str(index))
        return [] if module is None else list(module.parameters())

    def _only_looks_up(self, index: int) -> bool:
        """With a function of its own, a tied embedding is most likely a head."""
        spec = self._specs[index]
        return not (isinstance(spec, TiedLayerSpec) and spec.forward_fn)

    def _is_of_layer(self, name: str) -> bool:
        """Of an entry in the state_dict. A loss function is no layer."""
        return name.partition(".")[0].isdigit()

    def _has_base(self) -> bool:
        """Whether the frozen weights are a pretrained model's, which checkpoints leave out."""
        return False

    def _segment_buffers(self, layers: range) -> list[str]:
        """The names of the buffers that move with these layers."""
        return []

    def _split_item(self, item: Any) -> tuple[Any, Any]:
        """Gives the inputs and the labels of one item of the data."""
        if not isinstance(item, (tuple, list)) or len(item) != 2:
            raise TypeError(
                f"the data must give pairs (inputs, labels), not this {type(item).__name__}; "
                "set_batch_fn can make them"
            )
        return item[0], item[1]

    def _count_samples_and_tokens(self, inputs: Any) -> tuple[int | None, int]:
        """Of a micro-batch. None leaves the config's size."""
        return None, 0

    def _loss_function(self) -> Callable[[Any, Any], Any] | None:
        return self.loss_fn

    def _layer_code(self, index: int) -> list[Any]:
        spec = self._specs[index]
        return [self._modules.get(str(index), spec), getattr(spec, "forward_fn", None)]

    def _layer_name(self, index: int) -> str:
        layer = self._modules.get(str(index), self._specs[index])
        return getattr(layer, "__name__", type(layer).__name__)

    def _costs(self) -> list[float]:
        method, indices = self.partition_method, range(self._layer_count)
        if not isinstance(method, str):
            if len(method) != len(indices):
                raise ValueError(f"there are {len(method)} costs for {len(indices)} layers")
            return list(method)
        if method.lower() == "uniform":
            return [1 for _ in indices]
        if method.lower() in ("parameters", "profile"):  # Until the layers have been timed.
            return [1 + sum(p.numel() for p in self._layer_parameters(i)) for i in indices]
        if method.lower().startswith("type:"):
            pattern = re.compile(method[len("type:") :], re.IGNORECASE)
            matches = [float(bool(pattern.search(self._layer_name(i)))) for i in indices]
            if not any(matches):
                raise ValueError(f"partition_method {method!r} matches no layer")
            return matches
        raise ValueError(
            'partition_method is "parameters", "uniform", "profile", "type:REGEX" or a list, '
            f"not {method!r}"
        )

    def _check_can_be_cut(self) -> None:
        if self._draft_watch is None:
            raise ValueError("this PipelineModule has been cut for an engine already")
        self._draft_watch.check()

    def _is_compiled(self) -> bool:
        parts = self.modules()
        return self._compilation is not None or any(part._compiled_call_impl for part in parts)

    def _trial_inputs(self, rows: int) -> list[Callable[[], Any]]:
        """Ways to make up a micro-batch on which to time the layers, the best first."""
        return []

    def _trying(self, placing: Placing) -> contextlib.AbstractContextManager[None]:
        """Surrounds all the stand-ins."""
        return contextlib.nullcontext()

    def _stand_in(
        self, index: int, trained: Sequence[bool], placing: Placing
    ) -> contextlib.AbstractContextManager[StandIn]:
        """Runs a copy of one layer. `trained` is for each of its parameters."""
        spec = self._specs[index]
        layer = spec.build() if isinstance(spec, LayerSpec) else copy.deepcopy(spec)
        if isinstance(layer, nn.Module):
            follow_draft(layer, self._modules[str(index)], {})
            cast_layers(layer.to(placing.device).train(), placing.weights, placing.buffers)
            for parameter, is_trained in zip(layer.parameters(), trained, strict=True):
                parameter.requires_grad_(is_trained)
        parts = list(layer.modules()) if isinstance(layer, nn.Module) else []
        return contextlib.nullcontext(StandIn(runner_of([(index, calling(spec, layer))]), parts))

    def _reading(self, world: World) -> contextlib.AbstractContextManager[None]:
        """Collective. Surrounds `_keep`."""
        return contextlib.nullcontext()

    def _keep(self, indices: Sequence[int], take: Taker | None) -> dict[int, nn.Parameter]:
        """Builds these layers and drops the rest. Gives their parameters, by their drafts' ids."""
        built: dict[int, nn.Parameter] = {}
        drafts = {name: self._modules.pop(name) for name in list(self._modules) if name.isdigit()}
        for index in indices:
            spec = self._specs[index]
            layer = self._build(index, spec) if isinstance(spec, LayerSpec) else spec
            if isinstance(layer, nn.Module):
                self.add_module(str(index), layer)
                for drafted in follow_draft(layer, drafts[str(index)], built):
                    if take is not None:
                        take(drafted, built[id(drafted)])
            self._kept[index] = self._compiled(calling(spec, layer))
        if isinstance(self.loss_fn, nn.Module) and self._layer_count - 1 not in indices:
            # Its state is the last stage's.
            self.__dict__["loss_fn"] = self._modules.pop("loss_fn")
        self._lacks_layers = any(name not in self._modules for name in drafts)
        self._specs, self._draft_watch = [], None
        return built

    def _place(
        self, device: torch.device, weights: torch.dtype | None, buffers: torch.dtype | None
    ) -> None:
        """Moves and casts the layers that are kept."""
        self.to(device)
        cast_layers(self, weights, buffers)

    def _runner(self, layers: range) -> Runner:
        interval = self.activation_checkpoint_interval
        if not interval or not self._recomputes_itself():
            return self._plain_runner(layers)
        groups = [layers[first : first + interval] for first in range(0, len(layers), interval)]
        runners = [(self._plain_runner(each), self._is_recomputed(each)) for each in groups]
        return recomputing(runners, self.activation_checkpoint_func)

    def _plain_runner(self, layers: range) -> Runner:
        run = runner_of([(index, self._kept[index]) for index in layers])
        return seeding(run, self.seed_fn) if self.seed_layers and self.seed_fn is not None else run

    def _recomputes_itself(self) -> bool:
        """Otherwise the engine does it, and its planner counts it."""
        is_usual = is_ours(self.activation_checkpoint_func)
        return not is_usual or self.checkpointable_layers is not None

    def _is_recomputed(self, layers: range) -> bool:
        if self.checkpointable_layers is None:
            return any(map(self._layer_parameters, layers))
        kinds = (type(self._modules.get(str(index), self._kept[index])) for index in layers)
        return all(kind.__name__ in self.checkpointable_layers for kind in kinds)

    def _compiled(self, layer: Layer) -> Layer:
        if self._compilation is None:
            return layer
        arguments, options = self._compilation
        if not isinstance(layer, nn.Module):
            return torch.compile(layer, *arguments, **options)
        layer.compile(*arguments, **options)
        return layer

    def _build(self, index: int, spec: LayerSpec) -> nn.Module:
        with torch.random.fork_rng(devices=[], enabled=self.seed_layers):
            if self.seed_layers:
                torch.default_generator.manual_seed(self.base_seed + index)
                if self.seed_fn is not None:
                    self.seed_fn(self.base_seed + index)
            layer = spec.build()
        if isinstance(layer, nn.Module):
            check_has_values(layer, str(index))
        return layer


class DualPipeVModule(PipelineModule):
    """One that runs under the schedule dualpipe-v."""

    _schedule = "dualpipe-v"
