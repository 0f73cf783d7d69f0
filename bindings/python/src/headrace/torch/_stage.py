"""One rank's layers, bound to its engine."""

import contextlib
from collections.abc import Callable, Iterator

import torch

from ..engine import Engine
from ..tensor import DeviceType
from ..work import Work, WorkKind
from ._layout import EMBEDDINGS, Use
from ._optimizer import HostOptimizer
from ._segment import Run, Segment
from ._settings import HostSettings
from ._tensors import Bridge
from .module import PipelineModule


def generators_of(device: torch.device) -> list[torch.Generator]:
    """A layer on a GPU may draw on the CPU too, as to decide whether it is dropped."""
    on_gpu = [torch.cuda.default_generators[device.index]] if device.type == "cuda" else []
    return [torch.default_generator, *on_gpu]


def empty_torchs_cache(gpu: int) -> None:
    if torch.cuda.is_initialized():
        torch.cuda.set_device(gpu)  # Or this thread would take memory on GPU 0.
        torch.cuda.empty_cache()


class Stage:
    def __init__(
        self,
        engine: Engine,
        module: PipelineModule,
        uses: list[list[Use]],
        segments: list[range],
        settings: HostSettings,
        optimizer: HostOptimizer | None,
        bridge: Bridge,
    ) -> None:
        self.engine, self.module, self.optimizer = engine, module, optimizer
        self.is_first, self.is_last = engine.owns_layer(0), engine.owns_layer(len(segments) - 1)
        self.all_parameters = {use.name: use for layer in uses for use in layer}
        self._settings = settings
        is_cuda = engine.device.type == DeviceType.CUDA
        self.device = torch.device("cuda", engine.device.id) if is_cuda else torch.device("cpu")
        if is_cuda:
            torch.cuda.set_device(self.device)
            torch.cuda.init()

        own = {index: layers for index, layers in enumerate(segments) if engine.owns_layer(index)}
        drafts = dict(module.named_parameters())
        layers, built = module._keep([index for layers in own.values() for index in layers])
        module.to(self.device)
        # Unlike `to`, these leave complex tensors alone, such as rotary embeddings' factors.
        if settings.weights == torch.bfloat16:
            module.bfloat16()
        elif settings.weights == torch.float16:
            module.half()
        self.parameters = {n: built[id(d)] for n, d in drafts.items() if id(d) in built}
        self._bind_parameters()
        if optimizer is not None:
            optimizer.adopt(self.parameters)

        self._segments: dict[int, Segment] = {}
        for index, members in own.items():
            modules = [part for i in members if (part := module._layer_module(i)) is not None]
            self._segments[index] = Segment(
                {layer: layers[layer] for layer in members},
                [(use, self.parameters[use.name]) for layer in members for use in uses[layer]],
                [holder for part in modules for holder in part.modules() if holder._buffers],
                bridge,
                is_last=index == len(segments) - 1,
                loss_fn=module.loss_fn,
            )
        use_count = sum(len(uses[layer]) for members in own.values() for layer in members)
        self._has_ties = use_count > len(self.parameters)

    def _bind_parameters(self) -> None:
        for name, parameter in self.parameters.items():
            if parameter.is_meta:
                raise ValueError(f"parameter {name} has no memory; pass its layer as a LayerSpec")
            parameter.requires_grad_(not self.all_parameters[name].frozen)
            parameter.data = parameter.data.contiguous()
            parameter.grad = None
            self.engine.bind_parameter(name, parameter.detach())
        for part in self.module.modules():
            if isinstance(part, EMBEDDINGS) and self._settings.sparse_gradients:
                part.sparse = True

    def check_parameters(self) -> None:
        for segment in self._segments.values():
            segment.check_parameters()

    @contextlib.contextmanager
    def running(
        self, training: bool, seed: tuple[int, ...], first_micro_batch: int
    ) -> Iterator[Run]:
        """Sets PyTorch's modes for a run, and then leaves them and its generators as they were."""
        kind = self.device.type
        narrow = self._settings.autocast
        if torch.is_autocast_enabled(kind):
            narrow = torch.get_autocast_dtype(kind)
        self.module.train(training)

        generators = generators_of(self.device)
        random_states = [generator.get_state() for generator in generators]
        try:
            # Autocast is for forwards alone.
            with (
                torch.set_grad_enabled(training),
                torch.autocast(kind, enabled=False),
                # Each thread has a current GPU of its own, and -1 leaves that alone.
                torch.cuda.device(self.device.index if kind == "cuda" else -1),
            ):
                autocast = None if narrow is None else torch.autocast(kind, narrow)
                yield Run(generators, seed, first_micro_batch, autocast)
        finally:
            for generator, state in zip(generators, random_states, strict=True):
                generator.set_state(state)
            for segment in self._segments.values():
                segment.end_run()

    def computer(self, run: Run) -> Callable[[Work], None]:
        segments, has_ties, optimizer = self._segments, self._has_ties, self.optimizer
        forward, update = WorkKind.FORWARD, WorkKind.UPDATE
        only = next(iter(segments.values())) if len(segments) == 1 else None

        def compute(work: Work) -> None:
            if work.kind is forward:
                (only or segments[work.layer]).forward(work, run)
            elif work.kind is not update:
                (only or segments[work.layer]).backward(work, has_ties)
            elif optimizer is not None:
                optimizer.update(work)

        def compute_on_stream(work: Work) -> None:
            work.set_stream(torch.cuda.current_stream(self.device).cuda_stream)
            compute(work)

        return compute_on_stream if self.device.type == "cuda" else compute

    def settle(self) -> None:
        """Between runs, what the host has queued on a GPU must end before it calls the engine."""
        if self.device.type == "cuda":
            torch.cuda.synchronize(self.device)

    def free(self) -> None:
        if self.optimizer is not None:
            self.optimizer.release()
        self.engine.free()
