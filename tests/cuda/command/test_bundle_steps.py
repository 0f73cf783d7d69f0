"""How scripts/gpu-check's bundle runs its steps, and what it keeps of them."""

import os
import sys
import tarfile
import tempfile
import time
import unittest
from pathlib import Path

import evidence
from processes import family_of
from schedule import Limits, run_steps
from steps import Company, Step

ROOMY = Limits()


def shell(name, script, company=Company.SHARED, **options):
    return Step(name, ["sh", "-c", script], os.environ, company, **options)


def python(name, script, company=Company.SHARED):
    return Step(name, [sys.executable, "-c", script], os.environ, company)


class StepsTest(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)
        self.logs = self.folder / "logs"
        self.logs.mkdir()

    def outcomes(self, *steps, limits=ROOMY):
        reported = []
        run_steps(steps, self.logs, limits, reported.append)
        self.assertCountEqual([outcome.name for outcome in reported], [s.name for s in steps])
        return {outcome.name: outcome for outcome in reported}

    def failures(self, *steps, limits=ROOMY):
        outcomes = self.outcomes(*steps, limits=limits)
        return [outcomes[step.name].failure for step in steps]

    def test_each_way_of_failing_is_a_failure_and_stops_no_other_step(self):
        failures = self.failures(
            shell("held", "exit 3", Company.HELD),
            shell("killed", "kill -9 $$"),
            Step("absent", ["./no-such-program"], os.environ),
            shell("first", "false", Company.ALONE),
            shell("last", "true", Company.ALONE),
        )
        expected = ["exit status 3", "ended by signal 9", "could not start", "exit status 1", ""]
        self.assertEqual(failures, expected)

    def test_a_suite_that_skips_everything_or_matches_nothing_is_a_failure(self):
        skip, summary = "  test skipped: no GPU\n", "test cases: 2 | 2 passed"
        outputs = {"some": skip + summary, "all": 2 * skip + summary, "none": "No tests ran"}
        steps = [shell(name, f"echo '{text}'", runs_tests=True) for name, text in outputs.items()]
        self.assertEqual(self.failures(*steps), ["", "no test passed", "no test passed"])

    def test_steps_prepare_side_by_side_and_are_then_alone(self):
        events = self.folder / "events"
        # Each of these two ends its first half only once the other has begun.
        held = f"""
import pathlib, time, protocol
events = open({str(events)!r}, "a", buffering=1)
print("preparing", file=events)
while "sharing" not in pathlib.Path(events.name).read_text():
    time.sleep(0.01)
protocol.wait_for_turn()
print("timing", file=events)
"""
        shared = f"until grep -q preparing {events}; do sleep 0.01; done; echo sharing >>{events}"
        failures = self.failures(
            shell("alone", f"echo alone >>{events}", Company.ALONE),
            python("held", held, Company.HELD),
            shell("shared", f"{shared}; sleep 0.5; echo shared >>{events}"),
        )
        self.assertEqual(failures, ["", "", ""])
        order = ["preparing", "sharing", "shared", "timing", "alone"]
        self.assertEqual(events.read_text().split(), order)

    def test_a_hung_step_leaves_its_figures_and_stacks_and_no_process(self):
        script = """setsid sleep 600 & echo "{\\"rank\\": $!}"; wait"""
        outcome = self.outcomes(shell("hung", script), limits=Limits(shared_step=2))["hung"]
        self.assertEqual(outcome.failure, "ran out of time")
        rank = outcome.figures["rank"]
        self.assertIn("sleep 600", (self.logs / "hung" / f"hung.{rank}.stacks").read_text())
        self.assertEqual(family_of(rank), [])

    def test_a_step_outlives_its_hung_job_and_keeps_what_that_wrote(self):
        script = """
import os, pathlib, jobs
print("patience", os.environ[jobs.PATIENCE_VARIABLE])
os.environ[jobs.PATIENCE_VARIABLE] = "2"
try:
    jobs.run_job(["sh", "-c", 'echo began; echo ring >"$NCCL_DEBUG_FILE"; sleep 600'], pathlib.Path("job"))
except TimeoutError as error:
    print(error)
"""
        outcome = self.outcomes(python("step", script), limits=Limits(shared_step=100))["step"]
        self.assertEqual(outcome.output, "patience 50.0\nthe job job did not end in 2 s\n")
        folder = self.logs / "step"
        self.assertEqual((folder / "job.out").read_text(), "began\n")
        self.assertEqual([path.read_text() for path in folder.glob("job.*.nccl")], ["ring\n"])
        self.assertIn("sleep 600", "".join(path.read_text() for path in folder.glob("*.stacks")))

    def test_steps_that_share_the_gpu_cannot_take_the_time_of_those_that_are_alone(self):
        steps = shell("hung", "exec sleep 600"), shell("alone", "true", Company.ALONE)
        began = time.monotonic()
        failures = self.failures(*steps, limits=Limits(shared_steps_end=0.5))
        self.assertEqual(failures, ["ran out of time", ""])
        self.assertLess(time.monotonic() - began, ROOMY.shared_step)

    def test_nothing_starts_once_the_time_is_up(self):
        failures = self.failures(shell("late", "true", Company.ALONE), limits=Limits(all_end=0))
        self.assertEqual(failures, ["no time was left for it"])

    def test_the_archive_has_both_ends_of_a_log_that_is_too_long(self):
        flood = f"echo first; head -c {2 * evidence.MOST_LOG_BYTES} /dev/zero; echo last"
        self.outcomes(shell("flood", flood))
        evidence.write_archive(self.logs, self.folder / "logs.tar.gz")
        with tarfile.open(self.folder / "logs.tar.gz") as archive:
            log = archive.extractfile("logs/flood/log").read()
        self.assertEqual((log[:6], log[-5:]), (b"first\n", b"last\n"))
        self.assertLess(len(log), evidence.MOST_LOG_BYTES + 100)
