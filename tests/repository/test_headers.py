"""The public headers are C99."""

import unittest

from project import ROOT, run

HEADERS = sorted((ROOT / "include" / "headrace").glob("*.h"))


class HeadersTest(unittest.TestCase):
    def test_each_compiles_alone_as_c99(self):
        self.assertTrue(HEADERS)
        flags = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Wstrict-prototypes", "-Werror"]
        for header in HEADERS:
            # Twice, for the include guard.
            source = f"#include <headrace/{header.name}>\n" * 2
            run("cc", *flags, f"-I{ROOT}/include", "-fsyntax-only", "-xc", "-", input=source)


if __name__ == "__main__":
    unittest.main()
