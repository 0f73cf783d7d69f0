"""What `headrace plan --model` forecasts, beside what the job then takes."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from sides import Bench, Headrace, run_together, write_gpt2, write_tokens
from tables import print_table
from workloads import WORKLOADS, Gpt2, Llama, Workload

SCHEDULES = ("gpipe", "1f1b", "interleaved", "zb-h1", "zb-v", "dualpipe-v")

# 57M weights, and tiny activations.
WIDE = replace(
    WORKLOADS["mini"],
    name="57M",
    model=Gpt2(blocks=8, width=768, heads=12, vocabulary=256, positions=16, row_tokens=16),
    micro_batches=2,
    rows=1,
)


@dataclass(frozen=True)
class Case:
    workload: Workload
    name: str = ""
    flags: tuple[str, ...] = ()


def zero(stage: int) -> str:
    return f"--set=zero_optimization.stage={stage}"


def on_disk(what: str, folder: Path) -> tuple[str, ...]:
    key = f"--set=zero_optimization.offload_{what}"
    return f"{key}.device=nvme", f"{key}.nvme_path={folder}"


def cases(folder: Path) -> Iterator[Case]:
    mini, gpt2, lora = (WORKLOADS[name] for name in ("mini", "gpt2", "smol-lora"))
    for name in ("mini", "gpt2", "smol", "smol-lora", "chat"):
        yield Case(WORKLOADS[name])
    for schedule in SCHEDULES:
        yield Case(mini, schedule, (f"--schedule={schedule}",))
    yield Case(mini, "four stages", ("--stages=4",))
    for interval in (1, 4):
        flag = f"--set=pipeline.activation_checkpoint_interval={interval}"
        yield Case(mini, f"recomputed in groups of {interval}", (flag,))
    yield Case(mini, "fitted to 130 MiB", ("--device-memory=130MiB",))
    yield Case(mini, "a checkpoint each step", ("--save-every=1",))
    for stage in range(4):
        yield Case(WIDE, f"ZeRO {stage}, 4 replicas", (zero(stage), "--stages=1", "--replicas=4"))
    yield Case(WIDE, "ZeRO 3, 2 × 2", (zero(3), "--replicas=2"))
    optimizer, weights = on_disk("optimizer", folder), on_disk("param", folder)
    yield Case(WIDE, "optimizer on disk", optimizer)
    yield Case(WIDE, "all on disk", (zero(3), *optimizer, *weights))
    yield Case(WIDE, "all on disk, 2 × 2", (zero(3), "--replicas=2", *optimizer, *weights))
    short = replace(gpt2, micro_batches=2)
    yield Case(short, "ZeRO 3, 2 replicas", (zero(3), "--stages=1", "--replicas=2"))
    yield Case(short, "optimizer on disk", optimizer)
    for name in ("int8", "nf4"):
        yield Case(replace(lora, micro_batches=4), name, (f"--quantize={name}",))


def job_flags(headrace: Headrace, workload: Workload, folder: Path) -> list[object]:
    """Writes the model and the data in `folder`."""
    model = workload.model
    flags: list[object] = [f"--set={setting}" for setting in headrace.settings_for(workload)]
    flags += ["--steps", 2, "--no-shuffle", "--out", folder / "out"]
    if isinstance(model, Llama):
        data = folder / "records.jsonl"
        data.write_text("".join(f"{json.dumps(asdict(r))}\n" for r in workload.records()))
        adapter = ["--lora", model.lora_rank] if model.lora_rank else []
        return [*flags, "--model", model.name, "--data", data, *adapter]
    assert isinstance(model, Gpt2)
    write_gpt2(folder, model)
    write_tokens(folder / "tokens.bin", model, rows=4 * workload.micro_batches * workload.rows)
    return [
        *flags,
        "--model",
        folder,
        "--data",
        folder / "tokens.bin",
        "--seq-len",
        model.row_tokens,
    ]


def peaks_of(command: list[object], ranks: int) -> list[int]:
    """Starts each rank itself, to learn its own peak."""
    world = {
        "HEADRACE_WORLD_SIZE": str(ranks),
        "HEADRACE_ADDRESS": f"@headrace-bench-{os.getpid()}",
    }
    words = [str(word) for word in command]
    started = [
        subprocess.Popen(
            words, stdout=subprocess.DEVNULL, env=os.environ | world | {"HEADRACE_RANK": str(rank)}
        )
        for rank in range(ranks)
    ]
    endings = [os.wait4(process.pid, 0) for process in started]
    if any(status != 0 for _, status, _ in endings):
        raise SystemExit(f"bench: this failed: {' '.join(words)}")
    return [1024 * usage.ru_maxrss for _, _, usage in endings]


def compare(headrace: Headrace, case: Case) -> dict[str, str]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        flags = [*job_flags(headrace, case.workload, folder), *case.flags]
        schedule = folder / "schedule"
        command = [headrace.command, "plan", *flags, "--json", "--save-schedule", schedule]
        [[line]], _ = run_together([command], [{}])
        plan = json.loads(line)
        # The job would time its layers anew, and might choose other cuts.
        flags += [f"--set=headrace.partition={plan['partition']}"]
        flags += [f"--set=headrace.schedule_file={schedule}"]
        forecast = plan["peak_bytes"]
        measured = peaks_of([headrace.command, "train", *flags], len(forecast))
        last_step = json.loads((folder / "out" / "metrics.jsonl").read_text().splitlines()[-1])

    errors = [expected / found - 1 for expected, found in zip(forecast, measured, strict=True)]
    row = {
        "`forecast`": ", ".join(filter(None, (f"`{case.workload.name}`", case.name))),
        "Forecast, MiB": ", ".join(f"{size / 2**20:.0f}" for size in forecast),
        "Measured, MiB": ", ".join(f"{size / 2**20:.0f}" for size in measured),
        "Worst error": f"{max(errors, key=abs):+.1%}",
        "Step's error": f"{plan['step_seconds'] / last_step['step_seconds'] - 1:+.0%}",
    }
    # Ranks that share a core take longer than any forecast for ranks that do not.
    if len(forecast) > len(os.sched_getaffinity(0)):
        row["Step's error"] = ""
    print(*row.values(), sep="; ", file=sys.stderr)
    return row


def study(bench: Bench) -> None:
    with tempfile.TemporaryDirectory() as name:
        print_table([compare(bench.headrace, case) for case in cases(Path(name))])
