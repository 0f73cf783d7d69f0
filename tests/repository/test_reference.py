"""docs/reference.md says what the headers say."""

import re
import unittest

from project import ROOT

PAGE = (ROOT / "docs" / "reference.md").read_text("utf-8")


class ReferenceTest(unittest.TestCase):
    def test_it_has_every_word_of_the_headers(self) -> None:
        headers = "".join(path.read_text("utf-8") for path in (ROOT / "include").rglob("*.h"))
        words = set(re.findall(r"\w+", re.sub(r'(?m)^(#|extern "C").*', "", headers)))
        self.assertIn("headrace_model_compute", words)
        # A page's path becomes a link.
        self.assertEqual(words - set(re.findall(r"\w+", PAGE)), {"docs"})


if __name__ == "__main__":
    unittest.main()
