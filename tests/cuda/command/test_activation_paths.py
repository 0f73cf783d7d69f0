"""Activations go between processes by the path that HEADRACE_TEST_PATH names, and change no bit.

The bundle runs this with each UCX that it carries.
"""

import os

import test_on_gpu
from activation_paths import UCX_REPORTS

# A V schedule would put both ends of the model on one rank.
TWO_STAGES = ["--stages", 2, "--schedule", "1f1b"]


class ActivationPathTest(test_on_gpu.GpuTest):
    def assert_took_the_path(self, job):
        self.assertIn(os.environ["HEADRACE_TEST_PATH"], job.stdout + job.stderr)

    def wide_model(self):
        """Its activations are 62 KiB, and UCX sends those above 33 KiB by rendezvous.

        It is untied, since NCCL would sum four shares of a tied weight in an order of its own.
        """
        model = self.write_model(n_embd=256, n_inner=8, n_layer=1, tie_word_embeddings=False)
        return ["--model", model, "--steps", 2, "--set", "train_batch_size=8"]

    def test_small_activations(self):
        job = self.train_on_gpu("adamw", *TWO_STAGES, **UCX_REPORTS)
        self.assert_matches(job, "adamw", replicas=1)
        self.assert_took_the_path(job)

    def test_small_activations_beside_nccl_for_a_tied_weight(self):
        job = self.train_over_nccl(*TWO_STAGES, **UCX_REPORTS)
        self.assert_matches(job, "adamw", replicas=1)
        self.assert_took_the_path(job)

    def test_large_activations_beside_nccl_for_replicas(self):
        flags = [*self.wide_model(), "--replicas", 2]
        job = self.train_over_nccl(*flags, *TWO_STAGES, ranks=4, **UCX_REPORTS)
        self.assert_same_bits(job, self.train_over_nccl(*flags))
        self.assert_took_the_path(job)
