"""A C program finds an installed Headrace, by the code in docs/installing.md."""

import re
import shutil
import unittest

from outside import OutsideTest, code_in_guide


class PkgConfigTest(OutsideTest):
    def test_from_any_prefix(self):
        self.assert_trains_by_pkg_config(self.install())


@unittest.skipUnless(shutil.which("cmake"), "CMake is not installed")
class CMakeTest(OutsideTest):
    def configure(self, project, prefix):
        (self.folder / "CMakeLists.txt").write_text(project)
        return self.attempt("cmake", "-G", "Ninja", "-B", "build", f"-DCMAKE_PREFIX_PATH={prefix}")

    def test_from_any_prefix(self):
        prefix = self.install()
        configured = self.configure(code_in_guide("cmake"), prefix)
        self.assertEqual(configured.returncode, 0, configured.stderr)
        self.succeed("cmake", "--build", "build")
        self.assertIn(str(prefix), self.succeed("ldd", "build/train-gpt2"))
        self.assert_trains(prefix / "bin" / "headrace", "build/train-gpt2")

    def test_an_earlier_release_is_served_and_a_later_one_refused(self):
        prefix = self.install()
        version = self.succeed(prefix / "bin" / "headrace", "--version").split()[-1]

        def ask_for(wanted):
            project = re.sub(r"(?<=\(Headrace )\S+", wanted, code_in_guide("cmake"))
            return self.configure(project, prefix)

        self.assertIn(f"version: {version}", ask_for(f"{version}.1").stderr)
        self.assertEqual(ask_for("0.0").returncode, 0)
