"""Trains GPT-2 with `headrace train`, on stages that are processes and share the GPU."""

import hashlib
import json
import os
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bundle import HEADRACE
from gpu_workloads import gpt2_of, settings_for, step_rows
from jobs import output_of_job
from sides import write_gpt2, write_tokens
from workloads import Workload

TOKENS = "tokens.bin"


def write_inputs(folder: Path, workload: Workload) -> None:
    """A model with no weights yet, and the one batch that every step trains on."""
    write_gpt2(folder, gpt2_of(workload))
    write_tokens(folder / TOKENS, gpt2_of(workload), step_rows(workload))


@dataclass(frozen=True)
class Trained:
    output: str  # Standard output, and then standard error.
    metrics: list[dict[str, Any]]
    bits: str  # A digest of the losses, the norms and the final weights.

    def column(self, name: str) -> list[Any]:
        return [record[name] for record in self.metrics]


def train(
    inputs: Path,
    workload: Workload,
    stages: int,
    bf16: bool,
    variables: Mapping[str, str] | None = None,
) -> Trained:
    command: list[object] = [HEADRACE, "train", "--model", inputs, "--data", inputs / TOKENS]
    command += ["--no-shuffle", "--steps", workload.warm_up + workload.steps]
    command += ["--stages", stages, "--schedule", "1f1b", "--threads", 2]
    for key, value in settings_for(workload, bf16).items():
        command += ["--set", f"{key}={value if isinstance(value, str) else json.dumps(value)}"]

    with tempfile.TemporaryDirectory() as folder:
        out, stem = Path(folder) / "out", Path(f"stages-{stages}")
        output = output_of_job([*command, "--out", out], stem, {**os.environ, **(variables or {})})
        output += Path(f"{stem}.err").read_text(errors="replace")
        lines = (out / "metrics.jsonl").read_text()
        digest = hashlib.sha256((out / "model" / "model.safetensors").read_bytes())
    Path(f"{stem}.metrics").write_text(lines)
    metrics = [json.loads(line) for line in lines.splitlines()]
    digest.update(repr([(record["loss"], record["grad_norm"]) for record in metrics]).encode())
    return Trained(output, metrics, digest.hexdigest()[:16])
