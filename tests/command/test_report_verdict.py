"""What the report blames, on one machine and on several."""

import re

from reports import (
    HOSTILE,
    ReportCase,
    as_lines,
    as_trace,
    link_line,
    move_line,
    start_line,
    steps_up_to,
    survey,
    timer_line,
)


class VerdictTest(ReportCase):
    def assert_verdict(self, lines, *phrases, **contents):
        words = self.report(timers=as_lines(lines), **contents).words("verdict")
        for phrase in phrases:
            self.assertIn(phrase, words)

    def assert_two_stages(self, first, last, *phrases):
        lines = [timer_line(0), timer_line(1)]
        lines[0]["ms"] |= first
        lines[1]["ms"] |= last
        self.assert_verdict(lines, *phrases)

    def test_compute(self):
        self.assert_two_stages({"idle_grad": 90}, {"idle_input": 90}, "Compute limits", "90%")

    def test_a_slow_stage(self):
        first, last = {"idle_grad": 1090}, {"forward": 1300, "idle_input": 90}
        self.assert_two_stages(first, last, "Stage 1 is slower", "25%", "headrace.partition")

    def test_the_bubble(self):
        first, last = {"idle_grad": 390}, {"idle_input": 130, "idle_sync": 260}
        self.assert_two_stages(first, last, "bubble limits", "30%", "--schedule")

    def test_a_small_bubble_comes_after_compute(self):
        first, last = {"idle_grad": 160}, {"idle_input": 160}
        self.assert_two_stages(first, last, "After compute, the pipeline's", "15%", "84%")

    def test_transfers(self):
        first, last = {"pipe_recv_grad": 390}, {"pipe_recv_input": 300, "pipe_send_grad": 90}
        self.assert_two_stages(first, last, "Transfer between stages limits", "30%")

    def test_waiting_for_a_core_is_no_transfer(self):
        waits = {"pipe_recv_grad": 80}, {"pipe_recv_input": 70}
        for core_wait, phrases in (
            (64, ["Competition for cores limits", "no core for 37%"]),
            (8, ["Transfer between stages limits"]),
        ):
            lines = [line | {"core_wait_ms": 10 * core_wait} for line in survey(10, 10, *waits)]
            self.assert_verdict(lines, *phrases)

    def test_reduction(self):
        both = {"backward_allreduce": 390}
        self.assert_two_stages(both, both, "reduction limits", "30%", "reduce_bucket_size")

    def test_the_update(self):
        self.assert_two_stages({"step": 900}, {"step": 900}, "update limits", "50%")

    def test_data_loading(self):
        first, last = {"batch_input": 910}, {"idle_input": 910}
        self.assert_two_stages(first, last, "Data loading limits", "Stage 0", "50%")

    def test_waiting_for_a_slow_host_is_not_the_bubble(self):
        first, last = {"host": 400, "idle_grad": 500}, {"forward": 800, "idle_sync": 400}
        self.assert_two_stages(first, last, "host limits", "Stage 0", "22%")

    def test_a_slow_replica(self):
        lines = [timer_line(0, 0, 2, idle_sync=900), timer_line(0, 1, 2, forward=1200)]
        self.assert_verdict(lines, "Rank 1 (stage 0) is slower than its replicas")
        self.assert_verdict(lines[:1], "other replicas")

    def test_no_guess_from_some_of_the_stages(self):
        advice = "Resume it"
        self.assert_verdict([timer_line(0, idle_grad=900)], "not known", "rank 0", advice)
        self.assert_verdict([timer_line(0), timer_line(3)], "not known", advice)
        self.assert_verdict([timer_line(0)], "not known", advice, trace=as_trace([], stages=2))


class MachinesTest(ReportCase):
    EVEN = ({"idle_grad": 4}, {"idle_input": 4})
    SLOW = ({"idle_grad": 94}, {"forward": 60, "backward": 120, "idle_input": 4})
    BALANCED = (
        {"forward": 40, "backward": 80, "cost": 120, "idle_grad": 4},
        {"forward": 40, "backward": 80, "cost": 60, "idle_input": 4},
    )

    def report_on(self, timers, events=(), links=(), last=30):
        return self.report(
            metrics=steps_up_to(last),
            timers=as_lines(timers),
            events=as_lines(events or [start_line()]),
            links=as_lines(links),
        )

    def steady(self, ranks, **options):
        return survey(1, 1, *ranks, **options) + survey(30, 29, *ranks, **options)

    def test_a_slow_rank_is_told_from_heavy_layers(self):
        verdict = self.report_on(self.steady(self.SLOW)).words("verdict")
        self.assertRegex(verdict, "Rank 1 is slower.* Rank 1 on beta has 50% of the fastest")
        page = self.report_on(self.steady((self.SLOW[0], self.SLOW[1] | {"cost": 180})))
        self.assertRegex(page.words("verdict"), "Stage 1 is slower.* fewer layers")
        self.assertIn("Rank 1 stage 1, beta 100%", page.words("ranks"))

    def test_a_rank_that_hardly_computes_is_no_measure_of_speed(self):
        slight = {"forward": 0.1, "backward": 0.2, "cost": 1, "idle_grad": 94}
        page = self.report_on(self.steady((slight, self.EVEN[1])))
        self.assertIn(
            "Rank 0 stage 0, alpha \N{EN DASH} Rank 1 stage 1, beta 100%", page.words("ranks")
        )

    def test_the_verdict_is_on_the_layout_after_a_move(self):
        timers = survey(1, 1, *self.EVEN) + survey(10, 9, *self.EVEN) + survey(26, 16, *self.SLOW)
        timers += survey(27, 1, *self.SLOW) + survey(30, 3, *self.BALANCED)
        page = self.report_on(timers, [start_line(), move_line(26, [6, 2])])
        self.assertRegex(
            page.words("verdict"),
            "Compute limits.* Rank 1 on beta has only 50%.* steps 28 to 30, after the rebalancing",
        )
        strip = page.root.find(".//svg[@aria-label='The speed of rank 1']")
        slow = re.findall(r"V(\d+)h1", strip.find(".//path[@class='slow']").get("d"))
        self.assertEqual(slow, ["100"] * 10 + ["50"] * 20)
        self.assertIn(
            "1 Rebalancing 26 2 stages × 1 replica on 2 machines 6 + 2 Moved 12.5 MB in 250 ms",
            page.words("events"),
        )

    def test_every_event_is_on_the_loss_curve(self):
        events = [start_line(), move_line(25, [5, 3]), start_line(20, [8], lost_steps=7)]
        timers = survey(20, 20, *self.SLOW) + survey(21, 1, {}) + survey(30, 9, {})
        page = self.report_on(timers, [*events, {"step": 30, "event": "of a later version"}])
        marks = {
            (mark.get("class"), mark.find("title").text, mark.find("line").get("x1"))
            for mark in page.chart("Loss").findall("g")
        }
        self.assertEqual(
            marks,
            {
                ("move", "1. Rebalancing after step 25", "82.76%"),
                ("restart", "2. Restart after step 20", "65.52%"),
            },
        )
        self.assertRegex(page.words("events"), "Undone by a later restart.* Lost 7 steps")
        self.assertRegex(page.words("verdict"), "Compute limits.* after the restart")
        self.assertNotIn("Stage 1", page.words("stages"))

    def test_bf16_is_suggested_only_for_activations_that_fill_a_link_between_machines(self):
        def words(ranks, bytes_a_step=1_875_000, start=None, **changes):
            links = [link_line(1, 1, 10**9), link_line(30, 29, bytes_a_step, **changes)]
            page = self.report_on(self.steady(ranks), [start or start_line()], links)
            return page.words("verdict"), page.words("links")

        waits = ({"pipe_recv_grad": 40, "idle_grad": 69}, {"pipe_recv_input": 50, "idle_input": 59})
        verdict, links = words(waits)
        self.assertRegex(
            verdict,
            "The link from alpha to beta limits .* 1.88 MB a step at 100 Mbit/s, which takes 150 ms"
            ".*link-dtype bf16 .*headrace.link_dtype .* changes the bits",
        )
        self.assertIn("alpha → beta 75%", links)
        reductions = ({"backward_allreduce": 109},) * 2
        others = [
            ("already cross it in bf16", words(waits, start=start_line(link_dtype="bf16"))),
            ("link from alpha to beta limits", words(reductions, joins_stages=False)),
            ("delay costs more", words(waits, 1000, latency=0.02)),
            ("bubble limits", words(waits, 1000)),
            ("bubble limits", words(waits, between="ranks")),
            ("Compute limits", words(self.EVEN, 1_000_000)),
        ]
        for phrase, (verdict, _) in others:
            self.assertIn(phrase, verdict)
            self.assertNotIn("link_dtype", verdict)

    def test_hosts_and_descriptions_stay_text(self):
        waits = ({"pipe_recv_grad": 200, "cost": 9}, {"pipe_recv_input": 190})
        page = self.report_on(
            self.steady(waits, hosts=(HOSTILE, "é" * 99)),
            [start_line(), move_line(0, [5, 3], description=HOSTILE)],
            [link_line(30, 29, 2_000_000)],
        )
        for section in "verdict", "ranks", "links", "events":
            self.assertIn(HOSTILE, page.words(section))

    def test_many_ranks_and_events(self):
        ranks = [{"idle_grad": 94}] * 1000
        ranks[777] = self.SLOW[1]
        events = [start_line(step, [1] * 1000) for step in range(0, 3000, 3)]
        timers = survey(2998, 1, *ranks) + survey(3000, 2, *ranks)
        links = [link_line(3000, 2, 1000, to=machine) for machine in range(1, 200)]
        page = self.report_on(timers, events, links, last=3000)
        self.assertIn("Rank 777 is slower", page.words("verdict"))
        self.assertRegex(page.words("ranks"), "slowest 64 of 1,000.* Rank 777 stage 777, beta 50%")
        self.assertIn("The last 40 of 999", page.words("events"))
