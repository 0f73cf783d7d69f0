"""On ranks that share a GPU, headrace.torch computes what plain PyTorch does there.

Without a GPU, the same jobs are rehearsed on the CPU.
"""

import os
import sys
import unittest
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from support import TESTS, Test, has, on_ranks, run

if has("torch"):
    import torch
    from cuda_jobs import JOBS
    from torch_support import assert_close


@unittest.skipUnless(has("torch"), "needs torch")
class GpuTest(Test):
    def test_threads_of_one_process(self):
        for name, (job, reference) in JOBS.items():
            # Threads share PyTorch's generators, so they would draw each other's numbers.
            ranks = 1 if name == "dropout" else 2
            with self.subTest(name):
                outcomes = on_ranks(ranks, partial(job, folder=self.folder / name))
                assert_close(outcomes[0], reference())

    def test_two_processes(self):
        # Not by the command, which would need the built-in layers' libraries too.
        job = {"HEADRACE_WORLD_SIZE": "2", "HEADRACE_ADDRESS": f"@headrace-cuda-{os.getpid()}"}
        command = sys.executable, TESTS / "cuda_jobs.py", self.folder
        with ThreadPoolExecutor(2) as threads:
            places = (os.environ | job | {"HEADRACE_RANK": rank} for rank in "01")
            ranks = [threads.submit(run, *command, env=place) for place in places]
        for index, rank in enumerate(ranks):
            with self.subTest(rank=index):
                rank.result()
        for name, (_, reference) in JOBS.items():
            with self.subTest(name):
                assert_close(torch.load(self.folder / f"{name}.pt"), reference())
