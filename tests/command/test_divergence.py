"""A job that goes astray loses none of the good work before."""

import os
import signal

from resumable import ResumableTest, checkpoints_in, ranks_of, settings, step_of
from support import DATA, PATIENCE, column, read_lines


def rate(value):
    return settings("scheduler=null", f"optimizer.params.lr={value}")


class DivergenceTest(ResumableTest):
    def setUp(self):
        super().setUp()
        self.good = self.run_job("--steps", 2, "--save-every", 2, *rate(0.001))
        self.weights = self.good.weights.read_bytes()

    def assert_nothing_was_saved(self):
        self.assertEqual([step_of(path) for path in checkpoints_in(self.out)], [2])
        self.assertTrue(self.good.weights.read_bytes() == self.weights)
        self.assertFalse((self.out / "superseded" / "model").exists())

    def diverge(self, flags, *phrases):
        with self.subTest(flags=flags):
            attempt = self.finish(self.start(*self.command("--resume", *rate(1e38), *flags)))
            self.assert_failed(attempt, "diverged", "--resume", *phrases)
            self.assert_nothing_was_saved()

    def test_the_last_update_is_tried_before_it_is_saved(self):
        self.diverge(["--steps", 3], "the weights after step 3")
        self.diverge(["--steps", 9, "--save-every", 1, "--stages", 2], "the weights after step 3")
        self.assertEqual(column(read_lines(self.out / "metrics.jsonl"), "skipped"), [False] * 3)

    def test_a_job_whose_last_steps_are_not_finite_fails(self):
        self.diverge(["--steps", 6, "--stages", 2], "since step 4")
        self.assertEqual(self.logged_steps(), 6)
        self.diverge(["--steps", 200], "100 steps in a row")
        self.assertEqual(self.logged_steps(), 102)
        job = self.run_job("--steps", 4, "--resume", *rate(0.001))
        self.assert_same_bits(job, self.undisturbed("--steps", 4, *rate(0.001)))

    def test_a_signal_saves_no_ruined_weights(self):
        # Its output is not read, so the job stalls long before the engine would end it.
        launcher, shown = self.begin_unread("--resume", "--stages", 2, *rate(1e38))
        self.wait_for(launcher, lambda: self.logged_steps() >= 4)
        os.kill(ranks_of(launcher)[1], signal.SIGTERM)
        shown.read()
        self.assertEqual(launcher.wait(PATIENCE), 1)
        self.assertRegex(self.errors.read_text(), "signal 15 .* not saved, since .* diverged")
        self.assert_nothing_was_saved()

    def test_weights_that_no_loss_depends_on_must_be_finite_too(self):
        # Adam divides 0 by 0 for the positions that the short rows never reach.
        (self.folder / "a.txt").write_text("some words " * 20)
        flags = ["--data", "a.txt", "--seq-len", 8, *settings("optimizer.params.eps=0")]
        flags += settings("headrace.parameter_groups.rest.match=[*h.*, *wte*, *ln_f*]")
        flags += settings("headrace.parameter_groups.rest.frozen=true")
        attempt = self.finish(self.start("train", "--model", self.model, *flags, "--out", "new"))
        self.assert_failed(attempt, "`transformer.wpe.weight`", "not finite")
        self.assertFalse((self.folder / "new" / "model").exists())

    def test_going_back_to_the_best_checkpoint(self):
        self.run_job("--steps", 4, "--save-every", 2, "--resume", *rate(0.001))
        ruined = self.run_job("--steps", 14, "--resume", *rate(3))
        self.assertGreater(ruined.metrics[-1]["loss"], 3 * ruined.metrics[0]["loss"])
        best, *last = checkpoints_in(self.out)
        self.assertEqual([step_of(path) for path in (best, *last)], [4, 10, 12, 14])
        elsewhere = self.finish(self.start(*self.command("--resume-from", DATA.parent)))
        self.assert_failed(elsewhere, self.out / "checkpoints")

        # The restart finds the later steps, and not the place that the launch went back to.
        launcher = self.begin("--resume-from", best, "--max-restarts", 1, *rate(0.001))
        self.wait_for(launcher, lambda: self.logged_steps() > 20)
        os.kill(ranks_of(launcher)[0], signal.SIGKILL)
        shown = self.folder / "shown.txt"
        self.wait_for(launcher, lambda: shown.read_text().count("resume  after") == 2)
        launcher.terminate()
        launcher.wait(PATIENCE)
        self.assertEqual(shown.read_text().count("resume  after step 4,"), 1)
        steps = ["--steps", self.logged_steps() + 1, *rate(0.001)]
        self.assert_same_job(self.run_job(*steps, "--resume"), self.undisturbed(*steps))

    def test_a_repeated_command_goes_back_only_once(self):
        self.run_job("--steps", 4, "--resume", *rate(3))
        back = ["--steps", 3, "--resume-from", checkpoints_in(self.out)[0]]
        back += settings("headrace.checkpoints_kept=9")
        self.assertIn("resume  after step 2,", self.run_job(*back, *rate(0.01)).stdout)
        self.assertIn("resume  after step 3,", self.run_job(*back, *rate(0.01)).stdout)
        job = self.run_job(*back, *rate(0.001))
        self.assert_same_job(job, self.undisturbed("--steps", 3, *rate(0.001)))

    def test_going_back_lasts_even_if_no_step_follows(self):
        self.run_job("--steps", 4, "--resume", *rate(3))
        self.run_job("--steps", 2, "--resume-from", checkpoints_in(self.out)[0], *rate(0.001))
        self.assertTrue(self.good.weights.read_bytes() == self.weights)
        job = self.run_job("--steps", 3, "--resume", *rate(0.001))
        self.assert_same_job(job, self.undisturbed("--steps", 3, *rate(0.001)))
