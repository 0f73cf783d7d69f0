"""Layers that are described first, and built only where they run."""

from collections.abc import Callable, Sequence
from typing import Any

from torch import nn


class LayerSpec:
    """A layer that is built only on the ranks that run it."""

    def __init__(self, typename: Callable[..., nn.Module], *arguments: Any, **options: Any) -> None:
        self.typename, self.module_args, self.module_kwargs = typename, arguments, options

    def build(self) -> nn.Module:
        return self.typename(*self.module_args, **self.module_kwargs)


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
