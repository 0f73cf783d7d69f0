"""scripts/generate-abi describes the headers, and what it has written is up to date."""

import json
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

from project import ROOT

NO_PARSER = 77

# A line that a new function must bring into each generated file.
NEW_FUNCTION = "double headrace_batch_age(const headrace_batch* batch, const char** end);"
NEW_LINES = {
    "docs/reference.md": NEW_FUNCTION,
    "bindings/python/src/headrace/_raw.py": (
        '"batch_age": Function("headrace", False, c.c_double, [c.c_void_p, c.c_void_p]),'
    ),
    "bindings/rust/sys/src/engine.rs": (
        "pub fn headrace_batch_age(batch: *const headrace_batch, end: *mut *const c_char) -> f64;"
    ),
    "bindings/julia/src/abi/functions.jl": (
        "libheadrace headrace_batch_age(batch::Ptr{headrace_batch}, end_::Ptr{Cstring})::Float64"
    ),
}

# What cgo, and others like it, cannot use; and the words that refuse it.
AWKWARD_FORMS = {
    "typedef union u u;": "a union",
    "typedef struct { int32_t flag : 1; } s;": "a struct's members",
    "void f(const char* format, ...);": "a variadic function",
    "void f(DLTensor tensor, int32_t a);": "a struct by value",
    "headrace_batch f(void);": "a struct by value",
    "void f(int64_t shape[8]);": "a type other than",
    "void f(long count);": "the type long",
    "enum { HEADRACE_RUN_TWICE };": "not written as a number",
}


def generate_abi(checkout: Path, *arguments: str) -> subprocess.CompletedProcess[str]:
    command = [checkout / "scripts" / "generate-abi", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode == NO_PARSER:
        raise unittest.SkipTest("pycparser is not installed")
    return done


def table(checkout: Path) -> list[str]:
    return json.loads((checkout / "capi" / "abi.json").read_text("utf-8"))["table"]


class DescriptionTest(unittest.TestCase):
    def checkout_with(self, declaration: str) -> Path:
        """As much of a checkout as the generator needs, with one more declaration in batch.h."""
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        checkout = Path(folder.name)
        for name in ("include", "scripts"):
            shutil.copytree(ROOT / name, checkout / name)
        for name in ("capi/abi.json", *NEW_LINES):
            (checkout / name).parent.mkdir(parents=True)
            shutil.copy(ROOT / name, checkout / name)
        header = checkout / "include" / "headrace" / "batch.h"
        handle = "typedef struct headrace_batch headrace_batch;\n"
        text = header.read_text("utf-8").replace(handle, f"{handle}{declaration}\n")
        header.write_text(text, "utf-8")
        return checkout

    def test_no_generated_file_is_stale(self) -> None:
        done = generate_abi(ROOT, "--check")
        self.assertEqual(done.returncode, 0, done.stderr)

    def test_a_new_function_reaches_every_file_and_ends_the_table(self) -> None:
        checkout = self.checkout_with(NEW_FUNCTION)
        stale = generate_abi(checkout, "--check")
        self.assertEqual(stale.returncode, 1)
        self.assertEqual(generate_abi(checkout).returncode, 0)
        for name, line in NEW_LINES.items():
            self.assertIn(name, stale.stderr)
            self.assertIn(line, (checkout / name).read_text("utf-8"))
        self.assertEqual(table(checkout), [*table(ROOT), "batch_age"])

    def test_awkward_forms_are_refused_with_their_place(self) -> None:
        for declaration, reason in AWKWARD_FORMS.items():
            with self.subTest(declaration):
                done = generate_abi(self.checkout_with(declaration))
                self.assertEqual(done.returncode, 1)
                self.assertRegex(done.stderr, rf"batch\.h:\d+: the ABI cannot have .*{reason}")


if __name__ == "__main__":
    unittest.main()
