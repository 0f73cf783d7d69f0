"""The filters of scripts/gpu-check's bundle select what they are meant to. Meson names the programs."""

import os
import unittest
from pathlib import Path

import selections

ROOT = Path(__file__).resolve().parents[3]
PROGRAMS = {
    selections.ENGINE: Path(os.environ["CUDA_ENGINE_TEST"]),
    selections.LAYERS: Path(os.environ["CUDA_LAYERS_TEST"]),
}


def cases_of(program, test_filter):
    return selections.each_case(PROGRAMS[program], test_filter, os.environ)


class FiltersTest(unittest.TestCase):
    def test_every_term_of_every_filter_matches_a_case(self):
        groups = selections.SUITES, selections.ALONE, selections.SANITIZED
        for program, test_filter in (one for group in groups for one in group.values()):
            for term in test_filter.split(","):
                with self.subTest(term):
                    self.assertNotEqual(cases_of(program, term), [])

    def test_a_filter_that_matches_nothing_lists_nothing(self):
        self.assertEqual(cases_of(selections.ENGINE, "[no-such-tag]"), [])

    def test_every_case_runs_and_those_that_may_fill_the_gpu_only_alone(self):
        for program in PROGRAMS:
            suites, sanitized, alone = (
                {case for one in group.values() if one[0] == program for case in cases_of(*one)}
                for group in (selections.SUITES, selections.SANITIZED, selections.ALONE)
            )
            self.assertEqual(set(cases_of(program, "~[cpu]")) - suites - alone, set())
            self.assertEqual([c for c in suites | sanitized if selections.FILLS_GPU in c], [])

    def test_the_filter_of_one_case_matches_that_case_alone(self):
        for program, test_filter in selections.ALONE.values():
            for case in cases_of(program, test_filter):
                self.assertEqual(cases_of(program, case), [case])

    def test_every_kernel_is_in_the_namespace_that_the_sanitizer_watches(self):
        paths = [*(ROOT / "lib").rglob("*.cu*"), *(ROOT / "models").rglob("*.cu*")]
        sources = {path: path.read_text() for path in paths}
        with_kernels = {path: text for path, text in sources.items() if "__global__" in text}
        self.assertGreater(len(with_kernels), 1)
        for path, text in with_kernels.items():
            before_kernels = text.partition("__global__")[0]
            self.assertIn(f"\nnamespace {selections.KERNEL_NAMESPACE}", before_kernels, path)
