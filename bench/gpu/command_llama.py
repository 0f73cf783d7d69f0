"""Trains the Llama with `headrace train`, on packed records."""

import json
from pathlib import Path

from command_training import Trained, run_training
from gpu_workloads import settings_for
from llama_workloads import LLAMA, LORA_ALPHA, LORA_RANK, Batch
from safetensors.torch import save_file
from torch_llama import Weights

RECORDS, ADAPTER = "records.jsonl", "adapter"


def write_llama(folder: Path, base: Weights, adapter: Weights, batch: Batch) -> None:
    """An empty adapter gets no folder."""
    (folder / "config.json").write_text(json.dumps(LLAMA.config()))
    save_file(base, folder / "model.safetensors")
    (folder / RECORDS).write_text("".join(f"{json.dumps(one)}\n" for one in batch.contents()))
    if adapter:
        (folder / ADAPTER).mkdir()
        modules = sorted({name.split(".")[-3] for name in adapter})
        config = {"r": LORA_RANK, "lora_alpha": LORA_ALPHA, "target_modules": modules}
        text = json.dumps({"peft_type": "LORA", **config})
        (folder / ADAPTER / "adapter_config.json").write_text(text)
        prefixed = {f"base_model.model.{name}": weight for name, weight in adapter.items()}
        save_file(prefixed, folder / ADAPTER / "adapter_model.safetensors")


def train_llama(folder: Path, batch: Batch, stages: int, bf16: bool) -> Trained:
    flags = ["--model", folder, "--data", folder / RECORDS, "--steps", batch.warm_up + batch.steps]
    if (folder / ADAPTER).exists():
        flags += ["--adapter", folder / ADAPTER]
    return run_training(flags, settings_for(batch.micro_batches, batch.records, bf16), stages)
