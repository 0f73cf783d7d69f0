"""Trains GPT-2 with `headrace train`."""

from collections.abc import Mapping
from pathlib import Path

from command_training import Trained, run_training
from gpu_workloads import gpt2_of, settings_for, step_rows
from sides import write_gpt2, write_tokens
from workloads import Workload

TOKENS = "tokens.bin"


def write_inputs(folder: Path, workload: Workload) -> None:
    """A model with no weights yet, and the one batch that every step trains on."""
    write_gpt2(folder, gpt2_of(workload))
    write_tokens(folder / TOKENS, gpt2_of(workload), step_rows(workload))


def input_flags(inputs: Path, workload: Workload) -> list[object]:
    steps = workload.warm_up + workload.steps
    return ["--model", inputs, "--data", inputs / TOKENS, "--steps", steps]


def train(
    inputs: Path,
    workload: Workload,
    stages: int,
    bf16: bool,
    variables: Mapping[str, str] | None = None,
) -> Trained:
    settings = settings_for(workload.micro_batches, workload.rows, bf16)
    return run_training(input_flags(inputs, workload), settings, stages, variables)
