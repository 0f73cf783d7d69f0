"""The Go binding's module path is go.mod's alone, and scripts/set-go-module changes it whole."""

import re
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

from project import ROOT, run

NEW = "example.com/pipelines/headrace.git/bindings/go"


def texts(root):
    files = [path for path in root.rglob("*") if path.is_file() and ".git" not in path.parts]
    return {path.relative_to(root): path.read_text("utf-8", "replace") for path in files}


class GoModuleTest(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.copy = Path(folder.name)
        for part in ("bindings/go", "bindings/together", "docs", "samples", "scripts"):
            shutil.copytree(ROOT / part, self.copy / part)
        run("git", "init", "--quiet", self.copy)
        self.script = self.copy / "scripts" / "set-go-module"
        self.before = texts(self.copy)

    def test_the_path_changes_everywhere_and_nothing_else_does(self):
        old = re.match(r"module (\S+)", self.before[Path("bindings/go/go.mod")])[1]
        run(self.script, NEW)
        after = texts(self.copy)
        self.assertIn(f'"{NEW}/headrace"', after[Path("docs/bindings/go.md")])
        for path, text in after.items():
            self.assertEqual(text, self.before[path].replace(old, NEW), path)
            self.assertNotIn(old.removesuffix(".git/bindings/go"), text, path)

    def test_what_is_no_module_path_changes_nothing(self):
        for path in ("https://example.com/headrace", "example.com/a,b", "example.com/go/", ""):
            done = subprocess.run([self.script, path], capture_output=True, text=True, check=False)
            self.assertIn("Usage", done.stderr)
        self.assertEqual(texts(self.copy), self.before)


if __name__ == "__main__":
    unittest.main()
