"""The command reproduces the reference on one GPU: a real one, or the stand-in if that is loaded."""

import json
import os
from pathlib import Path

import test_reference
from jobs import NCCL_ON_LOOPBACK, has_used_nccl, launch_for_nccl, run_job
from support import HEADRACE, REFERENCE, CommandTest, column, read_lines

ON_FIRST_GPU = ["--device", "cuda", "--set", "headrace.device_index=0"]


class GpuTest(CommandTest):
    assert_matches = test_reference.ReferenceTest.assert_matches

    def log_stem(self):
        """Of the latest job. The bundle names a folder that outlasts the test."""
        folder = Path(os.environ.get("HEADRACE_JOB_LOGS", self.folder))
        return folder / f"{self.id().rpartition('.')[2]}-{self.jobs}"

    def run_command(self, *arguments, **options):
        return run_job([HEADRACE, *arguments], self.log_stem(), cwd=self.folder, **options)

    def succeed(self, *arguments, **options):
        result = self.run_command(*arguments, **options)
        self.assertEqual(result.returncode, 0, result.stderr)
        return result

    def train_on_gpu(self, name, *flags, launcher=(), **variables):
        config = ["--config", REFERENCE / name / "ds_config.json", "--no-shuffle"]
        config += ["--set", "headrace.wait_warning_seconds=15"]
        # The stand-in takes another order for each job.
        seed = {"HEADRACE_STAND_IN_SEED": str(self.jobs + 1)}
        environment = os.environ | seed | variables
        return self.train(*config, *ON_FIRST_GPU, *flags, launcher=launcher, env=environment)

    def train_over_nccl(self, *flags, ranks=2, **variables):
        launcher = [*launch_for_nccl(ranks), HEADRACE]
        job = self.train_on_gpu("adamw", *flags, launcher=launcher, **NCCL_ON_LOOPBACK, **variables)
        self.assertTrue(has_used_nccl(job.stdout, self.log_stem()))
        return job


class SharedGpuTest(GpuTest):
    def check_stages(self, name):
        one_stage = self.train_on_gpu(name)
        self.assert_matches(one_stage, name, replicas=1)
        for stages in (2, 4):
            with self.subTest(stages=stages):
                self.assert_same_bits(self.train_on_gpu(name, "--stages", stages), one_stage)

    def test_sgd(self):
        self.check_stages("sgd")

    def test_adamw(self):
        self.check_stages("adamw")

    def test_bf16_is_close_to_the_reference_and_does_not_depend_on_the_stages(self):
        flags = ["--set", "bf16.enabled=true"]
        job = self.train_on_gpu("adamw", *flags)
        expected = column(read_lines(REFERENCE / "adamw" / "metrics.jsonl"), "loss")
        errors = [
            abs(a / b - 1) for a, b in zip(column(job.metrics, "loss"), expected, strict=True)
        ]
        # One rounding to bf16 is at most 2 ** -8. An error as small as fp32's would mean fp32.
        self.assertLess(max(errors), 2**-8)
        self.assertGreater(max(errors), 1e-6)
        self.assert_same_bits(self.train_on_gpu("adamw", *flags, "--stages", 2), job)

    def test_evaluation(self):
        expected = json.loads((REFERENCE / "eval.json").read_text())
        score = self.evaluate(*ON_FIRST_GPU, "--stages", 2)
        self.assertEqual(score["weight"], expected["weight"])
        self.assertAlmostEqual(score["loss"], expected["loss"], delta=1e-5)

    def refusal_with(self, **variables):
        command = ["eval", "--model", REFERENCE / "model", "--data", REFERENCE / "data.safetensors"]
        return self.run_command(*command, *ON_FIRST_GPU, env=os.environ | variables)

    def test_having_no_gpu_is_named(self):
        refusal = self.refusal_with(CUDA_VISIBLE_DEVICES="", HEADRACE_STAND_IN_DEVICES="0")
        self.assert_failed(refusal, "finds no GPU")

    def test_having_no_driver_is_named(self):
        if "stand-in" not in os.environ.get("LD_PRELOAD", ""):
            self.skipTest("only the stand-in can hide the driver")
        self.assert_failed(self.refusal_with(HEADRACE_STAND_IN_DRIVER="0"), "no NVIDIA driver")


class NcclTest(GpuTest):
    def test_replicas(self):
        self.assert_matches(self.train_over_nccl("--replicas", 2), "adamw", replicas=2)

    def test_replicas_that_share_out_the_optimizer(self):
        job = self.train_over_nccl("--replicas", 2, "--set", "zero_optimization.stage=2")
        self.assert_matches(job, "adamw", replicas=2)

    def test_stages_that_share_a_weight(self):
        # A V schedule would put both ends of the model on one rank.
        job = self.train_over_nccl("--stages", 2, "--schedule", "1f1b")
        self.assert_matches(job, "adamw", replicas=1)
