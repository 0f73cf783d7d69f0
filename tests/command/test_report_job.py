"""The report that a real job writes, and the files that it keeps for it."""

import os
import signal
import unittest

from reports import (
    Page,
    ReportCase,
)
from resumable import ranks_of
from support import DATA, MODEL, read_lines, wait_until


class JobTest(ReportCase):
    USUAL = ("train", "--model", MODEL, "--data", DATA, "--threads", 1)

    def test_a_job_ends_with_its_report(self):
        job = self.train("--stages", 2, "--steps", 3)
        self.assertEqual(job.stdout.splitlines()[-1], f"wrote the report in {job.out}/report.html")
        page = Page(job.out / "report.html")
        self.assertRegex(page.words("verdict"), r"limits this job\. .*\d+%")
        self.assertIn("steps 2 to 3", page.words("stages"))
        self.assertRegex(page.words("ranks"), "Rank 0 stage 0 .*Rank 1 stage 1")
        self.assertRegex(page.words("links"), r"rank 0 → rank 1 .*\d kB a step")
        self.assertIsNone(page.section("events"))

    @unittest.skipUnless(os.path.exists("/proc/self/schedstat"), "the kernel must count waits")
    def test_ranks_on_one_core_wait_for_it_and_not_for_transfers(self):
        cores = os.sched_getaffinity(0)
        self.addCleanup(os.sched_setaffinity, 0, cores)
        os.sched_setaffinity(0, {max(cores)})
        job = self.train("--stages", 2, "--threads", 1, "--steps", 40)
        for rank in 0, 1:
            lines = [line for line in read_lines(job.out / "timers.jsonl") if line["rank"] == rank]
            self.assertGreater(sum(line["core_wait_ms"] for line in lines), 0)
        self.assertNotIn("transfer between", Page(job.out / "report.html").words("verdict").lower())

    def test_a_report_that_cannot_be_written_is_a_warning(self):
        (self.out / "report.html").mkdir(parents=True)
        job = self.succeed(*self.USUAL, "--steps", 1, "--out", self.out)
        self.assertRegex(job.stderr, r"\Awarning: there is no report: .*report.html.*\n\Z")
        self.assertNotIn("wrote the report", job.stdout)

    def test_restarts_stay_visible_and_each_step_is_logged_once(self):
        def steps_logged():
            return metrics.read_text().count("\n") if metrics.exists() else 0

        def run_until(count, ending, *flags):
            job = self.start(*resume, "--steps", 1_000_000, *flags)
            wait_until(lambda: steps_logged() >= count)
            os.kill(ranks_of(job)[0], ending)
            self.assertIn(f"the report in {self.out}/report.html", self.finish(job).stdout)
            return steps_logged()

        resume = [*self.USUAL, "--out", self.out, "--resume"]
        metrics = self.out / "metrics.jsonl"
        stopped = run_until(2, signal.SIGTERM, "--stages", 2)
        killed = run_until(stopped + 3, signal.SIGKILL, "--stages", 3)
        self.assertIn("cut short", Page(self.out / "report.html").source)
        with (self.out / "events.jsonl").open("a") as events:
            events.write('{"step": 9, "eve')  # As a power cut may leave it.
        self.succeed(*resume, "--stages", 1, "--steps", stopped + 2)

        events = read_lines(self.out / "events.jsonl")
        self.assertEqual(
            [(e["event"], e["step"], e.get("ranks"), e.get("lost_steps")) for e in events],
            [
                ("start", 0, 2, 0),
                ("stop", stopped, None, None),
                ("start", stopped, 3, 0),
                ("start", stopped, 1, killed - stopped),
                ("done", stopped + 2, None, None),
            ],
        )
        timers = [line for line in read_lines(self.out / "timers.jsonl") if line["rank"] == 0]
        covered = [line["step"] - back for line in timers for back in range(line["steps"])]
        self.assertEqual(sorted(covered), list(range(1, stopped + 3)))
        self.assertLessEqual(read_lines(self.out / "links.jsonl")[-1]["step"], stopped)
        page = Page(self.out / "report.html")
        self.assertRegex(
            page.words("events"),
            f"1 Restart {stopped} 3 stages .* Lost no step.* "
            f"2 Restart {stopped} 1 stage .* cut short. Lost {killed - stopped} steps",
        )
