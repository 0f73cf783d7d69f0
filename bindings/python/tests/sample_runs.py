"""Usage: sample_runs.py SCRIPT DATA FOLDER

Runs a sample twice on two ranks, into FOLDER/out. The first run is undisturbed until it has taken
its last step, and exports its adapter to FOLDER/undisturbed; then a rank is killed, before that step
is saved. The second resumes. Prints each run's exit codes and steps. The ranks are forks of this
process, so the libraries are imported only once.
"""

import json
import multiprocessing
import os
import runpy
import signal
import sys
from pathlib import Path

import datasets  # noqa: F401
import peft  # noqa: F401
import transformers.models.llama.modeling_llama  # noqa: F401

script, data, folder = sys.argv[1], sys.argv[2], Path(sys.argv[3])


def rank_of_sample(rank, name):
    os.environ["HEADRACE_RANK"], os.environ["HEADRACE_WORLD_SIZE"] = str(rank), "2"
    os.environ["HEADRACE_ADDRESS"] = f"@headrace-sample-{os.getppid()}-{name}"
    os.dup2(2, 1)
    from headrace.torch import Job

    run_task = Job.run

    def run(job, task):
        engine = job._engine
        loss = run_task(job, task).item()
        if rank == 0:
            with (folder / name).open("a") as steps:
                rows = [row for each in task.rows for row in each]
                print(json.dumps({"rows": rows, "loss": loss}), file=steps)
        if name == "killed" and engine.global_steps == job.core.last_step:
            engine.core.await_save()
            engine.save_pretrained(folder / "undisturbed")
            if rank == 1:
                os.kill(os.getpid(), signal.SIGKILL)

    Job.run, sys.argv = run, [script, data, str(folder / "out")]
    runpy.run_path(script, run_name="__main__")


def launch(name):
    make = multiprocessing.get_context("fork").Process
    ranks = [make(target=rank_of_sample, args=(rank, name)) for rank in (0, 1)]
    (folder / name).touch()
    for rank in ranks:
        rank.start()
    for rank in ranks:
        rank.join()
    steps = (folder / name).read_text().splitlines()
    return {"exits": [rank.exitcode for rank in ranks], "steps": list(map(json.loads, steps))}


print(json.dumps([launch("killed"), launch("resumed")]))
