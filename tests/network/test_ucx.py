"""Which UCX is loaded, what is registered with it, and how a CUDA-aware one moves device memory."""

import json
import os
import re
import signal
import unittest
from collections import namedtuple
from pathlib import Path

from namespaces import Network, address_of
from packaged_ucx import PACKAGED_UCX, needs_packaged_ucx
from ranks import RanksTest, seats

BENCHMARKS = Path(os.environ["BUILD"]) / "bench"
TRAINING = ["optimizer.type=SGD", "train_micro_batch_size_per_gpu=1"]
SPY = {"LD_PRELOAD": os.environ["UCX_SPY"]}

Counts = namedtuple("Counts", "registered unregistered with_handle without_handle")

# What gpu-peer sends in each step: one small payload and two large ones.
SMALL_BYTES = 1000
LARGE_BYTES = 7 * (2**20 + 13)

# With NVLink the receiver reads the sender's memory. Without, the sender writes the receiver's.
DIRECTIONS = [{"UCX_CUDA_IPC_ENABLE_GET_ZCOPY": value} for value in ("on", "off")]


def pipeline(steps):
    return [BENCHMARKS / "activations", "train", 2**18, steps, *TRAINING]


def replicas(steps):
    return [BENCHMARKS / "all_reduce", 2**18, steps, *TRAINING, "headrace.replicas=2"]


def spied_on(result):
    [line] = re.findall(r"^spy: .*", result.stderr, re.MULTILINE)
    return Counts(*map(int, re.findall(r"\d+", line)))


class UcxTest(RanksTest):
    def run_two(self, variables, *command):
        ranks = self.start_ranks(seats(2, **variables), *command)
        results = [self.finish(rank) for rank in ranks]
        for result in results:
            self.assertEqual(result.returncode, 0, [each.stderr for each in results])
        return results

    def describe(self, **variables):
        shown = self.succeed("info", env=self.environment(variables)).stdout
        return dict(line.split(maxsplit=1) for line in shown.splitlines())["ucx"]


class RegistrationTest(UcxTest):
    def count(self, command, network="rdma"):
        variables = SPY | {"HEADRACE_SPY_NETWORK": network}
        return [spied_on(result) for result in self.run_two(variables, *command)]

    def check_steps(self, job):
        for few, many in zip(self.count(job(3)), self.count(job(30)), strict=True):
            self.assertGreater(many.with_handle, 3 * few.with_handle)
            self.assertEqual(many.without_handle, 0)
            # How many blocks a pool needs depends a little on the timing.
            self.assertGreater(many.registered, 0)
            self.assertLessEqual(many.registered, 2 * few.registered)
            self.assertEqual(many.unregistered, many.registered)

    def test_activations_are_not_registered_again_in_later_steps(self):
        self.check_steps(pipeline)

    def test_gradients_are_not_registered_again_in_later_steps(self):
        self.check_steps(replicas)

    def test_shared_memory_registers_nothing(self):
        for counts in self.count(pipeline(3), network=""):
            self.assertGreater(counts.without_handle, 0)
            self.assertEqual(counts.registered, 0)


class ChoiceTest(UcxTest):
    def test_info_names_the_slow_path_and_the_way_out(self):
        line = self.describe(UCX_TLS="shm")
        self.assertRegex(line, "through pinned CPU memory.*libucx-cu13.*HEADRACE_UCX")

    def test_a_folder_without_ucx_is_an_error(self):
        line = self.describe(HEADRACE_UCX=self.folder)
        self.assertRegex(line, f"^unavailable: HEADRACE_UCX .*{re.escape(str(self.folder))}")

    @needs_packaged_ucx
    def test_the_chosen_ucx_is_loaded_unless_the_host_has_one(self):
        version = (Path(PACKAGED_UCX).parent / "UCX_WHEEL_VERSION.txt").read_text().strip()
        self.assertEqual(self.describe(HEADRACE_UCX=PACKAGED_UCX).split()[0], version)
        self.assertEqual(
            self.describe(HEADRACE_UCX=PACKAGED_UCX, LD_PRELOAD="libucp.so.0"),
            self.describe(HEADRACE_UCX="system"),
        )

    @needs_packaged_ucx
    def test_ranks_of_one_machine_with_different_versions_are_refused(self):
        if self.describe(HEADRACE_UCX="system").startswith("1.22."):
            self.skipTest("this system's UCX is the package's version")
        choices = zip(seats(2), ("system", PACKAGED_UCX), strict=True)
        ranks = [
            self.start_rank(seat | {"HEADRACE_UCX": ucx}, *pipeline(2)) for seat, ucx in choices
        ]
        results = [self.finish(rank) for rank in ranks]
        for result in results:
            self.assertRegex(
                result.stderr, r"has UCX 1\.\d+ and this one 1\.\d+, so set HEADRACE_UCX"
            )

    @needs_packaged_ucx
    def test_both_give_the_same_bits(self):
        flags = ["--stages", 2, "--replicas", 2, "--steps", 3]
        jobs = [
            self.train(*flags, env=self.environment({"HEADRACE_UCX": choice}))
            for choice in (PACKAGED_UCX, "system")
        ]
        self.assert_same_bits(*jobs)

    @needs_packaged_ucx
    def test_a_cluster_hears_that_its_infiniband_is_unused(self):
        hosts = Network(self, 2).hosts

        def warnings_with(choice):
            variables = seats(2, f"{address_of(0)}:20000", HEADRACE_UCX=choice, UCX_TLS="tcp")
            ranks = [
                self.start_rank(own, *host.enter, *replicas(1))
                for own, host in zip(variables, hosts, strict=True)
            ]
            results = [self.finish(rank) for rank in ranks]
            self.assertEqual([result.returncode for result in results], [0, 0], results)
            return [result.stderr.count("HEADRACE_UCX=system") for result in results]

        # In its own mount namespace, each host keeps its network devices and has no others.
        for index, host in enumerate(hosts):
            classes = self.folder / f"class{index}"
            (classes / "infiniband").mkdir(parents=True)
            host.run(f"cp -a /sys/class/net '{classes}'; mount --bind '{classes}' /sys/class")
        self.assertEqual(warnings_with(PACKAGED_UCX), [0, 0])
        for host in hosts:
            host.run("mkdir /sys/class/infiniband/mlx5_0")
        self.assertEqual(warnings_with(PACKAGED_UCX), [1, 0])
        self.assertEqual(warnings_with("system"), [0, 0])


@needs_packaged_ucx
@unittest.skipUnless("GPU_PEER" in os.environ, "the build has no CUDA")
class DeviceMemoryTest(UcxTest):
    """The real UCX, over a stand-in for the driver."""

    def setUp(self):
        super().setUp()
        for name in ("libcuda.so.1", "libnvidia-ml.so.1"):
            (self.folder / name).symlink_to(os.environ["CUDA_DRIVER"])
        self.on_gpu = {"HEADRACE_UCX": PACKAGED_UCX, "LD_LIBRARY_PATH": self.folder}

    def relay(self, steps, role="steady", **variables):
        results = self.run_two(self.on_gpu | variables, os.environ["GPU_PEER"], steps, role)
        return [json.loads(result.stdout) for result in results]

    def test_large_payloads_stay_on_the_gpu_and_their_copies_wake_the_transport(self):
        for direction in DIRECTIONS:
            for counts in self.relay(10, **direction):
                self.assertEqual(counts["on_gpu"], 10 * LARGE_BYTES)
                self.assertEqual(counts["via_cpu"], 10 * 2 * SMALL_BYTES)
                self.assertEqual(counts["pinnings"], 0)
                self.assertGreater(counts["callbacks"], 0)

    def test_a_block_is_exported_once(self):
        for direction in DIRECTIONS:
            for counts in self.relay(10, **direction):
                self.assertIn(counts["exports"], range(2, 5))

    def test_memory_that_is_new_in_each_step_arrives_whole(self):
        for direction in DIRECTIONS:
            for role in ("forgetful", "attaching"):
                for counts in self.relay(6, role, **direction):
                    self.assertEqual(counts["on_gpu"], 6 * LARGE_BYTES)
                    self.assertGreaterEqual(counts["exports"], 6 * 2)

    def test_a_peer_that_dies_is_reported(self):
        for direction in DIRECTIONS:
            for role in ("steady", "attaching"):
                ranks = [
                    self.start_rank(seat, os.environ["GPU_PEER"], 4, own)
                    for seat, own in zip(
                        seats(2, **self.on_gpu, **direction), (role, "victim"), strict=True
                    )
                ]
                survivor, victim = map(self.finish, ranks)
                self.assertEqual((survivor.returncode, victim.returncode), (1, -signal.SIGKILL))
                self.assertIn("rank 1 was lost", survivor.stderr)

    def test_only_a_network_that_registers_device_memory_takes_it_off_the_machine(self):
        for network, expected in [("", False), ("rdma", False), ("gpudirect", True)]:
            for counts in self.relay(1, HEADRACE_SPY_NETWORK=network, **SPY):
                self.assertEqual(counts["leaves_machine"], expected, network)

    def test_info_names_the_quick_path_only_with_cuda_ipc(self):
        self.assertIn("straight from device memory", self.describe(**self.on_gpu))
        for left_out in ("^cuda", "^cuda_ipc", "^cuda_copy"):
            line = self.describe(UCX_TLS=left_out, **self.on_gpu)
            self.assertIn("through pinned CPU memory", line)
