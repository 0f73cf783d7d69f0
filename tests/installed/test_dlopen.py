"""Hosts that link nothing of Headrace."""

import re

from outside import BUILD, OutsideTest

SAMPLE = BUILD / "samples" / "fit-line"
RELOADING_HOST = BUILD / "tests" / "installed" / "reloading-host"


def line_losses(slope, intercept, steps):
    """What samples/dlopen/line.c should report, by plain gradient descent."""
    points = (-1, 0, 1, 2)
    slope_miss, intercept_miss = 0.5 - slope, 0.5 - intercept
    for _ in range(steps):
        misses = [slope_miss * x + intercept_miss for x in points]
        yield sum(miss * miss for miss in misses) / 4
        slope_miss -= 0.25 * sum(2 * miss * x for miss, x in zip(misses, points, strict=True)) / 4
        intercept_miss -= 0.25 * sum(2 * miss for miss in misses) / 4


class DlopenTest(OutsideTest):
    def setUp(self):
        super().setUp()
        prefix = self.install()
        [self.library] = prefix.rglob("libheadrace.so.0")
        self.on_two_ranks = [prefix / "bin" / "headrace", "launch", "-n", 2, "--"]

    def assert_close(self, printed, expected):
        for text, value in zip(printed, expected, strict=True):
            self.assertAlmostEqual(float(text), value, delta=1e-5)

    def assert_reloads(self, *launcher):
        lines = self.succeed(*launcher, RELOADING_HOST, self.library).splitlines()
        shared, own = zip(*map(str.split, lines), strict=True)
        self.assert_close(shared, [loss for n in (1, 2, 3) for loss in line_losses(n, -2, 4)])
        self.assert_close(own, [loss for n in (1, 2, 3) for loss in line_losses(-1, n, 4)])

    def test_the_sample_links_nothing_of_ours_and_trains(self):
        self.assertNotRegex(self.succeed("ldd", SAMPLE), r"libheadrace|libstdc\+\+")
        alone = self.succeed(SAMPLE, self.library)
        self.assert_close(re.findall(r"loss (\S+)", alone), line_losses(3, -2, 20))
        self.assertEqual(self.succeed(*self.on_two_ranks, SAMPLE, self.library), alone)

    def test_the_sample_says_why_it_cannot_load(self):
        self.assertIn("absent.so: cannot open", self.attempt(SAMPLE, "./absent.so").stderr)
        self.assertIn("headrace_get_api", self.attempt(SAMPLE, "libm.so.6").stderr)

    def test_two_engines_train_between_loading_and_unloading(self):
        self.assert_reloads()

    def test_reloading_with_ucx(self):
        self.assert_reloads(*self.on_two_ranks)
