"""What the report's page draws: curves, bars and the timeline."""

import os
import re

from reports import (
    HOSTILE,
    ReportCase,
    as_lines,
    as_trace,
    path_of,
    slice_event,
    step_line,
    timer_line,
    tooltips,
)


class PageTest(ReportCase):
    def test_a_real_job(self):
        keys = ["wall_clock_breakdown=true", "headrace.timer_ranks=stages", "steps_per_print=2"]
        keys += ["headrace.trace_steps=2", "headrace.trace_first_step=3"]
        job = self.train("--stages", 2, "--steps", 6, *(f"--set={key}" for key in keys))
        self.out = job.out
        page = self.open_report()
        self.assertEqual(
            tooltips(page.chart("Loss"))[:6],
            [f"step {line['step']}: {line['loss']:.4g}" for line in job.metrics],
        )
        self.assertRegex(page.words("verdict"), r"limits this job\. .*\d+%")
        self.assertEqual(len(page.section("stages").findall(".//svg")), 2)
        self.assertIn("steps 2 to 6", page.words("stages"))
        self.assertNotIn("Other", page.words("stages"), "a timer has no colour")
        self.assertIn("steps 3 to 4", page.words("timeline"))
        self.assertTrue(page.section("timeline").findall(".//line[@class='message']"))
        self.assertIsNone(re.search(r"<script|<link|src=|href=|url\(|@import", page.source))
        self.assertNotIn(str(self.folder), page.source)

    def test_one_step_and_nothing_else(self):
        page = self.report()
        self.assertEqual(page.figures()["Tokens/s"], "200")
        for title in "Loss", "Perplexity", "Learning rate", "Throughput":
            self.assertEqual(len(page.chart(title).findall("circle")), 1)
        self.assertIn("not known", page.words("verdict"))
        self.assertIn("no timers", page.words("stages"))
        self.assertIn("headrace.trace_steps", page.words("timeline"))

    def test_evaluations_and_rates(self):
        page = self.report(
            metrics=as_lines([step_line(1), step_line(2, step_seconds=0.25)]),
            eval=as_lines([{"step": 2, "loss": 2.5, "perplexity": 12.18}]),
        )
        self.assertIn("evaluation, step 2: 2.5", tooltips(page.chart("Loss")))
        self.assertIn("evaluation, step 2: 12.18", tooltips(page.chart("Perplexity")))
        self.assertEqual(tooltips(page.chart("Throughput"))[:2], ["step 1: 200", "step 2: 400"])

    def test_a_null_loss_breaks_the_line(self):
        lines = [step_line(step) for step in range(1, 6)]
        lines[2] |= {"loss": None, "perplexity": None, "skipped": True}
        page = self.report(metrics=as_lines(lines))
        self.assertEqual(path_of(page.chart("Loss"), "line").count("M"), 2)
        self.assertIn("step 3: no value", tooltips(page.chart("Loss")))
        self.assertEqual(page.figures()["Skipped"], "1")

    def test_extreme_values(self):
        for values in [None], [0, 0], [1.7e308, -1.7e308], [5e-324, 1.7e308], [1, 1 + 1e-15]:
            with self.subTest(values):
                lines = [
                    step_line(step, loss=value, lr=value, step_seconds=0)
                    for step, value in enumerate(values, start=1)
                ]
                self.report(metrics=as_lines(lines))

    def test_thinning_keeps_spikes(self):
        changes = {12_345: {"loss": 9.0}, 23_456: {"loss": 1.0}, 30_000: {"loss": None}}
        lines = (step_line(step, **changes.get(step, {})) for step in range(1, 40_001))
        page = self.report(metrics=as_lines(lines))
        chart = page.chart("Loss")
        self.assertLessEqual(len(tooltips(chart)), 400)
        for ending in "from 2 to 9", "from 1 to 2", "1 without":
            self.assertEqual(sum(text.endswith(ending) for text in tooltips(chart)), 1, ending)
        ranges = re.findall(r" ([\d.]+)V([\d.]+)", path_of(chart, "range"))
        heights = sorted(float(low) - float(high) for low, high in ranges)
        self.assertEqual(heights[-3:], [0, 10, 70], "on an axis from 0 to 10")

    def test_steps_that_were_run_again_replace_the_earlier(self):
        lines = [step_line(1), step_line(2), step_line(3), step_line(2, loss=1.5)]
        chart = self.report(metrics=as_lines(lines)).chart("Loss")
        self.assertEqual([probe[0].text for probe in chart.findall("rect")][1:], ["step 2: 1.5"])

    def test_hostile_text_stays_text(self):
        self.out = self.folder / os.fsdecode(HOSTILE.encode() + b"\x01\xff")
        page = self.report(
            timers=as_lines([timer_line(0, **{HOSTILE: 5})]),
            trace=as_trace([slice_event(0, 0, 5, HOSTILE), slice_event(0, 5, 5, "x" + "é" * 99)]),
        )
        self.assertEqual(page.root.find(".//h1").text, HOSTILE + " \N{REPLACEMENT CHARACTER}")
        self.assertIn(HOSTILE, page.words("timeline"))
        self.assertNotIn("<script", page.source)


class TimeTest(ReportCase):
    def test_bars_are_in_proportion_and_leave_out_warm_up_and_evaluation(self):
        lines = [timer_line(0, forward=9999), timer_line(0, step=20, host=90, evaluation=500)]
        bar = self.report(timers=as_lines(lines)).section("stages").find(".//svg")
        self.assertEqual(
            {part.get("class"): part.get("width") for part in bar.iter("rect")},
            {"forward": "30.00%", "backward": "60.00%", "update": "1.00%", "host": "9.00%"},
        )
        self.assertIn("Stage 0, Forward: 30 ms a step, 30%", tooltips(bar))

    def test_slices_are_where_they_were_measured(self):
        events = [slice_event(0, 1000, 250), slice_event(1, 1500, 500, "backward")]
        timeline = self.report(trace=as_trace(events, stages=2)).section("timeline")
        self.assertEqual(
            [
                (part.get("class"), part.get("x"), part.get("width"))
                for part in timeline.iter("rect")
            ],
            [("forward", "0.00%", "25.00%"), ("backward", "50.00%", "50.00%")],
        )

    def test_many_ranks(self):
        lines = [timer_line(stage, idle_grad=500) for stage in range(500)]
        lines[444] = timer_line(444, forward=800)
        events = [slice_event(rank, 0, 5) for rank in range(2000)]
        page = self.report(timers=as_lines(lines), trace=as_trace(events, stages=500, replicas=4))
        self.assertIn("Stage 444 is slower", page.words("verdict"))
        self.assertIn("busiest 64 of 500", page.words("stages"))
        self.assertIn("Stage 444", page.words("stages"))
        self.assertIn("32 of the ranks", page.words("timeline"))

    def test_a_huge_trace(self):
        names = ["forward", "backward", "idle_grad"]
        events = [slice_event(0, n, 1, names[n % 3], step=1 + n // 10_000) for n in range(40_000)]
        page = self.report(trace=as_trace(events))
        for phrase in "begins with steps 1 to 3", "too fine", "Forward", "Idle", "Perfetto":
            self.assertIn(phrase, page.words("timeline"))
