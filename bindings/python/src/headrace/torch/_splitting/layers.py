"""A model as a pipeline's layers."""

import contextlib
import inspect
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

import torch
from torch import nn

from .._runners import Runner
from .absent import Absent, AbsentError, following_shapes
from .replay import Handover, PartialForward
from .weights import Weight, replaced


def is_peft(model: nn.Module) -> bool:
    return hasattr(model, "get_base_model")


def has_adapter(model: nn.Module) -> bool:
    """`transformers` can also put one into a model, with no PeftModel around it."""
    return is_peft(model) or getattr(model, "_hf_peft_config_loaded", False)


def _unwrapped(model: Any) -> nn.Module:
    return model.get_base_model() if is_peft(model) else model


def owner_of(model: nn.Module, attribute: str) -> nn.Module:
    """A PeftModel reads what it lacks from its base, but does not write there."""
    base = _unwrapped(model)
    return base if hasattr(base, attribute) and attribute not in model._modules else model


def title_of(model: nn.Module) -> str:
    return type(_unwrapped(model)).__name__


def keywords_of(model: nn.Module) -> Mapping[str, inspect.Parameter]:
    return inspect.signature(_unwrapped(model).forward).parameters


def defaults_of(model: nn.Module) -> dict[str, Any]:
    """A cache of keys and values serves only generation, and would cross every cut."""
    keywords = keywords_of(model)
    takes_any = any(keyword.kind is keyword.VAR_KEYWORD for keyword in keywords.values())
    passes_it_on = takes_any and hasattr(getattr(model, "config", None), "use_cache")
    return {"use_cache": False} if "use_cache" in keywords or passes_it_on else {}


class Layers:
    """`blocks` are in the order of their calls, and `weights` know the layers that use them."""

    def __init__(self, model: nn.Module, blocks: list[nn.Module], weights: list[Weight]) -> None:
        self.model, self.weights = model, weights
        self.blocks = {block: layer for layer, block in enumerate(blocks, 1)}
        self.count = len(blocks) + 2
        self._defaults = defaults_of(model)
        self._twins: dict[Weight, Absent] = {}
        self._device = torch.device("cpu")
        self._in_blocks = {id(part._parameters) for block in blocks for part in block.modules()}

    def name(self, layer: int) -> str:
        names = ["embeddings", *(type(block).__name__ for block in self.blocks), "head"]
        return names[layer]

    def weights_of(self, layer: int) -> list[Weight]:
        return [weight for weight in self.weights if layer in weight.layers]

    def buffers_of(self, layer: int) -> list[Weight]:
        return [weight for weight in self.weights_of(layer) if not weight.is_parameter]

    def modules_of(self, layer: int) -> list[nn.Module]:
        """Its block's, with or without weights, or else its `parts`."""
        blocks = [block for block, own in self.blocks.items() if own == layer]
        return list(blocks[0].modules()) if blocks else self.parts(layer)

    def parts(self, layer: int) -> list[nn.Module]:
        """The modules that hold its weights."""
        holders = {id(holder) for weight in self.weights_of(layer) for holder, _ in weight.slots}
        modules = self.model.modules()
        return [part for part in modules if holders & {id(part._parameters), id(part._buffers)}]

    def drop_all_but(self, layers: Collection[int]) -> list[Weight]:
        """Gives the weights that are left."""
        for weight in self.weights:
            if weight.layers and weight.layers.isdisjoint(layers):
                if weight.tensor is not None:
                    weight.marks = {} if weight.tensor.is_meta else dict(vars(weight.tensor))
                weight.put(None)
                # A checkpoint would otherwise take None for its value.
                for unsaved, key in self._persistence_of(weight):
                    unsaved.add(key)
        return [weight for weight in self.weights if weight.tensor is not None]

    def bring_back(self, weight: Weight, tensor: torch.Tensor | None) -> None:
        weight.put(tensor)
        for unsaved, key in self._persistence_of(weight):
            unsaved.discard(key)

    def _persistence_of(self, weight: Weight) -> Iterator[tuple[set[str], str]]:
        """For each name of a saved buffer: its module's unsaved ones, and its key there."""
        for name in weight.names if weight.is_saved_buffer else ():
            path, _, key = name.rpartition(".")
            yield self.model.get_submodule(path)._non_persistent_buffers_set, key

    def place(
        self,
        device: torch.device,
        parameter_type: torch.dtype | None = None,
        buffer_type: torch.dtype | None = None,
    ) -> None:
        """Tells where the weights are on their ranks, and to what they have been cast."""
        self._device = device
        self._twins = {
            weight: weight.absent(device, parameter_type if weight.is_parameter else buffer_type)
            for weight in self.weights
            if weight.layers
        }

    def all_absent(self) -> contextlib.AbstractContextManager[None]:
        return replaced(self._twins.items())

    @contextlib.contextmanager
    def looking_whole(self) -> Iterator[None]:
        """For code that goes through all weights, and would stumble over None."""
        dropped = [weight for weight in self.weights if weight.tensor is None]
        with replaced((each, each.absent(self._device)) for each in dropped), following_shapes():
            yield

    def runner(self, layers: range) -> Runner:
        """Takes a batch or a Handover, and a function to call as each layer begins."""
        foreign, during_replay = [], []
        for weight, twin in self._twins.items():
            if weight.layers.isdisjoint(layers):
                foreign.append((weight, twin))
            elif not all(id(holder) in self._in_blocks for holder, _ in weight.slots):
                during_replay.append((weight, twin))

        def run(value: Any, on_layer: Callable[[int], None]) -> Any:
            if layers.start == 0:
                value = Handover(self._defaults | dict(value))
            with replaced(foreign), contextlib.ExitStack() as replay:
                replay.enter_context(replaced(during_replay))
                forward = PartialForward(self.blocks, layers, self._device, replay.close, on_layer)
                try:
                    return forward.run(self.model, value)
                except AbsentError as error:
                    raise AbsentError(
                        f"{title_of(self.model)} cannot be split at layers {layers.start} to "
                        f"{layers[-1]}: {error}. If this batch has other inputs than the split was "
                        "checked on, pass one like it as `example`"
                    ) from error

        return run
