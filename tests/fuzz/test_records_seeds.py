"""Runs the seeds of the target `records`, as replay_test.cpp does those of the others."""

import tempfile
import unittest
from pathlib import Path

from records_target import read_records


class SeedsTest(unittest.TestCase):
    def test_each_is_accepted_unless_its_name_says_otherwise(self) -> None:
        seeds = list((Path(__file__).parent / "seeds" / "records").iterdir())
        self.assertTrue(seeds)
        for seed in seeds:
            with self.subTest(seed.name), tempfile.TemporaryDirectory() as folder:
                is_accepted = read_records(seed.read_bytes(), Path(folder))
                self.assertEqual(is_accepted, not seed.name.startswith("refused-"))
