"""Starts one side of the benchmark once, and collects what it measured."""

import array
import contextlib
import functools
import json
import math
import os
import random
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from machine import TORCH_BUILDS, install_peers, kernel_choices
from workloads import HOSTED, LEARNING_RATE, RANKS, UNTUNED, Gpt2, Llama, Workload

HERE = Path(__file__).resolve().parent


@dataclass(frozen=True)
class Run:
    seconds: list[float]  # Of each step.
    losses: list[float]
    peak_bytes: int  # Of the largest rank.
    schedule: str | None = None  # Under headrace.torch, which may choose it.


@dataclass(frozen=True)
class Trial:
    """What the peers have found out about a workload."""

    costs: list[float]  # Of each layer.
    layout: str
    folder: str | None = None  # Of a model that they have downloaded.


def run_together(
    commands: Sequence[Sequence[object]], environments: Sequence[dict[str, str]]
) -> tuple[list[list[str]], int]:
    """Gives each command's lines of output, and the peak memory of the largest process."""
    with contextlib.ExitStack() as stack:
        running, outputs, peak = {}, [], 0
        for command, environment in zip(commands, environments, strict=True):
            output, errors = (stack.enter_context(tempfile.TemporaryFile("w+")) for _ in range(2))
            words = [str(word) for word in command]
            process = stack.enter_context(
                subprocess.Popen(words, stdout=output, stderr=errors, env=os.environ | environment)
            )
            stack.callback(process.terminate)
            running[process.pid] = (words, errors)
            outputs.append(output)
        while running:
            pid, status, usage = os.wait4(-1, 0)
            if pid not in running:
                continue  # A server that the caller started.
            words, errors = running.pop(pid)
            if status != 0:
                errors.seek(0)
                raise SystemExit(f"{errors.read()}bench: this failed: {' '.join(words)}")
            peak = max(peak, usage.ru_maxrss * 1024)
        for output in outputs:
            output.seek(0)
        return [output.readlines() for output in outputs], peak


def check_same_losses(runs: dict[str, list[Run]]) -> None:
    """In the steps that all sides took."""
    losses = {side: each[0].losses for side, each in runs.items()}
    for step in zip(*losses.values(), strict=False):
        if not math.isclose(min(step), max(step), rel_tol=1e-5):
            raise SystemExit(f"bench: the sides' losses differ: {losses}")


def ranks_environments(build: Path, ranks: int = RANKS) -> list[dict[str, str]]:
    """For the ranks of a Python program that imports this checkout's package."""
    shared = {
        "PYTHONPATH": str(HERE.parent / "bindings" / "python" / "src"),
        "HEADRACE_PREFIX": str(build),
        "HEADRACE_WORLD_SIZE": str(ranks),
        "HEADRACE_ADDRESS": f"@headrace-bench-{os.getpid()}",
    }
    return [shared | {"HEADRACE_RANK": str(rank)} for rank in range(ranks)]


@dataclass(frozen=True)
class Peers:
    python: Path
    variables: dict[str, str]

    def __str__(self) -> str:
        settings = [f"{name}={value}" for name, value in self.variables.items()]
        return " ".join([*settings, str(self.python)])

    def environment(self, rank: int, ranks: int) -> dict[str, str]:
        return self.variables | {
            "RANK": str(rank),
            "LOCAL_RANK": str(rank),
            "WORLD_SIZE": str(ranks),
            "OMP_NUM_THREADS": "1",
            "MKL_NUM_THREADS": "1",
            "GLOO_SOCKET_IFNAME": "lo",
            "DS_ACCELERATOR": "cpu",
            # DeepSpeed looks here for ninja, with which it builds its own extensions.
            "PATH": f"{self.python.parent}{os.pathsep}{os.environ['PATH']}",
        }

    def script(self, name: str, *arguments: object, copies: int) -> list[Any]:
        command = [self.python, HERE / name, *arguments]
        environments = [self.environment(rank, copies) for rank in range(copies)]
        outputs, _ = run_together([command] * copies, environments)
        return [json.loads(lines[-1]) for lines in outputs]

    def launch(self, name: str, *arguments: object, ranks: int = RANKS) -> list[Any]:
        """Runs a script whose ranks meet over gloo, and gives what each reports."""
        with tempfile.TemporaryDirectory() as folder:
            return self.script(name, *arguments, "--store", f"{folder}/store", copies=ranks)

    def probe(self, what: str, copies: int = 1) -> list[Any]:
        return self.script("probe.py", what, copies=copies)

    def trial(self, workload: Workload) -> Trial:
        return Trial(**self.probe(workload.name)[0])

    def limit(self) -> float:
        """The FLOP/s of large matrix products on both cores at once."""
        return float(sum(self.probe("limit", copies=RANKS)))

    def train(self, side: str, workload: Workload, bounds: list[int], layout: str) -> Run:
        options = ["--steps", workload.warm_up + workload.steps, "--bounds", *bounds]
        options += ["--layout", layout]
        ranks = self.launch("peer.py", side, workload.name, *options)
        peak = max(rank["peak_bytes"] for rank in ranks)
        return Run(ranks[0]["seconds"], ranks[0]["losses"] or ranks[-1]["losses"], peak)

    def train_hosted(self, side: str, workload: Workload, bounds: list[int], build: Path) -> Run:
        """The same model in the same Python, under headrace.torch."""
        command = [HERE / "hosted.py", workload.name, "--schedule", side.removeprefix(HOSTED)]
        return self.host([*command, "--bounds", *bounds], workload, build)

    def train_untuned(self, side: str, workload: Workload, build: Path) -> Run:
        """Likewise, but headrace.torch chooses the cuts and the schedule."""
        method = ["--partition-method", UNTUNED[side]] if UNTUNED[side] else []
        return self.host([HERE / "hosted.py", workload.name, *method], workload, build)

    def train_pretrained(self, folder: str, workload: Workload, build: Path) -> Run:
        """The whole model of `transformers` in the same Python, under headrace.torch."""
        return self.host([HERE / "pretrained.py", folder, workload.name], workload, build)

    def host(
        self, script: list[object], workload: Workload, build: Path, ranks: int = RANKS
    ) -> Run:
        """Runs a script whose ranks train under headrace.torch."""
        command = [self.python, *script, "--steps", workload.warm_up + workload.steps]
        environments = [
            self.environment(rank, ranks) | own
            for rank, own in enumerate(ranks_environments(build, ranks))
        ]
        outputs, peak = run_together([command] * ranks, environments)
        return Run(**json.loads(outputs[0][-1]), peak_bytes=peak)


@dataclass(frozen=True)
class Headrace:
    build: Path
    settings: list[str]  # KEY=VALUE

    @property
    def command(self) -> Path:
        return self.build / "cli" / "headrace"

    def settings_for(self, workload: Workload) -> list[str]:
        return [
            f"train_micro_batch_size_per_gpu={workload.rows}",
            f"gradient_accumulation_steps={workload.micro_batches}",
            "gradient_clipping=0",
            "optimizer.type=AdamW",
            f"optimizer.params.lr={LEARNING_RATE}",
            f"pipeline.stages={RANKS}",
            "headrace.threads=1",
            *self.settings,
        ]

    def launcher(self, program: str, ranks: int = RANKS) -> list[object]:
        return [self.command, "launch", "-n", ranks, "--", self.build / "bench" / program]

    def launch(
        self,
        program: str,
        *arguments: object,
        ranks: int = RANKS,
        environment: dict[str, str] | None = None,
    ) -> list[Any]:
        """Runs one of the benchmark's own hosts, and gives what its ranks report."""
        command = [*self.launcher(program, ranks), *arguments]
        [lines], _ = run_together([command], [environment or {}])
        return [json.loads(line) for line in lines if line.startswith(("[", "{"))]

    def take_turns(
        self, workload: Workload, jobs: dict[str, list[str]], warm_up: int, rounds: int
    ) -> dict[str, list[float]]:
        """The seconds of each job's step in each round. turns.cpp says how to describe a job."""
        assert isinstance(workload.model, Gpt2)
        words = [word for job in jobs.values() for word in ("versus", *job)][1:]
        with tempfile.TemporaryDirectory() as folder:
            write_gpt2(Path(folder), workload.model)
            [seconds] = self.launch("turns", folder, warm_up + rounds, *words)
        return {job: times[warm_up:] for job, times in zip(jobs, seconds, strict=True)}

    def train(self, workload: Workload) -> Run:
        model = workload.model
        assert not isinstance(model, Llama)
        if not isinstance(model, Gpt2):
            command = [*self.launcher("mlp"), model.layers, model.width]
            command += [workload.warm_up + workload.steps, *self.settings_for(workload)]
            [lines], peak = run_together([command], [{}])
            return Run(**json.loads(lines[-1]), peak_bytes=peak)

        with tempfile.TemporaryDirectory() as name:
            folder, data = Path(name), Path(name) / "tokens.bin"
            write_gpt2(folder, model)
            write_tokens(data, model, rows=workload.micro_batches * workload.rows)
            flags = ["--data", data, "--seq-len", model.row_tokens, "--no-shuffle"]
            return self.train_folder(folder, workload, *flags)

    def train_after(self, trial: Trial, workload: Workload) -> Run:
        """From the model that the peers' trial has downloaded, if it has one."""
        if trial.folder:
            return self.fine_tune(Path(trial.folder), workload)
        return self.train(workload)

    def fine_tune(self, folder: Path, workload: Workload) -> Run:
        assert isinstance(workload.model, Llama)
        rank = workload.model.lora_rank
        flags = ["--no-shuffle", *(["--lora", rank] if rank else [])]
        with tempfile.TemporaryDirectory() as name:
            data = Path(name) / "records.jsonl"
            data.write_text("".join(f"{json.dumps(asdict(r))}\n" for r in workload.records()))
            return self.train_folder(folder, workload, "--data", data, *flags)

    def train_folder(self, model: Path, workload: Workload, *flags: object) -> Run:
        with tempfile.TemporaryDirectory() as name:
            out = Path(name) / "out"
            command = [self.command, "train", "--model", model, "--out", out, *flags]
            command += ["--steps", workload.warm_up + workload.steps]
            command += [f"--set={setting}" for setting in self.settings_for(workload)]
            _, peak = run_together([command], [{}])
            metrics = (out / "metrics.jsonl").read_text().splitlines()
        records = [json.loads(line) for line in metrics]
        return Run([r["step_seconds"] for r in records], [r["loss"] for r in records], peak)


@dataclass
class Bench:
    """All the sides, and what the user has asked of them."""

    headrace: Headrace
    pythons: list[Path]  # Each has the peers.
    rounds: int | None

    @functools.cached_property
    def peers(self) -> Peers:
        """Installed only once something needs them."""
        return self.fastest_peers({})

    def fastest_peers(self, environment: dict[str, str]) -> Peers:
        """The set-up that multiplies fastest here."""
        candidates = [
            Peers(python.absolute(), environment | variables)
            for python in self.pythons or map(install_peers, TORCH_BUILDS)
            for variables in kernel_choices()
        ]

        def trial(peers: Peers) -> float:
            limit = peers.limit()
            print(f"{limit / 1e9:.0f} GFLOP/s with {peers}", file=sys.stderr)
            return limit

        return max(candidates, key=trial)


def write_gpt2(folder: Path, model: Gpt2) -> None:
    """A model with no weights yet."""
    config = {
        "model_type": "gpt2",
        "n_layer": model.blocks,
        "n_embd": model.width,
        "n_head": model.heads,
        "vocab_size": model.vocabulary,
        "n_positions": model.positions,
        "tie_word_embeddings": model.is_tied,
        "attn_pdrop": 0,
        "embd_pdrop": 0,
        "resid_pdrop": 0,
    }
    (folder / "config.json").write_text(json.dumps(config))


def write_tokens(path: Path, model: Gpt2, rows: int, copies: int = 1) -> None:
    """A large file is many copies, since a rank's peak cannot read less than this script's."""
    tokens = random.Random(0).choices(range(model.vocabulary), k=rows * model.row_tokens + 1)
    piece = array.array("H", tokens).tobytes()
    with path.open("wb") as file:
        for _ in range(copies):
            file.write(piece)
