"""The ways of installing that take too long for CI. scripts/check-packages runs these."""

import os
import shlex
import shutil
import unittest

from outside import ROOT, OutsideTest, code_in_guide, newest_package

# In a mount namespace, this sends every change to the system into the test's folder.
PRIVATE_SYSTEM = """
for folder in usr etc var; do
  mkdir changed-$folder work-$folder
  mount -t overlay -o lowerdir=/$folder,upperdir=changed-$folder,workdir=work-$folder none /$folder
done
"""


class PackagesTest(OutsideTest):
    def test_the_tarball(self):
        self.succeed("tar", "--extract", "--file", newest_package("*.tar.gz"))
        [prefix] = self.folder.glob("headrace-*")
        self.assert_trains_by_pkg_config(prefix)

    @unittest.skipUnless(shutil.which("apt-get") and os.geteuid() == 0, "it takes apt, and root")
    def test_the_debian_package(self):
        steps = [
            PRIVATE_SYSTEM,
            shlex.join(["apt-get", "install", "--yes", str(newest_package("*.deb"))]),
            code_in_guide("sh", "--libs"),
            shlex.join(map(str, self.gpt2_job("/usr/bin/headrace", "./train-gpt2"))),
            "apt-get purge --yes headrace",
            "test ! -e /usr/bin/headrace",
        ]
        output = self.succeed("unshare", "--mount", "sh", "-ec", "\n".join(steps))
        self.assert_reference_losses(output)

    def test_a_meson_subproject(self):
        (self.folder / "meson.build").write_text(code_in_guide("meson"))
        (self.folder / "subprojects").mkdir()
        self.succeed("git", "clone", f"file://{ROOT}", "subprojects/headrace")
        # These options only save time.
        quick = ["-Dunity=on", "-Dunity_size=1000", "-Ddebug=false", "-Dheadrace:cuda=disabled"]
        self.succeed("meson", "setup", "build", "--force-fallback-for=headrace", *quick)
        self.succeed("meson", "compile", "-C", "build")
        self.assertIn("subprojects/headrace", self.succeed("ldd", "build/train-gpt2"))
        self.assert_trains("build/subprojects/headrace/cli/headrace", "build/train-gpt2")
