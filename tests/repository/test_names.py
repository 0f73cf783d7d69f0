"""Two types of one name in one namespace would link without a word, and share their functions."""

import re
import unittest
from collections import defaultdict

from project import ROOT

DEFINITION = r"^(?:class|struct|enum class) (?:\[\[nodiscard\]\] )?(\w+)(?: [^;]*)? \{"


def types_in(header):
    namespaces = []
    for line in header.read_text("utf-8").splitlines():
        if opened := re.match(r"namespace ([\w:]+) \{", line):
            namespaces.append(opened[1])
        elif line.startswith("}  // namespace"):
            namespaces = namespaces[:-1]
        elif defined := re.match(DEFINITION, line):
            yield "::".join([*namespaces, defined[1]])


class NamesTest(unittest.TestCase):
    def test_no_type_is_defined_in_two_headers(self):
        homes = defaultdict(set)
        for folder in ("lib", "capi", "models", "cli"):
            for header in (ROOT / folder).rglob("*.hpp"):
                for name in types_in(header):
                    homes[name].add(header.name)
        self.assertEqual(homes["headrace::Engine"], {"engine.hpp"})
        self.assertEqual({name: files for name, files in homes.items() if len(files) > 1}, {})


if __name__ == "__main__":
    unittest.main()
