"""Trains one of the jobs that check ZeRO 3 and offload, and then has its memory forecast."""

import argparse
import functools
import json
import tempfile
from dataclasses import replace
from pathlib import Path

from bundle import HEADRACE
from command_gpt2 import input_flags, write_inputs
from command_training import job_flags, run_training, stem_of
from device_memory import with_peak_bytes
from gpu_workloads import OFFLOAD, settings_for
from jobs import NCCL_ON_LOOPBACK, has_used_nccl, launch_for_nccl, output_of_job
from offload_targets import JOBS, Job
from protocol import publish


def settings_of(job: Job, folder: Path) -> dict[str, object]:
    settings = settings_for(OFFLOAD.micro_batches, OFFLOAD.rows, bf16=True)
    settings["zero_optimization.stage"] = job.zero
    settings["activation_checkpointing.cpu_checkpointing"] = job.offloads_activations
    for part, device in (("optimizer", job.optimizer), ("param", job.parameters)):
        if device != "none":
            settings[f"zero_optimization.offload_{part}.device"] = device
        if device == "nvme":
            settings[f"zero_optimization.offload_{part}.nvme_path"] = str(folder)
    return settings


def check(job: Job, folder: Path) -> None:
    write_inputs(folder, replace(OFFLOAD, rows=OFFLOAD.rows * job.replicas))
    flags = [*input_flags(folder, OFFLOAD), "--replicas", job.replicas]
    settings = settings_of(job, folder)
    launcher = [HEADRACE, *launch_for_nccl(job.stages * job.replicas)] if job.replicas > 1 else []
    train = functools.partial(run_training, flags, settings, job.stages, NCCL_ON_LOOPBACK, launcher)
    trained, peak = with_peak_bytes(train)
    seconds, losses = trained.column("step_seconds"), trained.column("loss")
    publish(seconds=seconds, losses=losses, bits=trained.bits, bytes=peak)

    plan = [HEADRACE, "plan", *job_flags(flags, settings, job.stages), "--json"]
    publish(forecast_bytes=sum(json.loads(output_of_job(plan, Path("plan")))["peak_bytes"]))
    if job.replicas > 1 and not has_used_nccl(trained.output, stem_of(job.stages)):
        raise SystemExit("the replicas did not use NCCL")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=JOBS)
    job = JOBS[parser.parse_args().job]
    with tempfile.TemporaryDirectory() as folder:
        check(job, Path(folder))


if __name__ == "__main__":
    main()
