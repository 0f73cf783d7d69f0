"""A `transformers` or PEFT model, as it is, as a PipelineModule."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any

import torch
from torch import nn

from .._abi import StrPath
from ..world import World
from ._distributed import launchers_world
from ._fusion import fuse_large_layers
from ._runners import Runner
from ._splitting import stand_ins
from ._splitting.batches import arguments_in, count_samples_and_tokens
from ._splitting.layers import Layers, has_adapter, owner_of
from ._splitting.own_loss import OwnLoss
from ._splitting.pretrained import Pretrained
from ._splitting.survey import SplitError, Survey
from ._splitting.weights import in_portions
from ._tracking import track
from .module import PipelineModule, Placing, StandIn, Taker

__all__ = ["SplitError", "SplitModel", "from_pretrained", "split"]

_OWN_OPTIONS = (
    "loss_fn",
    "example",
    "num_stages",
    "partition_method",
    "activation_checkpoint_interval",
)
_NEED_ALL_LAYERS = (
    "generate",
    "merge_adapter",
    "merge_and_unload",
    "push_to_hub",
    "save_pretrained",
)
_SWITCH_ADAPTERS = (
    "disable_adapter_layers",
    "disable_adapters",
    "enable_adapter_layers",
    "enable_adapters",
    "set_adapter",
)


class SplitModel(PipelineModule):
    """Its modules, parameters and names are the model's, and so are the attributes that it lacks.

    Once `initialize` has cut it, the weights of other ranks' layers are None. Every rank keeps all
    the modules, so a layer can move by its weights alone.
    """

    def __init__(
        self,
        model: nn.Module,
        pretrained: Pretrained | None = None,
        *,
        loss_fn: Callable[[Any, Any], Any] | None = None,
        example: Mapping[str, Any] | None = None,
        partition_method: str | Sequence[float] = "profile",
        **options: Any,
    ) -> None:
        super().__init__([], loss_fn=loss_fn, **options)
        if self._recomputes_itself():
            raise ValueError(
                "checkpointable_layers and activation_checkpoint_func are for lists of layers; "
                "call gradient_checkpointing_enable, or give activation_checkpoint_interval alone"
            )
        fields = self.__dict__
        for name in ("_modules", "_parameters", "_buffers", "_non_persistent_buffers_set"):
            fields[name] = vars(model)[name]
        fields.update(loss_fn=loss_fn, _whole=model)
        self._pretrained, self._example = pretrained, example
        self.partition_method, self.training = partition_method, model.training
        self._own_loss = OwnLoss()
        self._survey()
        self._drafts = {p: p._version for p in model.parameters() if p.is_meta}
        for draft in self._drafts:
            track(draft)

    def __getattr__(self, name: str) -> Any:
        try:
            return super().__getattr__(name)
        except AttributeError:
            if name.startswith("_"):
                raise
            if name in _NEED_ALL_LAYERS and self._draft_watch is None:
                raise AttributeError(
                    f"this rank has only its own layers, so it cannot {name}; call "
                    "engine.save_pretrained, and load what that writes"
                ) from None
            if name == "resize_token_embeddings" and self._pretrained is not None:
                raise AttributeError(
                    f"{name} needs values that initialize has yet to read; load the model by "
                    "transformers, resize it, and use split"
                ) from None
            found = getattr(self._whole, name)
            return self._layers.looking_whole()(found) if name in _SWITCH_ADAPTERS else found

    def __repr__(self) -> str:
        with self._layers.looking_whole():
            return super().__repr__()

    def __setattr__(self, name: str, value: Any) -> None:
        """What is read from the model is written to it, such as its `generation_config`."""
        is_own = name.startswith("_") or name in vars(self) or hasattr(type(self), name)
        if is_own or not hasattr(vars(self).get("_whole"), name):
            super().__setattr__(name, value)
        else:
            setattr(owner_of(self._whole, name), name, value)

    def train(self, mode: bool = True) -> "SplitModel":
        self.training = mode
        # A model may choose its kernels by its weights' device, which must not be "meta".
        with self._layers.all_absent() if self._drafts else nullcontext():
            self._whole.train(mode)
        return self

    @contextmanager
    def disable_adapter(self) -> Iterator[None]:
        """PEFT's own, which looks at all weights as it begins and ends."""
        whole: Any = self._whole
        with ExitStack() as disabled:
            with self._layers.looking_whole():
                disabled.enter_context(whole.disable_adapter())
            try:
                yield
            finally:
                with self._layers.looking_whole():
                    disabled.close()

    def compile(self, *arguments: Any, **options: Any) -> None:
        """Compiles each block."""
        for block in self._layers.blocks:
            block.compile(*arguments, **options)

    def _form(self) -> list[Any]:
        named = self.named_parameters(remove_duplicate=False)
        return [(name, id(weight), weight.shape, weight.dtype) for name, weight in named]

    def _survey(self) -> None:
        fuse_large_layers(self._whole)
        survey = Survey(self._whole, self._example)
        self._layers: Layers = survey.layers
        self._example, self._surveyed_form = survey.batch, self._form()
        self._layer_count = survey.layers.count
        # Another batch may bring more masks and keys.
        self._most_tensors = 2 * survey.most_tensors + 16
        self._layer_costs = self._costs()

    def _check_can_be_cut(self) -> None:
        if self._draft_watch is None:
            raise ValueError("this model has been cut for an engine already")
        for name, parameter in self.named_parameters():
            if parameter.is_meta and self._pretrained is None:
                raise ValueError(f"parameter {name} has no values; use from_pretrained")
            if parameter.is_meta and parameter._version != self._drafts.get(parameter):
                raise ValueError(
                    f"the change to {name} would be lost, since initialize has yet to read it; "
                    "make it afterwards, or load the model by transformers and use split"
                )
        if self._form() != self._surveyed_form:
            self._survey()

    def _layer_parts(self, index: int) -> list[nn.Module]:
        return self._layers.parts(index)

    def _layer_parameters(self, index: int) -> list[nn.Parameter]:
        return [each.tensor for each in self._layers.weights_of(index) if each.is_parameter]

    def _layer_code(self, index: int) -> list[Any]:
        return []  # The survey has looked for what passes between the layers unseen.

    def _layer_name(self, index: int) -> str:
        return self._layers.name(index)

    def _only_looks_up(self, index: int) -> bool:
        return index < self._layer_count - 1

    def _is_of_layer(self, name: str) -> bool:
        return True

    def _has_base(self) -> bool:
        return has_adapter(self._whole)

    def _segment_buffers(self, layers: range) -> list[str]:
        buffers = (each for layer in layers for each in self._layers.buffers_of(layer))
        return [name for buffer in buffers for name in buffer.names]

    def _split_item(self, item: Any) -> tuple[Any, Any]:
        if isinstance(item, Mapping):
            return arguments_in(item), None if self.loss_fn is None else dict(item)
        if isinstance(item, tuple | list) and len(item) == 2 and isinstance(item[0], Mapping):
            return dict(item[0]), item[1]
        raise TypeError(
            "the data must give dictionaries of the model's arguments, as a collator does, not "
            f"this {type(item).__name__}; set_batch_fn can make them"
        )

    def _count_samples_and_tokens(self, inputs: Any) -> tuple[int | None, int]:
        return count_samples_and_tokens(inputs)

    def _loss_function(self) -> Callable[[Any, Any], Any]:
        return self._own_loss.of if self.loss_fn is None else self.loss_fn

    def _trial_inputs(self, rows: int) -> list[Callable[[], Any]]:
        return stand_ins.trial_batches(self._whole, self._example or {}, rows)

    def _trying(self, placing: Placing) -> AbstractContextManager[None]:
        return stand_ins.trying(self._layers, placing)

    def _stand_in(
        self, index: int, trained: Sequence[bool], placing: Placing
    ) -> AbstractContextManager[StandIn]:
        return stand_ins.stand_in(self._layers, index, trained, placing)

    @contextmanager
    def _reading(self, world: World) -> Iterator[None]:
        pretrained = self._pretrained
        if pretrained is not None:
            pretrained.share(world)
        yield
        if pretrained is not None:
            world.barrier()  # Rank 0 serves the files, so it must not leave before.
            pretrained.close()

    def _keep(self, indices: Sequence[int], take: Taker | None) -> dict[int, nn.Parameter]:
        own = self._layers.drop_all_but(indices)
        drafts = {each: each.tensor for each in own if each.is_parameter}
        for portion in [list(drafts)] if take is None else in_portions(drafts):
            unread = {each.names[0]: drafts[each] for each in portion if drafts[each].is_meta}
            values = self._pretrained.read(unread) if self._pretrained and unread else {}
            for weight in portion:
                if (draft := drafts[weight]).is_meta:
                    # What was read may be a view of a file, which must not be kept.
                    read = values.pop(weight.names[0]).to(draft.dtype, copy=take is None)
                    weight.put(nn.Parameter(read, draft.requires_grad))
                    del read
                if take is not None:
                    take(draft, weight.tensor)
        self._lacks_layers = len(indices) < self._layer_count
        self._draft_watch, self._pretrained, self._drafts = None, None, {}
        return {id(draft): weight.tensor for weight, draft in drafts.items()}

    def _place(
        self, device: torch.device, weights: torch.dtype | None, buffers: torch.dtype | None
    ) -> None:
        super()._place(device, weights, buffers)
        if isinstance(self.loss_fn, nn.Module):
            self.loss_fn.to(device)
        self._layers.place(device, weights, None if weights is None else buffers)

    def _runner(self, layers: range) -> Runner:
        run = self._layers.runner(layers)
        if layers.stop < self._layer_count or self.loss_fn is not None:
            return run
        return self._own_loss.watching(run, layers[-1])


def split(model: nn.Module, **options: Any) -> PipelineModule:
    """Makes a PipelineModule of a `transformers` or PEFT model, which `initialize` then cuts.

    Its batches are dictionaries of the model's arguments, and its loss is the model's own, unless
    there is a `loss_fn(outputs, batch)`. It is tried on the small batch `example`, or on a made-up
    one, and a SplitError refuses a model whose layers do not give what it gives whole. The other
    options are those of PipelineModule.
    """
    if (original := getattr(model, "_orig_mod", None)) is None:
        return SplitModel(model, **options)
    module = SplitModel(original, **options)
    for block in module._layers.blocks:  # As `compile` does, but with the caller's options.
        block._compiled_call_impl = model.dynamo_ctx(block._call_impl)
    return module


def from_pretrained(
    name: StrPath, peft_config: Any = None, *, world: World | None = None, **keywords: Any
) -> PipelineModule:
    """The same for a causal language model, of which each rank reads only its own layers.

    All ranks of `world`, by default the launcher's, call it, and only rank 0 needs the files.
    Keywords are those of `split`, and of `transformers`, such as `dtype`.
    """
    options = {key: keywords.pop(key) for key in _OWN_OPTIONS if key in keywords}
    pretrained = Pretrained(str(name), peft_config, keywords, world or launchers_world(None))
    return SplitModel(pretrained.draft, pretrained, **options)
