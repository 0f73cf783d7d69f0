"""Runs `headrace train`, on stages that are processes and share the GPU."""

import hashlib
import json
import os
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bundle import HEADRACE
from jobs import output_of_job
from protocol import publish


@dataclass(frozen=True)
class Trained:
    output: str  # Standard output, and then standard error.
    metrics: list[dict[str, Any]]
    bits: str  # A digest of the losses, the norms and the final weights.

    def column(self, name: str) -> list[Any]:
        return [record[name] for record in self.metrics]


def job_flags(flags: Sequence[object], settings: Mapping[str, object], stages: int) -> list[object]:
    words = [*flags, "--no-shuffle", "--stages", stages, "--schedule", "1f1b", "--threads", 2]
    for key, value in settings.items():
        words += ["--set", f"{key}={value if isinstance(value, str) else json.dumps(value)}"]
    return words


def stem_of(stages: int) -> Path:
    """Of the job's logs."""
    return Path(f"stages-{stages}")


def run_training(
    flags: Sequence[object],
    settings: Mapping[str, object],
    stages: int,
    variables: Mapping[str, str] | None = None,
    launcher: Sequence[object] = (),
) -> Trained:
    command = [*launcher, HEADRACE, "train", *job_flags(flags, settings, stages)]
    with tempfile.TemporaryDirectory() as folder:
        out, stem = Path(folder) / "out", stem_of(stages)
        output = output_of_job([*command, "--out", out], stem, {**os.environ, **(variables or {})})
        output += Path(f"{stem}.err").read_text(errors="replace")
        lines = (out / "metrics.jsonl").read_text()
        # In `model`, or in `adapter`.
        (weights,) = out.glob("*/*model.safetensors")
        digest = hashlib.sha256(weights.read_bytes())
    Path(f"{stem}.metrics").write_text(lines)
    metrics = [json.loads(line) for line in lines.splitlines()]
    digest.update(repr([(record["loss"], record["grad_norm"]) for record in metrics]).encode())
    return Trained(output, metrics, digest.hexdigest()[:16])


def publish_jobs(train: Callable[[int], Trained], stage_counts: Sequence[int]) -> None:
    """The losses and norms on one stage, and the bits on each count."""
    bits = {}
    for stages in stage_counts:
        job = train(stages)
        if stages == 1:
            publish(own={"loss": job.column("loss"), "norm": job.column("grad_norm")})
        bits[stages] = job.bits
        publish(bits=bits)
