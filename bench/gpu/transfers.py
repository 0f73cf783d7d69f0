"""Times a shallow GPT-2 in bf16, whose step on two stages goes largely to moving activations."""

import argparse
import re
import tempfile
from pathlib import Path

from activation_paths import DIRECT, UCX_REPORTS
from command_gpt2 import train, write_inputs
from gpu_workloads import TRANSFERS
from protocol import publish


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stages", type=int)
    parser.add_argument("--path", default="", help="what the job must say of its activations")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        write_inputs(Path(folder), TRANSFERS)
        job = train(Path(folder), TRANSFERS, options.stages, bf16=True, variables=UCX_REPORTS)
    publish(
        seconds=job.column("step_seconds"),
        bits=job.bits,
        transports=sorted(set(re.findall(r"(cuda_\w+)/cuda", job.output))),
    )
    if options.path not in job.output:
        raise SystemExit(f'the job does not say "{options.path}"')
    # The job's own word says only that UCX could.
    if options.path == DIRECT and not re.search(r"zero-copy.*cuda_ipc", job.output):
        raise SystemExit("UCX reports no zero-copy protocol over cuda_ipc")


if __name__ == "__main__":
    main()
