"""A machine with little shared memory, or a low limit on open files."""

import re
import subprocess

from packaged_ucx import PACKAGED_UCX, needs_packaged_ucx
from ranks import RanksTest, seats
from support import HEADRACE

FLAGS = ["--stages", 2, "--replicas", 2, "--steps", 2, "--save-every", 1]


def after(script):
    """The start of a command line that runs once a script has."""
    return ["sh", "-ec", f'{script}; exec "$@"', "sh"]


class ShortageTest(RanksTest):
    def refusal_of(self, process, *phrases):
        result = self.finish(process)
        self.assert_failed(result, *phrases)
        self.assertEqual(result.returncode, 1)
        return result.stderr

    def assert_trains(self, *processes):
        self.assert_same_bits(self.await_job(processes), self.train(*FLAGS))


class SharedMemoryTest(ShortageTest):
    def start_apart(self, script, **variables):
        """With mounts and System V limits of its own, which the script changes."""
        apart = ["unshare", "--mount", "--ipc", *after(script)]
        if subprocess.run([*apart, "true"], capture_output=True, check=False).returncode != 0:
            self.skipTest("cannot make a mount namespace")
        return self.start_rank(variables, *apart, *self.training(*FLAGS))

    def start_with_dev_shm(self, size, **variables):
        return self.start_apart(f"mount -t tmpfs -o size={size} tmpfs /dev/shm", **variables)

    def test_a_job_needs_no_room_in_dev_shm(self):
        self.assert_trains(self.start_with_dev_shm("4k"))

    def test_unless_the_user_has_chosen_a_transport_that_does(self):
        self.assert_names_enough_room(UCX_TLS="posix")

    @needs_packaged_ucx
    def test_likewise_with_a_newer_ucx(self):
        self.assert_names_enough_room(UCX_TLS="posix", HEADRACE_UCX=PACKAGED_UCX)

    def assert_names_enough_room(self, **variables):
        job = self.start_with_dev_shm("8m", **variables)
        message = self.refusal_of(job, "/dev/shm", "4 ranks need 20 MB")
        size = re.search(r"--shm-size=(\w+)", message)[1]
        self.assert_trains(self.start_with_dev_shm(size, **variables))

    def test_the_limit_on_system_v_memory_is_named(self):
        limit = "echo $(({} * 1048576 / $(getconf PAGESIZE))) >/proc/sys/kernel/shmall"
        self.refusal_of(self.start_apart(limit.format(8)), "System V", "4 ranks need 20 MB")
        self.assert_trains(self.start_apart(limit.format(20)))


class OpenFilesTest(ShortageTest):
    def start_limited(self, limit, variables):
        return self.start_rank(variables, *after(f"ulimit {limit}"), *self.training(*FLAGS))

    def amount_asked_by(self, process, limit):
        message = self.refusal_of(process, f"(ulimit -n) is {limit}", "4 ranks")
        return re.search(r"raise it to (\d+)", message)[1]

    def test_a_low_soft_limit_is_raised(self):
        self.assert_trains(self.start_limited("-Sn 12", {}))
        many = self.start_rank(
            {}, *after("ulimit -Sn 12"), HEADRACE, "launch", "-n", 40, "--", "true"
        )
        self.assertEqual(self.finish(many).returncode, 0)

    def test_the_launcher_names_an_amount_that_is_enough_for_its_ranks_too(self):
        amount = self.amount_asked_by(self.start_limited("-n 12", {}), 12)
        self.assert_trains(self.start_limited(f"-n {amount}", {}))

    def test_a_rank_names_an_amount_that_is_enough_for_tcp(self):
        ranks = seats(4, UCX_TLS="tcp")
        amount = self.amount_asked_by(self.start_limited("-n 20", ranks[0]), 20)
        self.assert_trains(*[self.start_limited(f"-n {amount}", rank) for rank in ranks])
