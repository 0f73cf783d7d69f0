"""What the shared objects export, and what they need in order to load."""

import json
import unittest
from pathlib import Path

from project import BUILD, ROOT, run


def installed(kind):
    targets = json.loads((BUILD / "meson-info" / "intro-targets.json").read_text("utf-8"))
    shipped = [t for t in targets if t["type"].startswith(kind) and t["installed"]]
    return {target["name"]: Path(target["filename"][0]) for target in shipped}


def shared_objects():
    return installed("shared")


def exports(library):
    lines = run("nm", "--dynamic", "--defined-only", library).splitlines()
    return {line.split()[-1] for line in lines}


class LibrariesTest(unittest.TestCase):
    def test_only_headrace_symbols_are_exported(self):
        self.assertIn("headrace", shared_objects())
        for library in shared_objects().values():
            strays = {name for name in exports(library) if not name.startswith("headrace_")}
            self.assertEqual(strays, set(), library)

    def test_every_declared_function_is_exported_by_its_library(self):
        declarations = json.loads((ROOT / "capi" / "abi.json").read_text("utf-8"))["declarations"]
        functions = [each for each in declarations if each["kind"] == "function"]
        exported = {name: exports(library) for name, library in shared_objects().items()}
        self.assertIn("headrace_error_free", [each["name"] for each in functions])
        absent = [
            each["name"] for each in functions if each["name"] not in exported[each["library"]]
        ]
        self.assertEqual(absent, [])

    def test_the_engine_loads_without_blas_ucx_or_cuda(self):
        needed = run("ldd", shared_objects()["headrace"])
        self.assertIn("libc.so", needed)
        self.assertNotRegex(needed, r"\blib(\w*blas|dnnl|mkl|uc[mpst]\b|cuda|nccl)")

    def test_fmt_is_private(self):
        for binary in [installed("executable")["headrace"], *shared_objects().values()]:
            with self.subTest(binary.name):
                self.assertNotIn("libfmt", run("readelf", "--dynamic", binary))
                # A module may leave symbols undefined, so this looks at those too.
                self.assertNotIn("fmt::", run("nm", "--dynamic", "--demangle", binary))


if __name__ == "__main__":
    unittest.main()
