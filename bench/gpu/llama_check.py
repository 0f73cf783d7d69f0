"""Trains the Llama for a few steps with PyTorch, and from the same weights with Headrace."""

import argparse
import tempfile
from pathlib import Path

import torch
from agreement import TOLERANCES
from command_llama import train_llama, write_llama
from command_training import publish_jobs
from llama_targets import STAGES
from llama_workloads import CHECKED, METHODS
from protocol import publish
from torch_llama import random_start, train


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("method", choices=METHODS)
    parser.add_argument("precision", choices=TOLERANCES)
    options = parser.parse_args()
    bf16 = options.precision == "bf16"
    base, adapter = random_start(options.method)

    publish(exact=train(base, adapter, CHECKED, autocast=False))
    if bf16:
        publish(autocast=train(base, adapter, CHECKED, autocast=True))
    torch.cuda.empty_cache()

    with tempfile.TemporaryDirectory() as folder:
        write_llama(Path(folder), base, adapter, CHECKED)
        publish_jobs(lambda stages: train_llama(Path(folder), CHECKED, stages, bf16), STAGES)


if __name__ == "__main__":
    main()
