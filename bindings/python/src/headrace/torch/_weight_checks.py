"""Refuses the parameters that `initialize` could not train as PyTorch does."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.optim.optimizer import register_optimizer_step_pre_hook
from torch.utils.weak import WeakTensorKeyDictionary

from ._tensors import describe_form, is_dense
from .module import PipelineModule

_MOST_NAMED = 4


def _some(names: list[str]) -> str:
    more = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + (f" and {more} more" if more > 0 else "")


def check_weights(model: PipelineModule, trained: list[nn.Parameter], asked: list[Any]) -> None:
    """`trained` is what the optimizer has, and `asked` what the caller gave as model_parameters."""
    named = dict(model.named_parameters())
    names = {id(parameter): name for name, parameter in named.items()}
    held = {id(p) for index in range(model._layer_count) for p in model._layer_parameters(index)}
    if not trained and any(parameter.requires_grad for parameter in named.values()):
        raise ValueError("model_parameters is empty; is it an iterator that has been used up?")
    strays = [p for p in trained if id(p) not in (held if p.requires_grad else names)]
    if strays:
        listed = _some([names.get(id(p), f"one of shape {list(p.shape)}") for p in strays])
        raise ValueError(f"parameters to train are in none of the model's layers: {listed}")

    ids = set(map(id, trained))
    if lacking := [names[id(p)] for p in asked if p.requires_grad and id(p) in held - ids]:
        raise ValueError(
            f"model_parameters has {_some(lacking)}, which the optimizer lacks; add them to it, "
            "give initialize a list of optimizers, or leave them out of model_parameters to "
            "freeze them"
        )
    for name, parameter in named.items():
        if id(parameter) in held and not is_dense(parameter):
            raise TypeError(
                f"parameter {name} is {describe_form(parameter)}, but parameters must be dense; "
                "if it is constant, register it as a buffer"
            )
    _check_memory_is_apart(model, {id(p) for p in trained if p.requires_grad})


class _Span(NamedTuple):
    """The bytes from a tensor's first element to its last."""

    begin: int
    end: int
    name: str
    tensor: torch.Tensor


def _span(name: str, tensor: torch.Tensor) -> _Span:
    begin = tensor.storage_offset() * tensor.itemsize if tensor.is_meta else tensor.data_ptr()
    steps = sum(
        (size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True)
    )
    return _Span(begin, begin + (steps + 1) * tensor.itemsize, name, tensor)


def _overlap(first: _Span, second: _Span) -> bool:
    """Spans may cross and yet share no element, as the columns of one matrix do."""
    marks = torch.zeros(max(first.end, second.end) - first.begin, dtype=torch.bool, device="cpu")

    def bytes_in(span: _Span) -> torch.Tensor:
        size = span.tensor.itemsize
        strides = [stride * size for stride in span.tensor.stride()]
        return marks.as_strided([*span.tensor.shape, size], [*strides, 1], span.begin - first.begin)

    bytes_in(first).fill_(True)
    return bool(bytes_in(second).any())


def _check_memory_is_apart(model: nn.Module, trained: Collection[int]) -> None:
    """A cut, a cast or a move would part them."""
    spans = defaultdict(list)
    for name, tensor in [*model.named_parameters(), *model.named_buffers()]:
        if is_dense(tensor) and tensor.numel():
            storage = tensor.untyped_storage()._cdata if tensor.is_meta else None
            spans[tensor.device, storage].append(_span(name, tensor))
    for neighbours in spans.values():
        open_spans: list[_Span] = []
        for span in sorted(neighbours, key=lambda span: span.begin):
            open_spans = [other for other in open_spans if other.end > span.begin]
            for other in open_spans:
                is_trained = id(span.tensor) in trained or id(other.tensor) in trained
                if is_trained and _overlap(other, span):
                    raise ValueError(
                        f"{other.name} and {span.name} share memory, which training would part; to "
                        "tie them, give both layers the same Parameter, and else clone one"
                    )
            open_spans.append(span)


def check_optimizers_are_apart(optimizers: list[Any], names: dict[int, str]) -> None:
    owners: dict[int, int] = {}
    for index, optimizer in enumerate(optimizers):
        for parameter in (p for group in optimizer.param_groups for p in group["params"]):
            if (first := owners.setdefault(id(parameter), index)) != index:
                raise ValueError(
                    f"parameter {names[id(parameter)]} is in optimizers {first} and {index} of the "
                    "list; give it to one of them"
                )


def refuse_other_optimizers(left_out: Iterable[tuple[str, nn.Parameter]]) -> Any:
    """The weights that initialize freezes get no gradient, so a second optimizer for them would do
    nothing. Gives the handle of a hook that says so.
    """
    names = WeakTensorKeyDictionary({parameter: name for name, parameter in left_out})

    def check(optimizer: torch.optim.Optimizer, *_: Any) -> None:
        for group in optimizer.param_groups:
            for parameter in group["params"]:
                if parameter.grad is None and (name := names.get(parameter)):
                    raise RuntimeError(
                        f"this {type(optimizer).__name__} cannot train {name}, which initialize "
                        "froze; give initialize all the optimizers, as a list"
                    )

    return register_optimizer_step_pre_hook(check) if names else None
