"""Runs the Python binding's tests of headrace.torch on a GPU: those that fill it, or the others."""

import argparse
import importlib
import itertools
import sys
import unittest
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from bundle import TORCH_DEVICE
from jobs import output_of_job
from selections import FILLS_GPU


def cases_in(suite: unittest.TestSuite) -> Iterator[unittest.TestCase]:
    for member in suite:
        if isinstance(member, unittest.TestSuite):
            yield from cases_in(member)
        else:
            yield member


def keep_output_of_jobs() -> None:
    """The tests' own `run` keeps a job's output in pipes, and waits a quarter of an hour."""
    numbers, folder = itertools.count(1), Path.cwd()

    def run(*command: object, **options: Any) -> str:
        return output_of_job(command, folder / f"job-{next(numbers)}", **options)

    vars(importlib.import_module("support"))["run"] = run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--filling", action="store_true")
    filling = parser.parse_args().filling

    keep_output_of_jobs()
    cuda_jobs = importlib.import_module("cuda_jobs")
    # Without a GPU they would pass on the CPU.
    if cuda_jobs.DEVICE != TORCH_DEVICE:
        sys.exit(f"PyTorch runs these tests on {cuda_jobs.DEVICE}, not on {TORCH_DEVICE}")

    # Any test may run all the jobs.
    all_fill = any(FILLS_GPU in name for name in cuda_jobs.JOBS)
    cases = cases_in(unittest.defaultTestLoader.loadTestsFromName("test_torch_cuda"))
    chosen = [case for case in cases if (all_fill or FILLS_GPU in case.id().lower()) == filling]
    if not chosen:
        print("No test is of this kind.")
        return
    result = unittest.TextTestRunner(verbosity=2).run(unittest.TestSuite(chosen))
    sys.exit(0 if result.wasSuccessful() else 1)


if __name__ == "__main__":
    main()
