"""On ranks that share a GPU, headrace.torch computes what plain PyTorch does there.

Without a GPU, the same jobs are rehearsed on the CPU.
"""

import os
import sys
import unittest
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import headrace
from support import TESTS, Test, has, on_ranks, run

if has("torch"):
    import torch
    from cuda_jobs import ENGINES_ADAM, JOBS, PLACE, TORCHS_ADAM, UNTIED, on_device
    from headrace.torch import PipelineModule, add_loss_term, initialize, report_metric
    from torch import nn
    from torch_support import assert_close, language_model, start, token_batches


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


def all_memory_but(mebibytes):
    torch.cuda.empty_cache()
    free, _ = torch.cuda.mem_get_info()
    return torch.empty(free - (mebibytes << 20), dtype=torch.uint8, device="cuda")


def summed_loss(logits, targets):
    total = nn.functional.cross_entropy(logits.flatten(0, 1), targets.flatten(), reduction="sum")
    count = (targets >= 0).sum()
    report_metric("hits", (logits.argmax(-1) == targets).sum(), count)
    add_loss_term("size", logits.square().sum() / 100)
    return total, count


@unittest.skipUnless(has("torch") and torch.cuda.is_available(), "needs torch and a GPU")
class HardwareTest(Test):
    """What a rehearsal on the CPU cannot show."""

    def test_the_host_runs_ahead_of_the_gpu(self):
        model, batches, busy = language_model(2), token_batches(3), []
        stall = torch.cuda.Event()

        def loss_behind_a_stall(logits, targets):
            if len(busy) % 4 == 0:
                torch.cuda._sleep(2_000_000_000)  # About a second.
                stall.record()
            busy.append(not stall.query())
            return summed_loss(logits, targets)

        engine = start(headrace.World.local(1)[0], model, PLACE, loss_behind_a_stall)
        data = iter(batches)
        loss = engine.train_batch(data).item()
        (hits,) = engine.result.metrics.values()
        engine.train_batch(data)
        engine.train_batch(data)
        # Any wait in the last step would have outlasted its stall. The first two may allocate.
        self.assertEqual(busy[-4:], [True] * 4)

        model.cuda()
        logits, targets = zip(*((model(x), y) for x, y in on_device(batches[:4])), strict=True)
        logits, targets = (torch.cat(part, dim=1) for part in (logits, targets))
        total, count = summed_loss(logits, targets)
        assert_close(loss, ((total + logits.square().sum() / 100) / count).item())
        assert_close(hits.value, (logits.argmax(-1) == targets).float().mean().item())

    def test_a_metric_from_a_side_stream_is_waited_for(self):
        side = torch.cuda.Stream()

        def loss_with_a_late_metric(logits, targets):
            late = torch.zeros((), device="cuda")
            side.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(side):
                torch.cuda._sleep(200_000_000)
                report_metric("late", late.add_(7))
            torch.cuda.current_stream().wait_stream(side)
            return summed_loss(logits, targets)

        engine = start(headrace.World.local(1)[0], UNTIED, PLACE, loss_with_a_late_metric)
        engine.train_batch(iter(token_batches(1)))
        self.assertEqual(engine.result.metrics["late"].value, 7)

    def train_wide_layers(self, before_training, loss_fn, settings=None, **options):
        """One step on half a gigabyte of weights, for which Adam keeps twice as much."""
        layers = nn.Sequential(nn.Linear(8192, 8192), nn.Linear(8192, 8192)).cuda()
        batch = torch.randn(2, 8192, device="cuda"), torch.randn(2, 8192, device="cuda")
        # cuBLAS takes its memory, for the forward's thread and the backward's, while there is some.
        nn.functional.mse_loss(layers(batch[0]), batch[1]).backward()
        layers.zero_grad()
        before = layers[1].bias.detach().clone()

        net = PipelineModule(layers, loss_fn=loss_fn, partition_method="uniform")
        config = PLACE | {"train_micro_batch_size_per_gpu": 2, "gradient_accumulation_steps": 1}
        world = headrace.World.local(1)[0]
        engine, *_ = initialize(model=net, config=config | (settings or {}), world=world, **options)
        self.addCleanup(torch.cuda.empty_cache)
        self.addCleanup(engine.close)
        requests = []
        headrace.share_memory(requests.append)
        before_training()
        engine.train_batch(iter([batch]))
        self.assertIn(0, requests)
        self.assertGreater(engine.core.counter("optimizer_bytes"), 1 << 30)
        self.assertFalse(torch.equal(layers[1].bias, before))

    def test_the_engines_optimizer_gets_the_memory_that_pytorch_has_cached(self):
        self.train_wide_layers(partial(all_memory_but, 300), nn.functional.mse_loss, ENGINES_ADAM)

    def test_torchs_optimizer_state_moves_into_the_memory_that_it_leaves(self):
        ballast = []
        self.addCleanup(ballast.clear)

        def loss_on_a_full_gpu(output, target):
            # Room for Adam's state and its temporaries, but not for a copy of the state as well.
            ballast.append(all_memory_but(1750))
            return nn.functional.mse_loss(output, target)

        self.train_wide_layers(lambda: None, loss_on_a_full_gpu, optimizer=TORCHS_ADAM)
