"""The launchers that people have start the same job as our own does."""

import os
import shutil
import unittest

from ranks import RanksTest, free_port
from support import HEADRACE, Job, wait_until

FLAGS = ["--stages", 2, "--steps", 2]
IS_SANITIZED = os.environ["SANITIZER"] != "none"

# Debian gives the name mpiexec to whichever MPI it prefers.
MPIEXEC = ["mpiexec.hydra", "-launcher", "fork"]
needs_mpich = unittest.skipUnless(shutil.which(MPIEXEC[0]), "MPICH's mpiexec is not installed")


class LaunchersTest(RanksTest):
    def assert_trains(self, *launchers):
        self.assert_same_bits(self.await_job(launchers), self.train(*FLAGS))

    @unittest.skipUnless(shutil.which("mpirun.openmpi"), "Open MPI's mpirun is not installed")
    def test_mpirun(self):
        options = ["--allow-run-as-root", "--host", "localhost:2", "-n", 2, "--bind-to", "none"]
        loopback_only = {"OMPI_MCA_oob_tcp_if_include": "lo"}
        self.assert_trains(
            self.start_rank(loopback_only, "mpirun.openmpi", *options, *self.training(*FLAGS))
        )

    @needs_mpich
    def test_mpiexec(self):
        # As in a pod or a batch job whose own variables would leave each rank alone.
        outer = {"RANK": 0, "WORLD_SIZE": 1, "SLURM_PROCID": 0, "SLURM_STEP_NUM_TASKS": 1}
        self.assert_trains(self.start_rank(outer, *MPIEXEC, "-n", 2, *self.training(*FLAGS)))

    @needs_mpich
    def test_two_jobs_of_mpiexec_do_not_meet(self):
        """The first job's rank 0 waits for its rank 1 until the second job is over."""
        hold = 'touch "began$PMI_RANK"; until [ $PMI_RANK = 0 -o -e go ]; do sleep 0.05; done; "$@"'
        held = ["sh", "-c", hold, "sh", *self.training(*FLAGS)]
        first = self.start_rank({}, *MPIEXEC, "-n", 2, *held)
        wait_until((self.folder / "began0").exists)

        other_flags = [*FLAGS, "--set", "optimizer.params.lr=0.1"]
        out = self.folder / "other"
        training = self.training(*other_flags, "--out", out)
        result = self.finish(self.start_rank({}, *MPIEXEC, "-n", 2, *training))
        (self.folder / "go").touch()
        self.assertEqual(result.returncode, 0, result.stderr)
        self.assert_trains(first)
        self.assert_same_bits(Job(out, result), self.train(*other_flags))

    @needs_mpich
    def test_mpiexec_inside_our_launcher(self):
        outer = [HEADRACE, "launch", "-n", 1, "--"]
        self.assert_trains(self.start_rank({}, *outer, *MPIEXEC, "-n", 2, *self.training(*FLAGS)))

    @needs_mpich
    def test_our_launcher_inside_mpiexec(self):
        inner = [HEADRACE, "launch", "-n", 2, "--", *self.training(*FLAGS)]
        self.assert_trains(self.start_rank({}, *MPIEXEC, "-n", 1, *inner))

    @needs_mpich
    def test_mpiexec_in_the_mode_that_does_not_tell_the_size(self):
        command = [*MPIEXEC, "-pmi-port", "-n", 2, *self.training(*FLAGS)]
        result = self.finish(self.start_rank({}, *command))
        self.assertNotEqual(result.returncode, 0)
        self.assertIn("give every rank HEADRACE_WORLD_SIZE=N", result.stderr)
        self.assert_trains(self.start_rank({"HEADRACE_WORLD_SIZE": 2}, *command))

    def torchrun(self, *options):
        if not shutil.which("torchrun"):
            self.skipTest("torchrun is not on the PATH")
        if IS_SANITIZED:
            self.skipTest("starting PyTorch takes too long to repeat in every build")
        options = [*options, "--local-addr", "127.0.0.1", "--no-python"]
        return self.start_rank({}, "torchrun", *options, *self.training(*FLAGS))

    def test_torchrun(self):
        self.assert_trains(self.torchrun("--standalone", "--nproc-per-node", 2))

    def test_torchrun_on_two_nodes_while_its_store_holds_the_port(self):
        shared = ["--nnodes", 2, "--master-addr", "127.0.0.1", "--master-port", free_port()]
        self.assert_trains(*[self.torchrun(*shared, "--node-rank", node) for node in range(2)])

    def test_the_variables_of_srun(self):
        step = {
            "SLURM_JOB_ID": os.getpid(),
            "SLURM_STEP_ID": 0,
            "SLURM_STEP_NUM_TASKS": 2,
            "SLURM_STEP_NUM_NODES": 1,
            "SLURM_STEP_NODELIST": "localhost",
        }
        tasks = [step | {"SLURM_PROCID": rank} for rank in range(2)]
        self.assert_trains(*self.start_ranks(tasks, *self.training(*FLAGS)))

    @unittest.skipIf(IS_SANITIZED, "too slow under a sanitizer")
    def test_32_ranks_start_train_and_stop(self):
        batch = ["--steps", 2, "--set", "train_batch_size=16"]
        batch += ["--set", "train_micro_batch_size_per_gpu=1"]
        job = self.train("--stages", 4, "--replicas", 8, *batch)
        for record, alone in zip(job.metrics, self.train(*batch).metrics, strict=True):
            self.assertAlmostEqual(record["loss"], alone["loss"], places=5)

    def test_the_limit_on_the_ranks_of_one_machine(self):
        launching = self.start("launch", "-n", 513, "--", "true")
        self.assert_failed(self.finish(launching), "from 1 to 512")
        training = self.start_rank({}, *self.training("--replicas", 513))
        self.assert_failed(self.finish(training), "at most 512")
