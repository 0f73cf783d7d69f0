"""Trains GPT-2 124M for a few steps with PyTorch, and from the same weights with Headrace."""

import argparse
import tempfile
from pathlib import Path

import torch
from agreement import STAGES
from command_gpt2 import train, write_inputs
from command_training import publish_jobs
from gpu_workloads import REAL_SIZE, gpt2_of
from protocol import publish
from safetensors.torch import save_file
from torch import nn
from torch_training import Precision, Training, make_model


def save_weights(model: nn.Sequential, path: Path) -> None:
    """Under Hugging Face's names, where a linear layer's weight is [inputs, outputs]."""
    embedding, *halves, head = model
    modules = {"ln_f": head.norm}
    for block, (attention, feed_forward) in enumerate(zip(halves[::2], halves[1::2], strict=True)):
        modules |= {
            f"h.{block}.ln_1": attention.norm,
            f"h.{block}.attn.c_attn": attention.expand,
            f"h.{block}.attn.c_proj": attention.project,
            f"h.{block}.ln_2": feed_forward.norm,
            f"h.{block}.mlp.c_fc": feed_forward.expand,
            f"h.{block}.mlp.c_proj": feed_forward.project,
        }
    tensors = {"wte.weight": embedding.tokens.weight, "wpe.weight": embedding.positions}
    for name, module in modules.items():
        is_linear = isinstance(module, nn.Linear)
        tensors[f"{name}.weight"] = module.weight.T if is_linear else module.weight
        tensors[f"{name}.bias"] = module.bias
    save_file({name: tensor.detach().contiguous().cpu() for name, tensor in tensors.items()}, path)


def train_with_torch(precision: Precision) -> dict[str, list[float]]:
    training = Training(make_model(gpt2_of(REAL_SIZE)), REAL_SIZE, precision)
    steps = [training.step() for _ in range(REAL_SIZE.steps)]
    return {"loss": [loss.item() for loss, _ in steps], "norm": [norm.item() for _, norm in steps]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("precision", choices=["fp32", "bf16"])
    bf16 = parser.parse_args().precision == "bf16"

    # PyTorch's fp32 products are true fp32 by default, not TF32.
    publish(exact=train_with_torch(Precision.FP32))
    if bf16:
        publish(autocast=train_with_torch(Precision.AUTOCAST))

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_inputs(folder, REAL_SIZE)
        save_weights(make_model(gpt2_of(REAL_SIZE)), folder / "model.safetensors")
        torch.cuda.empty_cache()
        publish_jobs(lambda stages: train(folder, REAL_SIZE, stages, bf16), STAGES)


if __name__ == "__main__":
    main()
