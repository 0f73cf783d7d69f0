"""Ranks that are killed, frozen, slow or told to stop, while they train."""

import contextlib
import os
import re
import signal
from pathlib import Path

from resumable import (
    ResumableTest,
    checkpoints_in,
    freeze,
    ranks_of,
    settings,
)
from support import (
    DATA,
    LOST_RANK_STATUS,
    PATIENCE,
    Job,
    children_of,
    is_running,
    status_of,
    wait_until,
)

IMPATIENT = settings("headrace.peer_timeout_seconds=2")


def catches_sigterm(pid):
    mask = re.search(r"SigCgt:\s+(\w+)", Path(f"/proc/{pid}/status").read_text())[1]
    return int(mask, 16) >> (signal.SIGTERM - 1) & 1


class RestartTest(ResumableTest):
    def restarts(self):
        return re.findall(r"^warning: (.*); restart \d+ of", self.errors.read_text(), re.MULTILINE)

    def await_restart(self, launcher, old_ranks, culprit):
        self.wait_for(launcher, lambda: not any(map(status_of, old_ranks)))
        self.await_steps(launcher)
        self.assertRegex(self.restarts()[-1], rf"rank {culprit} was (killed|lost)")

    def assert_ends_as_if_undisturbed(self, launcher):
        launcher.terminate()
        self.assert_saved_and_stopped(launcher, signal.SIGTERM, -signal.SIGTERM)
        self.assert_resumes_exactly()

    def disturb_every_stage(self, number, *flags):
        launcher = self.begin("--stages", 3, "--save-every", 5, "--max-restarts", 3, *flags)
        self.await_steps(launcher, 7)
        for rank in range(3):
            ranks = ranks_of(launcher)
            os.kill(ranks[rank], number)
            self.await_restart(launcher, ranks, rank)
        self.assert_ends_as_if_undisturbed(launcher)

    def test_a_rank_is_killed_on_every_stage(self):
        self.disturb_every_stage(signal.SIGKILL)

    def test_a_rank_is_frozen_on_every_stage(self):
        self.disturb_every_stage(signal.SIGSTOP, *IMPATIENT)

    def freeze_while_saving(self, launcher, rank):
        """At a moment when a checkpoint has been begun, and lacks that rank's shard."""
        pid = ranks_of(launcher)[rank]

        def catch():
            freeze(pid)
            newest = max(self.out.glob("checkpoints/*"))
            if (
                newest.suffix == ".partial"
                and not (newest / f"shard-{rank:05}.safetensors").exists()
            ):
                return True
            os.kill(pid, signal.SIGCONT)
            return False

        self.wait_for(launcher, catch)

    def test_ranks_are_killed_and_frozen_during_saves(self):
        launcher = self.begin("--stages", 2, "--save-every", 1, "--max-restarts", 3, *IMPATIENT)
        self.wait_for(launcher, lambda: checkpoints_in(self.out))
        for rank, number in [(0, signal.SIGKILL), (1, signal.SIGKILL), (1, signal.SIGSTOP)]:
            ranks = ranks_of(launcher)
            self.freeze_while_saving(launcher, rank)
            os.kill(ranks[rank], number)
            self.await_restart(launcher, ranks, rank)
        self.assert_ends_as_if_undisturbed(launcher)
        self.assertNotIn("damaged", self.errors.read_text())
        self.assertEqual(list(self.out.glob("checkpoints/*.partial")), [])

    def test_a_job_of_replicas_reaches_its_end_without_any_checkpoint(self):
        flags = ["--stages", 2, "--replicas", 2, "--steps", 24]
        launcher, shown = self.begin_unread(*flags, "--max-restarts", 1)
        self.await_steps(launcher)
        os.kill(ranks_of(launcher)[3], signal.SIGKILL)
        self.assertIn("holds no checkpoint", shown.read())
        result = self.finish(launcher)
        self.assertEqual((result.returncode, len(self.restarts())), (0, 1))
        self.assert_same_job(Job(self.out, result), self.undisturbed(*flags))

    def test_restarts_run_out(self):
        launcher = self.begin("--stages", 2, "--max-restarts", 1)
        self.await_steps(launcher)
        ranks = ranks_of(launcher)
        os.kill(ranks[0], signal.SIGKILL)
        self.await_restart(launcher, ranks, 0)
        os.kill(ranks_of(launcher)[1], signal.SIGKILL)
        self.assertIn(launcher.wait(PATIENCE), (128 + signal.SIGKILL, LOST_RANK_STATUS))
        self.assertRegex(self.errors.read_text(), r"\Awarning: .* 1 of 1\nheadrace: .*rank 1.*\n\Z")

    def test_bad_input_is_not_restarted(self):
        data = self.folder / "a.safetensors"
        data.write_bytes(DATA.read_bytes())
        launcher = self.begin("--stages", 2, "--max-restarts", 3, "--data", data)
        self.await_steps(launcher)
        data.write_bytes(b"")
        self.assertEqual(launcher.wait(PATIENCE), 1)
        self.assertRegex(self.errors.read_text(), r"\Aheadrace: .*has changed.*\n\Z")

    def test_a_job_whose_launcher_was_killed_can_be_resumed(self):
        launcher = self.begin("--stages", 2, "--save-every", 3, "--max-restarts", 3)
        self.await_steps(launcher, 8)
        ranks = ranks_of(launcher)
        freeze(ranks[1])
        launcher.kill()
        wait_until(lambda: not any(map(is_running, ranks)))
        self.assert_resumes_exactly("--stages", 3)


class SlowRankTest(ResumableTest):
    def test_the_warning_names_who_waits_for_whom_and_for_what(self):
        launcher = self.begin("--stages", 2, *settings("headrace.wait_warning_seconds=0.05"))
        self.await_steps(launcher)
        slow = ranks_of(launcher)[1]

        def delay():
            """Rank 0 may happen to be waiting for the end of a step instead."""
            freeze(slow)
            earlier = len(self.errors.read_text())
            self.wait_for(launcher, lambda: "rank 0 has" in self.errors.read_text()[earlier:])
            os.kill(slow, signal.SIGCONT)
            self.await_steps(launcher)
            return re.search(
                r"warning: rank 0 has waited \S+ s for rank 1 to .* for micro-batch \d",
                self.errors.read_text(),
            )

        self.wait_for(launcher, delay)

    def test_a_rank_that_is_alive_outlasts_the_peer_timeout(self):
        launcher, shown = self.begin_unread("--stages", 2, "--steps", 30, *IMPATIENT)
        self.wait_for(launcher, lambda: self.errors.read_text().count("rank 1 has waited") >= 2)
        self.assertIn("saved the model", shown.read())
        self.assertEqual(launcher.wait(PATIENCE), 0)


class SignalTest(ResumableTest):
    def test_a_signal_saves_and_stops_whoever_gets_it(self):
        interrupt, terminate = signal.SIGINT, signal.SIGTERM
        for name, number, status, targets in [
            ("the launcher", terminate, -terminate, lambda pid, ranks: [pid]),
            ("its group", interrupt, -interrupt, lambda pid, ranks: [-pid]),
            ("one rank", terminate, 128 + terminate, lambda pid, ranks: [ranks[1]]),
            ("every process", terminate, -terminate, lambda pid, ranks: [pid, *ranks]),
        ]:
            with self.subTest(name):
                self.errors.write_text("")
                flags = ["--stages", 3, "--resume", "--max-restarts", 3]
                launcher = self.begin(*flags, start_new_session=True)
                self.await_steps(launcher)
                ranks = ranks_of(launcher)
                for target in targets(launcher.pid, ranks):
                    with contextlib.suppress(ProcessLookupError):
                        os.kill(target, number)
                self.assert_saved_and_stopped(launcher, number, status)
                self.assertEqual(self.errors.read_text().count("\n"), 1)
                self.assertFalse(any(map(status_of, ranks)))
        self.assert_resumes_exactly()

    def begin_ranks(self):
        """Two ranks as another launcher would start them, once they have taken a step."""
        world = os.environ | {
            "HEADRACE_WORLD_SIZE": "2",
            "HEADRACE_ADDRESS": f"@{self.folder.name}",
            "HEADRACE_SECRET": os.urandom(16).hex(),
        }
        ranks = [self.begin(env=world | {"HEADRACE_RANK": rank}) for rank in "01"]
        self.await_steps(ranks[0])
        return ranks

    def test_a_signal_to_one_rank_of_another_launcher(self):
        ranks = self.begin_ranks()
        ranks[1].send_signal(signal.SIGINT)
        for rank in ranks:
            self.assert_saved_and_stopped(rank, signal.SIGINT, 128 + signal.SIGINT)
        self.assert_resumes_exactly()

    def signal_until_it_ends(self, process):
        """Signals that come close together count as one."""
        wait_until(lambda: process.terminate() or process.poll() is not None)
        self.assertEqual(process.returncode, -signal.SIGTERM)
        self.assertEqual(checkpoints_in(self.out), [])

    def test_a_second_signal_ends_a_rank_that_cannot_save(self):
        ranks = self.begin_ranks()
        freeze(ranks[1].pid)
        self.signal_until_it_ends(ranks[0])
        ranks[1].send_signal(signal.SIGCONT)
        self.assertEqual(ranks[1].wait(PATIENCE), LOST_RANK_STATUS)

    def test_a_second_signal_ends_a_job_that_cannot_save(self):
        # Rank 0 is stuck in its first lines, which it prints once it catches signals.
        launcher, _ = self.begin_unread("--stages", 2, "--max-restarts", 3, room=0)
        self.wait_for(launcher, lambda: sum(map(catches_sigterm, children_of(launcher.pid))) == 2)
        ranks = ranks_of(launcher)
        self.signal_until_it_ends(launcher)
        self.assertRegex(self.errors.read_text(), r"headrace: stopped by signal 15 \(\w+\)\n\Z")
        self.assertFalse(any(map(status_of, ranks)))
