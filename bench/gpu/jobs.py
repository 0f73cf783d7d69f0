"""Runs one job of a step or a test, whose output goes straight to files and so survives a hang."""

import os
import shlex
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from processes import end_hung_family

# A step sets this to less than its own patience, so that it can go on after a job that hangs.
PATIENCE_VARIABLE = "HEADRACE_JOB_PATIENCE"
DEFAULT_PATIENCE = 200

NCCL_ON_LOOPBACK = {"NCCL_SOCKET_IFNAME": "lo", "NCCL_IB_DISABLE": "1", "NCCL_DEBUG": "INFO"}


def launch_for_nccl(ranks: int) -> list[object]:
    """NCCL lets processes share a GPU if each claims to be on a host of its own."""
    own_host = 'NCCL_HOSTID=host$HEADRACE_RANK exec "$0" "$@"'
    return ["launch", "-n", ranks, "--", "sh", "-c", own_host]


def has_used_nccl(output: str, stem: Path) -> bool:
    """Without NCCL the ranks would reduce by messages, and get the same numbers."""
    logs = [path.read_text() for path in stem.parent.glob(f"{stem.name}.*.nccl")]
    # The stand-in's log is on standard output.
    return "Init COMPLETE" in "".join([output, *logs])


def run_job(
    command: Sequence[object],
    stem: Path,
    env: Mapping[str, str] = os.environ,
    cwd: Path | None = None,
) -> subprocess.CompletedProcess[str]:
    """Keeps STEM.command, STEM.out, STEM.err, NCCL's logs and, if it hangs, its stacks."""
    words = [str(word) for word in command]
    patience = float(os.environ.get(PATIENCE_VARIABLE, DEFAULT_PATIENCE))
    output, errors = Path(f"{stem}.out"), Path(f"{stem}.err")
    Path(f"{stem}.command").write_text(f"{shlex.join(words)}\n")
    with output.open("w") as stdout, errors.open("w") as stderr:
        process = subprocess.Popen(
            words,
            env={**env, "NCCL_DEBUG_FILE": f"{stem.absolute()}.%p.nccl"},
            cwd=cwd,
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            stderr=stderr,
        )
    try:
        status = process.wait(patience)
    except subprocess.TimeoutExpired:
        end_hung_family(process, stem)
        raise TimeoutError(f"the job {stem.name} did not end in {patience:.0f} s") from None
    texts = (path.read_text(errors="replace") for path in (output, errors))
    return subprocess.CompletedProcess(words, status, *texts)


def output_of_job(
    command: Sequence[object],
    stem: Path,
    env: Mapping[str, str] = os.environ,
    cwd: Path | None = None,
) -> str:
    """The same, for a job that must succeed."""
    job = run_job(command, stem, env, cwd)
    if job.returncode != 0:
        raise ChildProcessError(f"the job {stem.name} ended with {job.returncode}:\n{job.stderr}")
    return job.stdout
