"""`headrace report` on files that are cut short, damaged or missing."""

import os

from reports import (
    Page,
    ReportCase,
    as_lines,
    as_trace,
    link_line,
    move_line,
    slice_event,
    start_line,
    step_line,
    steps_up_to,
    survey,
    timer_line,
)


class DamageTest(ReportCase):
    def assert_refused(self, *phrases):
        self.assert_failed(self.finish(self.start("report", self.out)), *phrases)

    def test_a_cut_at_the_end_is_no_error(self):
        trace = as_trace([slice_event(0, 0, 5), slice_event(0, 5, 5, "backward")])
        page = self.report(
            metrics=as_lines([step_line(1), step_line(2), step_line(3)])[:-20],
            eval='{"step": 2, "lo',
            timers=as_lines([timer_line(0), timer_line(0, step=20)])[:-9],
            trace=trace[:-30],
        )
        self.assertEqual(page.figures()["Steps"], "2")
        self.assertIn("steps 1 to 10", page.words("stages"))
        self.assertEqual(len(page.section("timeline").findall(".//rect")), 1)
        self.assertIn("incomplete", page.words("timeline"))

    def test_any_line_ending_will_do(self):
        for ending in "\r\n", "\r":
            page = self.report(metrics=steps_up_to(3).replace("\n", ending))
            self.assertEqual(page.figures()["Steps"], "3")

    def test_no_job(self):
        self.assert_refused(self.out / "metrics.jsonl", "No such file")
        self.assertFalse(self.out.exists())
        self.assertEqual(self.finish(self.start("report")).returncode, 2)

    def test_damage_is_named_by_file_and_line_and_keeps_the_earlier_page(self):
        earlier = self.report().source
        step, event = as_lines([step_line(1)]), slice_event(0, 0, 5)
        cases = [
            ("metrics", "", "line 1", "no whole step"),
            ("metrics", step + "{oops\n" + step, "line 2", "JSON"),
            ("metrics", step + "[" * 100_000 + "\n", "line 2", "JSON"),
            ("metrics", step + "x" * 2_000_000, "line 2", "longer"),
            ("metrics", step + as_lines([step_line(2, loss="low")]), "line 2", '"loss"'),
            ("metrics", as_lines([step_line(-1)]), "line 1", '"step"'),
            ("eval", '\n{"step": 1}\n', "line 2", '"loss"'),
            ("timers", as_lines([timer_line(0, **{"a\nb": None})]), "line 1", r'"a\nb"'),
            ("trace", as_trace([event] * 3).replace("},\n", "}?\n"), "line 2", "JSON"),
            ("trace", as_trace([event, event | {"dur": "long"}]), "line 3", '"dur"'),
            ("trace", as_trace([event], replicas=0), "line 1", "replicas"),
            ("timers", as_lines(survey(5, 6, {})), "line 1", '"steps"'),
            ("events", as_lines([start_line(), move_line(1, [-1])]), "line 2", '"layers"'),
            ("events", as_lines([start_line(layers=[])]), "line 1", "stages"),
            ("links", as_lines([link_line(1, 1, 5, bandwidth=-1)]), "line 1", '"bandwidth"'),
            ("trace", "[]", "line 1", "traceEvents"),
        ]
        for stem, text, line, phrase in cases:
            with self.subTest(stem, phrase=phrase):
                self.write(**{stem: text})
                name = stem + (".json" if stem == "trace" else ".jsonl")
                self.assert_refused(f"{self.out / name}, {line}: ", phrase)
                self.assertEqual(Page(self.out / "report.html").source, earlier)

    def test_a_page_that_cannot_be_written_leaves_nothing_behind(self):
        self.write()
        (self.out / "report.html").mkdir()
        self.assert_refused(self.out / "report.html")
        self.assertCountEqual(os.listdir(self.out), ["metrics.jsonl", "report.html"])
