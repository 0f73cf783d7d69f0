"""The model and the rows of the study `zero`. As a program, it saves the weights in a folder."""

import array
import sys
from pathlib import Path

import torch
from peer_models import Attention, Embedding, FeedForward, Head, layer_types
from torch import Tensor, nn
from workloads import WIDE, ZERO, ZERO_REPLICAS

LAYERS = len(layer_types(WIDE))

# The names in a file of `transformers`, by the start of each layer's own.
FILE_NAMES: dict[type[nn.Module], dict[str, str]] = {
    Embedding: {"tokens": "wte", "positions": "wpe.weight"},
    Attention: {"norm": "h.{}.ln_1", "expand": "h.{}.attn.c_attn", "project": "h.{}.attn.c_proj"},
    FeedForward: {"norm": "h.{}.ln_2", "expand": "h.{}.mlp.c_fc", "project": "h.{}.mlp.c_proj"},
    Head: {"norm": "ln_f", "project": "lm_head"},
}


def make_layer(index: int) -> nn.Module:
    """The same on every side, and made alone, so that no rank need hold the whole model."""
    torch.manual_seed(index)
    return layer_types(WIDE)[index](WIDE)


def micro_batches_of(replica: int, data: Path) -> list[tuple[Tensor, Tensor]]:
    """One step's inputs and targets."""
    tokens = torch.tensor(array.array("H", data.read_bytes()))
    inputs = tokens[:-1].view(ZERO.micro_batches, ZERO.rows, -1)
    targets = tokens[1:].view(ZERO.micro_batches, ZERO.rows, -1)
    return list(zip(inputs, targets, strict=True))[replica::ZERO_REPLICAS]


def save_weights(folder: Path) -> None:
    from safetensors.torch import save_file

    weights = {}
    for index in range(LAYERS):
        layer = make_layer(index)
        for key, tensor in layer.state_dict().items():
            start, dot, rest = key.partition(".")
            name = FILE_NAMES[type(layer)][start].format((index - 1) // 2) + dot + rest
            # GPT-2 stores its blocks' matrices transposed.
            weights[name] = tensor.t().contiguous() if name.startswith("h.") else tensor
    save_file(weights, folder / "model.safetensors")


if __name__ == "__main__":
    save_weights(Path(sys.argv[1]))
