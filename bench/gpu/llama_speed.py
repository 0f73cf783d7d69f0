"""Times the Llama in bf16, on one stage."""

import argparse
import tempfile
from pathlib import Path

from command_llama import train_llama, write_llama
from llama_workloads import METHODS, TIMED
from protocol import publish
from torch_llama import random_start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("method", choices=METHODS)
    base, adapter = random_start(parser.parse_args().method)
    with tempfile.TemporaryDirectory() as folder:
        write_llama(Path(folder), base, adapter, TIMED)
        job = train_llama(Path(folder), TIMED, stages=1, bf16=True)
    publish(seconds=job.column("step_seconds"), losses=job.column("loss"))


if __name__ == "__main__":
    main()
