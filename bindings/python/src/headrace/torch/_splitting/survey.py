"""Finds a model's layers by running it whole, and checks that they give the same, one by one."""

import contextlib
import copy
import functools
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch import nn
from torch.utils._pytree import tree_leaves, tree_map_only

from ...errors import ArgumentError
from .._nesting import flatten, unflatten
from .._tensors import are_equal, generators_of
from .absent import Absent, AbsentError, missing, supplying_weights
from .examples import example_batches, made_up_values
from .layers import Layers, defaults_of, has_adapter, is_peft, title_of
from .replay import intercepting
from .weights import Weight, find_weights, replaced

_WITHOUT_EXAMPLE = (
    ". Try it without `example`: a part that a made-up batch does not reach, such as a vision "
    "tower, then stays whole"
)


class SplitError(ArgumentError):
    """A model's forward cannot be reproduced across stages."""


class Snapshot:
    """What a forward may change of a model, other than its parameters."""

    def __init__(self, model: nn.Module) -> None:
        holders = [*model.modules(), *(vars(part).get("config") for part in model.modules())]
        fields = [vars(holder) for holder in holders if hasattr(holder, "__dict__")]
        inner = [each for own in fields for each in own.values() if isinstance(each, dict | list)]
        self._contents = [(each, copy.copy(each)) for each in fields + inner]
        self._buffers = [(each, each.clone()) for each in model.buffers()]

    def restore(self) -> None:
        for container, contents in self._contents:
            if container or contents:
                container.clear()
                (container.extend if isinstance(container, list) else container.update)(contents)
        for buffer, values in self._buffers:
            if not are_equal(buffer, values):
                buffer.copy_(values)


def _listed_modules(module: nn.Module) -> Iterator[nn.Module]:
    """The members of its outermost lists, other than single operations such as embeddings."""
    is_list = isinstance(module, nn.ModuleList | nn.Sequential)
    for child in module.children():
        if is_list and not isinstance(child, nn.ModuleList) and list(child.children()):
            yield child
        else:
            yield from _listed_modules(child)


def _tensors_in(value: Any) -> list[torch.Tensor]:
    return [part.clone() for part in tree_leaves(value) if type(part) is torch.Tensor]


class _WholeRun:
    """The model's forward on one batch, with what each stretch between calls of blocks has used."""

    def __init__(self, model: nn.Module, weights: list[Weight]) -> None:
        self._model, self._is_in_call = model, False
        self.calls: list[nn.Module] = []
        self.nested: set[nn.Module] = set()  # Called from inside another.
        self.used: list[set[Weight]] = [set()]  # Before the first call, then in and after each.
        self.outputs: list[torch.Tensor] = []
        self._values = {each: each.tensor.clone() for each in weights if each.is_saved_buffer}

    def run(self, batch: Mapping[str, Any], candidates: list[nn.Module]) -> None:
        torch.manual_seed(0)
        with intercepting(candidates, self._call):
            self.outputs = _tensors_in(self._model(**(defaults_of(self._model) | dict(batch))))
        self._end_stretch()

    def note_use(self, weight: Weight) -> None:
        self.used[-1].add(weight)

    def _end_stretch(self) -> None:
        """A buffer that changes belongs to its layer. Any other is the same on all ranks."""
        for buffer, values in self._values.items():
            if not are_equal(buffer.tensor, values):
                self.used[-1].add(buffer)
                self._values[buffer] = buffer.tensor.clone()
        self.used.append(set())

    def _call(self, block: nn.Module, arguments: Any, options: Any) -> Any:
        if self._is_in_call:
            self.nested.add(block)
            return block(*arguments, **options)
        self.calls.append(block)
        self._end_stretch()
        self._is_in_call = True
        output = block(*arguments, **options)
        self._is_in_call = False
        self._end_stretch()
        return output


class Survey:
    def __init__(self, model: nn.Module, example: Mapping[str, Any] | None) -> None:
        self._model, self._weights = model, find_weights(model)
        self._parameters = {each: each.tensor for each in self._weights if each.is_parameter}
        devices = [tensor.device for tensor in self._parameters.values() if not tensor.is_meta]
        self._device = devices[0] if devices else torch.device("cpu")
        self._made_up = functools.cache(made_up_values)
        self._note_use: Callable[[Weight], None] = lambda _: None
        self.most_tensors = 0  # That cross a cut.
        with self._trying():
            self.batch, whole = self._run_whole(example)
            if has_adapter(model):
                self._add_uses_without_adapter(whole)
            self.layers = self._find_layers(whole)
            self._check(whole.outputs, "" if example is None else _WITHOUT_EXAMPLE)

    @contextlib.contextmanager
    def _trying(self) -> Iterator[None]:
        """Runs the model as in training, and leaves it and the generators as they were."""
        as_it_was = Snapshot(self._model)
        twins = [(weight, weight.absent(self._device)) for weight in self._parameters]
        try:
            with (
                warnings.catch_warnings(),
                torch.random.fork_rng([self._device] if self._device.type == "cuda" else []),
                torch.no_grad(),
                supplying_weights(self._values_of),
                replaced(twins),
            ):
                warnings.simplefilter("ignore")
                self._model.train()
                self._fresh = Snapshot(self._model)
                yield
        finally:
            with torch.no_grad():
                as_it_was.restore()
            self._made_up.cache_clear()

    def _values_of(self, twin: Absent) -> torch.Tensor:
        if twin.source not in self._parameters:
            raise missing(twin)
        self._note_use(twin.source)
        own = self._parameters[twin.source]
        return self._made_up(own.shape, own.dtype) if own.is_meta else own.detach()

    def _run_whole(self, example: Mapping[str, Any] | None) -> tuple[Mapping[str, Any], _WholeRun]:
        errors = []
        for batch in example_batches(self._model) if example is None else [example]:
            batch = tree_map_only(torch.Tensor, lambda part: part.to(self._device), dict(batch))
            self._fresh.restore()
            try:
                return batch, self._run_on(batch)
            except Exception as error:  # noqa: BLE001 (A model may refuse a batch in any way.)
                errors.append(error)
        advice = "the `example`" if example else "a made-up batch; pass a small one as `example`"
        raise SplitError(f"{title_of(self._model)} fails on {advice}: {errors[0]}") from errors[0]

    def _run_on(self, batch: Mapping[str, Any]) -> _WholeRun:
        whole = _WholeRun(self._model, self._weights)
        self._note_use = whole.note_use
        whole.run(copy.deepcopy(batch), list(dict.fromkeys(_listed_modules(self._model))))
        return whole

    def _add_uses_without_adapter(self, whole: _WholeRun) -> None:
        """A reference pass needs the weights whose places the adapter's own have taken."""
        model: Any = self._model
        if any(vars(part).get("merged_adapters") for part in model.modules()):
            return  # That pass would take them out of the weights again.
        self._fresh.restore()
        with contextlib.ExitStack() as stack:
            if is_peft(model):
                stack.enter_context(model.disable_adapter())
            else:
                model.disable_adapters()  # Until the snapshot is restored.
            bare = self._run_on(self.batch)
        if bare.calls == whole.calls:
            whole.used = [used | also for used, also in zip(whole.used, bare.used, strict=True)]

    def _find_layers(self, whole: _WholeRun) -> Layers:
        calls = Counter(whole.calls)
        blocks = [block for block in whole.calls if calls[block] == 1 and block not in whole.nested]
        if not blocks:
            raise SplitError(
                f"{title_of(self._model)} cannot be split: it has no list of blocks that its "
                "forward calls once each"
            )
        layer, stretches = 0, [0]
        for call in whole.calls:
            layer += call in blocks
            stretches += [layer, layer + (call is blocks[-1])]
            layer = stretches[-1]
        for layer, used in zip(stretches, whole.used, strict=False):
            for weight in used:
                weight.layers.add(layer)

        homes: defaultdict[int, set[int]] = defaultdict(set)  # Blocks may share a module.
        for layer, block in enumerate(blocks, 1):
            for part in block.modules():
                homes[id(part._parameters)].add(layer)
                homes[id(part._buffers)].add(layer)
        previous = 0
        for weight in self._weights:
            own = [homes[id(holder)] for holder, _ in weight.slots]
            if all(own):
                weight.layers.update(*own)
            if weight.is_parameter:
                # One that this batch has not used is most likely needed beside its neighbour.
                weight.layers = weight.layers or {previous}
                previous = min(weight.layers)
        return Layers(self._model, blocks, self._weights)

    def _check(self, expected: list[torch.Tensor], advice: str) -> None:
        """Cuts before every layer, and lets nothing pass but what would pass between ranks."""
        title = title_of(self._model)
        if any(tensor.isnan().any() for tensor in expected):
            raise SplitError(f"{title} gives NaN on its example batch, so no split can be checked")
        self.layers.place(self._device)
        value: Any = copy.deepcopy(self.batch)
        torch.manual_seed(0)
        for layer in range(self.layers.count):
            self._fresh.restore()
            self._note_use = functools.partial(_check_is_own, layer)
            try:
                value = self._run_alone(layer, value)
            except Exception as error:
                cause = error.__cause__ if isinstance(error, AbsentError) else error
                raise SplitError(
                    f"{title} cannot be split: in layer {layer}, {cause}{advice}"
                ) from error
        found = _tensors_in(value)
        if len(found) != len(expected) or not all(map(_is_close, found, expected)):
            raise SplitError(
                f"{title} cannot be split: layer by layer it gives other outputs than whole. Its "
                "blocks pass something on other than by their results and its forward's variables"
            )

    def _run_alone(self, layer: int, value: Any) -> Any:
        # A replay may draw random numbers too.
        states = [(each, each.get_state()) for each in generators_of(self._device)]

        def go_on_drawing(_layer: int) -> None:
            for generator, state in states:
                generator.set_state(state)

        value = self.layers.runner(range(layer, layer + 1))(value, go_on_drawing)
        if layer + 1 == self.layers.count:
            return value
        outline, tensors = flatten(value, "what it holds")
        self.most_tensors = max(self.most_tensors, len(tensors))
        copies = [each.clone(memory_format=torch.contiguous_format) for each in tensors]
        return unflatten(outline, copies)


def _check_is_own(layer: int, weight: Weight) -> None:
    if layer not in weight.layers:
        raise AbsentError(f"it needs {weight.names[0]}, which another layer has")


def _is_close(found: torch.Tensor, expected: torch.Tensor) -> bool:
    is_alike = found.shape == expected.shape and found.dtype == expected.dtype
    return is_alike and torch.allclose(found, expected, rtol=1e-5, atol=1e-7)
