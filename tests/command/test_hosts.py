"""Any host that has a job gets what `train` has: restarts, clean stops and a report."""

import os
import signal

from resumable import heed_ctrl_c
from support import CommandTest, children_of, read_lines, wait_until

SAMPLE = os.environ["OWN_STAGE_SAMPLE"]
ENDLESS = 10**12


class HostTest(CommandTest):
    def setUp(self):
        super().setUp()
        self.out = self.folder / "out"

    def steps_logged(self):
        log = self.out / "metrics.jsonl"
        return log.read_bytes().count(b"\n") if log.exists() else 0

    def lines_of(self, out, name):
        return [line | {"step_seconds": None} for line in read_lines(out / name)]

    def test_a_killed_rank_is_restarted_and_nothing_is_logged_twice(self):
        flags = ["-n", 2, "--max-restarts", 1, "--", SAMPLE, self.out, ENDLESS]
        with open(os.devnull, "w") as nowhere:
            launcher = self.start("launch", *flags, stdout=nowhere, preexec_fn=heed_ctrl_c)
        wait_until(lambda: self.steps_logged() > 45)
        os.kill(max(children_of(launcher.pid)), signal.SIGKILL)
        while "restart 1 of 1" not in (line := launcher.stderr.readline()):
            self.assertNotEqual(line, "")
        steps = self.steps_logged()
        wait_until(lambda: self.steps_logged() > steps)
        # One rank's signal stops them all, and is no reason for a restart.
        os.kill(max(children_of(launcher.pid)), signal.SIGINT)
        self.assertEqual(self.finish(launcher).returncode, 130)

        steps = self.steps_logged()
        self.assertTrue(any(self.out.glob(f"checkpoints/*-step-{steps}")))
        self.succeed("launch", "-n", 1, "--", SAMPLE, "whole", steps)
        for name in "metrics.jsonl", "eval.jsonl":
            self.assertEqual(
                self.lines_of(self.out, name), self.lines_of(self.folder / "whole", name)
            )

    def test_only_a_mishap_is_restarted(self):
        # Rank 0 stands for a host that exits with 1 on any error, as when it loses its peer.
        peer_is = "until grep -qs '^State:.[{}]' /proc/$(cat peer 2>&1)/status; do sleep .01; done"
        for fate, rank_0, restarts in [
            ("exit 1", "sleep 600", 0),
            ("exit 143", "sleep 600", 0),
            ("exit 75", "sleep 600", 2),
            ("sh -c 'kill -KILL $$'; exit $?", "sleep 600", 2),
            ("kill -STOP $$", peer_is.format("T") + "; exit 1", 2),
        ]:
            with self.subTest(fate):
                script = f"""if [ $HEADRACE_RANK = 0 ]; then {rank_0}; else
                    echo $HEADRACE_RESTARTS $#; echo $$ > peer; {fate}; fi"""
                flags = ["-n", 2, "--max-restarts", 2, "--", "sh", "-c", script]
                result = self.finish(self.start("launch", *flags))
                self.assertNotEqual(result.returncode, 0)
                attempts = [f"{restart} 0" for restart in range(restarts + 1)]
                self.assertEqual(result.stdout.splitlines(), attempts)

    def test_its_report_has_no_perplexity(self):
        self.succeed("launch", "-n", 2, "--", SAMPLE, self.out, 10)
        self.succeed("report", self.out)
        page = (self.out / "report.html").read_text()
        loss = read_lines(self.out / "eval.jsonl")[-1]["loss"]
        self.assertIn(f"evaluation, step 10: {loss:.4g}", page)
        self.assertNotIn("Perplexity", page)
