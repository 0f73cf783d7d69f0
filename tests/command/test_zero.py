"""ZeRO 3 and offload, as the command's user meets them."""

import array
import struct
import unittest

from support import DATA, MODEL, ROOT, CommandTest, Job, column, read_tensors

ALPACA = ROOT.parent / "shared" / "configs" / "alpaca_zero3_auto.json"
ZERO_3 = "--set=zero_optimization.stage=3"


class ZeroTest(CommandTest):
    def on_disk(self, what):
        key = f"--set=zero_optimization.offload_{what}"
        return [f"{key}.device=nvme", f"{key}.nvme_path={self.folder}"]

    def assert_close(self, job, other):
        losses = column(job.metrics, "loss"), column(other.metrics, "loss")
        for loss, other_loss in zip(*losses, strict=True):
            self.assertAlmostEqual(loss, other_loss, delta=1e-5)
        weights, others = read_tensors(job.weights), read_tensors(other.weights)
        self.assertEqual(weights.keys(), others.keys())
        for name, (_, values) in weights.items():
            gap = max(abs(a - b) for a, b in zip(values, others[name][1], strict=True))
            self.assertLess(gap, 1e-5, name)

    def test_a_checkpoint_moves_between_all_settings(self):
        job = [
            "--replicas",
            2,
            "--set=train_micro_batch_size_per_gpu=1",
            "--set=train_batch_size=4",
        ]
        # With Adam's usual epsilon, a gradient that is zero but for rounding would move its weight.
        job += ["--set=optimizer.params.eps=1e-4", "--set=optimizer.params.lr=0.01"]
        plain = "--set=zero_optimization=null"
        optimizer, weights = self.on_disk("optimizer"), self.on_disk("param")
        out = self.folder / "moved"
        usual = ["--model", MODEL, "--data", DATA, "--threads", 1, "--out", out, "--resume", *job]
        settings = (
            [],
            [ZERO_3, "--stages", 2],
            [*optimizer, *weights, "--stages", 1],
            [plain, *optimizer],
            [plain],
        )
        for steps, flags in enumerate(settings, start=1):
            with self.subTest(flags):
                moved = Job(out, self.succeed("train", *usual, "--steps", steps, *flags))
                self.assertTrue(steps == 1 or f"resume  after step {steps - 1}," in moved.stdout)
                self.assert_close(moved, self.train(*job, "--steps", steps))

    def test_a_table_that_is_fetched_in_parts_is_saved_whole(self):
        model = self.write_model(vocab_size=9001, n_embd=256, n_head=4, n_layer=1)
        job = ["--model", model, "--steps", 1, "--set=optimizer.params.lr=0"]
        job += ["--set=train_micro_batch_size_per_gpu=1"]
        # The same tensors, with values that tell their places.
        contents = self.train(*job).weights.read_bytes()
        start = 8 + struct.unpack_from("<Q", contents)[0]
        values = (1e-8 * (1 + place) for place in range((len(contents) - start) // 4))
        contents = contents[:start] + array.array("f", values).tobytes()
        (model / "model.safetensors").write_bytes(contents)
        for flags in (["--stages", 2], [ZERO_3, "--replicas", 3, *self.on_disk("param")]):
            with self.subTest(flags):
                self.assertTrue(self.train(*job, *flags).weights.read_bytes() == contents)

    @unittest.skipUnless(ALPACA.exists(), "it needs ../shared")
    def test_the_config_of_alpaca_trains(self):
        job = ["--config", ALPACA, "--replicas", 2, "--stages", 2, "--steps", 6]
        job += ["--set=optimizer.params.eps=1e-4"]
        sharded = self.train(*job)
        self.assertLess(sharded.metrics[-1]["loss"], sharded.metrics[0]["loss"])
        self.assert_close(sharded, self.train(*job, "--set=zero_optimization=null"))
