"""A job on GPUs says which path its activations take."""

from test_on_gpu import GpuTest


class PathTest(GpuTest):
    def notes_of(self, *flags):
        # The stand-in's device memory is of no use to a real UCX.
        job = self.train_on_gpu("sgd", *flags, "--steps", 1, UCX_TLS="shm")
        return [line for line in job.stderr.splitlines() if "activations go" in line]

    def test_a_pipeline_says_it_once(self):
        [note] = self.notes_of("--stages", 2, "--replicas", 2)
        self.assertRegex(note, "through pinned CPU memory.*libucx-cu13")

    def test_one_stage_says_nothing(self):
        self.assertEqual(self.notes_of("--replicas", 2), [])
