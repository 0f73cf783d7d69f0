"""Made-up batches and weights, with which a model can be tried before it has any."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import nn

from .layers import keywords_of, title_of

_ROWS, _TOKENS = 2, 8


def _pixels(config: Any, rows: int, generator: torch.Generator) -> torch.Tensor:
    size = config.image_size
    sides = size if isinstance(size, list | tuple) else [size, size]
    return torch.randn(rows, config.num_channels, *sides, generator=generator)


def example_batches(
    model: nn.Module, rows: int = _ROWS, tokens: int = _TOKENS
) -> Iterator[dict[str, torch.Tensor]]:
    """A model takes one of these, depending on its labels."""
    generator = torch.Generator().manual_seed(0)
    config: Any = getattr(model, "config", None)
    main_input = getattr(model, "main_input_name", None)
    classes = torch.zeros(rows, dtype=torch.long)
    if main_input == "input_ids":
        # Special tokens are mostly at either end of a vocabulary.
        vocabulary = config.get_text_config().vocab_size
        ids = torch.randint(vocabulary // 4, vocabulary // 2, (rows, tokens), generator=generator)
        batch, labels = {"input_ids": ids}, [ids.clone(), classes, torch.zeros_like(ids)]
        if "attention_mask" in keywords_of(model):
            batch["attention_mask"] = torch.ones_like(ids)
            batch["attention_mask"][1:, -1] = 0
    elif main_input == "pixel_values" and hasattr(config, "image_size"):
        batch, labels = {"pixel_values": _pixels(config, rows, generator)}, [classes]
    else:
        raise ValueError(
            f"no batch can be made up for {title_of(model)}; pass a small one as `example`"
        )
    for choice in labels if "labels" in keywords_of(model) else ():
        yield batch | {"labels": choice}
    yield batch


def made_up_values(
    shape: torch.Size, dtype: torch.dtype, device: torch.device | None = None
) -> torch.Tensor:
    """Of a size that keeps a deep model's activations finite."""
    if not dtype.is_floating_point:
        return torch.zeros(shape, dtype=dtype, device=device)
    # Each row is the one before, shifted, since drawing every element would be slow.
    numbers = torch.randn(sum(shape) + 1, generator=torch.Generator().manual_seed(0))
    numbers = 1 + numbers / 10 if len(shape) < 2 else numbers / max(shape[-2:]) ** 0.5
    return numbers.to(device, dtype).as_strided(shape, [1] * len(shape)).contiguous()
