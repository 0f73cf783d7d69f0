"""A model as a list of layers, described as for DeepSpeed."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import nn

Layer = Callable[[Any], Any]


class LayerSpec:
    """A layer that is built only on the ranks that run it."""

    def __init__(self, typename: Callable[..., nn.Module], *arguments: Any, **options: Any) -> None:
        self.typename, self.arguments, self.options = typename, arguments, options

    def build(self) -> nn.Module:
        return self.typename(*self.arguments, **self.options)

    def _draft(self) -> nn.Module:
        """The layer's parameters without their memory, since every rank describes them all."""
        with torch.random.fork_rng(devices=[]):
            try:
                with torch.device("meta"):
                    return self.build()
            except (NotImplementedError, RuntimeError):
                return self.build().to("meta")  # Its constructor reads a tensor's values.


class TiedLayerSpec(LayerSpec):
    """Layers of one `key` share the weights named. `forward_fn(layer, x)` replaces `layer(x)`."""

    def __init__(
        self,
        key: str,
        typename: Callable[..., nn.Module],
        *arguments: Any,
        forward_fn: Callable[[nn.Module, Any], Any] | None = None,
        tied_weight_attr: str | Sequence[str] = "weight",
        **options: Any,
    ) -> None:
        super().__init__(typename, *arguments, **options)
        self.key, self.forward_fn = key, forward_fn
        self.tied_weight_attr = (
            [tied_weight_attr] if isinstance(tied_weight_attr, str) else list(tied_weight_attr)
        )


def _replace_parameter(module: nn.Module, name: str, parameter: nn.Parameter) -> None:
    path, _, attribute = name.rpartition(".")
    module.get_submodule(path).register_parameter(attribute, parameter)


class PipelineModule(nn.Module):
    """Layers in order: modules, specs, or functions without parameters.

    Each takes what the one before it returns. Layers that hold the same Parameter are tied.
    Parameters are named as by nn.Sequential, and a tied one after its first use. Once `initialize`
    has cut the model, this module holds this rank's layers alone.

    `loss_fn(outputs, labels)` gives a micro-batch's mean, or a pair of its sum and its weight.
    Without one, the last layer gives that. `partition_method` is what to even out: "parameters",
    "uniform", the layers that match "type:REGEX", or each layer's cost in a list.
    """

    def __init__(
        self,
        layers: Iterable[Layer | LayerSpec],
        num_stages: int | None = None,
        *,
        loss_fn: Callable[[Any, Any], Any] | None = None,
        seed_layers: bool = False,
        base_seed: int = 1234,
        partition_method: str | Sequence[float] = "parameters",
        activation_checkpoint_interval: int = 0,
    ) -> None:
        super().__init__()
        if isinstance(loss_fn, nn.Module) and list(loss_fn.parameters()):
            raise ValueError("loss_fn has parameters; move them into the last layer")
        self._specs: list[Layer | LayerSpec] = list(layers)
        self.num_stages, self.loss_fn = num_stages, loss_fn
        self.seed_layers, self.base_seed = seed_layers, base_seed
        self.activation_checkpoint_interval = activation_checkpoint_interval
        self.partition_method = partition_method
        self._is_cut = False

        tied: dict[tuple[str, str], nn.Parameter] = {}
        for index, spec in enumerate(self._specs):
            layer = spec._draft() if isinstance(spec, LayerSpec) else spec
            if not callable(layer):
                raise TypeError(f"layer {index} is {layer!r}: no module, LayerSpec or function")
            if isinstance(layer, nn.Module):
                self.add_module(str(index), layer)
            if isinstance(spec, TiedLayerSpec):
                for name in spec.tied_weight_attr:
                    own = self.get_parameter(f"{index}.{name}")
                    first = tied.setdefault((spec.key, name), own)
                    if first.shape != own.shape:
                        shapes = f"{list(first.shape)} and {list(own.shape)}"
                        raise ValueError(f"the layers tied as {spec.key!r} have shapes {shapes}")
                    _replace_parameter(layer, name, first)
        self._layer_costs = self._costs()
        self._draft_versions = {n: p._version for n, p in self.named_parameters() if p.is_meta}

    def forward(self, *_: Any) -> Any:
        raise RuntimeError("a PipelineModule runs through train_batch and eval_batch")

    def _layer_module(self, index: int) -> nn.Module | None:
        return self._modules.get(str(index))

    def _layer_parameters(self, index: int) -> list[nn.Parameter]:
        module = self._layer_module(index)
        return [] if module is None else list(module.parameters())

    def _layer_name(self, index: int) -> str:
        layer = self._modules.get(str(index), self._specs[index])
        return getattr(layer, "__name__", type(layer).__name__)

    def _costs(self) -> list[float]:
        method, indices = self.partition_method, range(len(self._specs))
        if not isinstance(method, str):
            if len(method) != len(indices):
                raise ValueError(f"there are {len(method)} costs for {len(indices)} layers")
            return list(method)
        if method.lower() == "uniform":
            return [1 for _ in indices]
        if method.lower() == "parameters":
            return [1 + sum(p.numel() for p in self._layer_parameters(i)) for i in indices]
        if method.lower().startswith("type:"):
            pattern = re.compile(method[len("type:") :], re.IGNORECASE)
            matches = [float(bool(pattern.search(self._layer_name(i)))) for i in indices]
            if not any(matches):
                raise ValueError(f"partition_method {method!r} matches no layer")
            return matches
        raise ValueError(
            f'partition_method is "parameters", "uniform", "type:REGEX" or a list, not {method!r}'
        )

    def _check_drafts(self) -> None:
        """Under DeepSpeed a spec is built by now, so a script may have written to its weights."""
        for name, parameter in self.named_parameters():
            version = self._draft_versions.get(name)
            if version is not None and (parameter._version > version or not parameter.is_meta):
                raise ValueError(
                    f"what was written to {name} would be lost, since initialize builds its "
                    "LayerSpec; set it in the layer's constructor, or by engine.load_parameters"
                )

    def _keep(self, indices: Sequence[int]) -> tuple[dict[int, Layer], dict[int, nn.Parameter]]:
        """Builds these layers and drops the rest. Gives them, and parameters by their drafts' ids."""
        layers: dict[int, Layer] = {}
        built: dict[int, nn.Parameter] = {}
        drafts = {name: self._modules.pop(name) for name in list(self._modules) if name.isdigit()}
        for index in indices:
            spec = self._specs[index]
            layer = self._build(index, spec) if isinstance(spec, LayerSpec) else spec
            if isinstance(layer, nn.Module):
                self.add_module(str(index), layer)
                for name, draft in list(
                    drafts[str(index)].named_parameters(remove_duplicate=False)
                ):
                    own = built.setdefault(id(draft), layer.get_parameter(name))
                    own.requires_grad_(draft.requires_grad)
                    own.data = own.data.to(draft.dtype)
                    _replace_parameter(layer, name, own)
            layers[index] = _calling(spec, layer)
        self._specs, self._is_cut = [], True
        return layers, built

    def _build(self, index: int, spec: LayerSpec) -> nn.Module:
        with torch.random.fork_rng(devices=[], enabled=self.seed_layers):
            if self.seed_layers:
                torch.default_generator.manual_seed(self.base_seed + index)
            return spec.build()


def _calling(spec: Layer | LayerSpec, layer: Any) -> Layer:
    function = spec.forward_fn if isinstance(spec, TiedLayerSpec) else None
    return layer if function is None else lambda inputs: function(layer, inputs)
