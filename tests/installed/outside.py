"""What the tests of an installed Headrace share. Each works in a new folder outside the checkout."""

import json
import os
import re
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("HEADRACE_BUILD", ROOT / "build"))
REFERENCE = ROOT / "tests" / "reference"

# Meson's tests are told where the build's libraries are, which a user's programs are not.
USERS_ENVIRONMENT = {
    name: value
    for name, value in os.environ.items()
    if name not in ("LD_LIBRARY_PATH", "PKG_CONFIG_PATH", "HEADRACE_UCX")
}


def newest_package(pattern):
    return max((BUILD / "packages").glob(pattern), key=os.path.getmtime)


def code_blocks(page: str, language: str) -> list[str]:
    text = (ROOT / page).read_text("utf-8")
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


def code_in_guide(language, holding=""):
    """The one block of docs/installing.md in that language that holds the text."""
    [block] = [block for block in code_blocks("docs/installing.md", language) if holding in block]
    return block


class OutsideTest(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name).resolve()
        shutil.copy(ROOT / "samples" / "train_gpt2.c", self.folder)

    def attempt(self, *command, **variables):
        return subprocess.run(
            list(map(str, command)),
            cwd=self.folder,
            env=USERS_ENVIRONMENT | {name: str(value) for name, value in variables.items()},
            capture_output=True,
            text=True,
            check=False,
        )

    def succeed(self, *command, **variables):
        done = self.attempt(*command, **variables)
        self.assertEqual(done.returncode, 0, f"{command}\n{done.stdout}{done.stderr}")
        return done.stdout

    def install(self):
        """Into another prefix than the configured one."""
        prefix = self.folder / "prefix"
        self.succeed(ROOT / "scripts" / "install-into", prefix)
        return prefix

    def gpt2_job(self, command, program):
        """Runs a build of samples/train_gpt2.c on two processes."""
        inputs = ["model", "data.safetensors", "adamw/ds_config.json"]
        return [
            command,
            "launch",
            "-n",
            2,
            "--",
            program,
            *(REFERENCE / i for i in inputs),
            "saved",
        ]

    def assert_reference_losses(self, output):
        losses = [
            float(loss) for loss in re.findall(r"^step \d+ loss (\S+)$", output, re.MULTILINE)
        ]
        lines = (REFERENCE / "adamw" / "metrics.jsonl").read_text("utf-8").splitlines()
        for loss, line in zip(losses, lines, strict=True):
            self.assertAlmostEqual(loss, json.loads(line)["loss"], delta=1e-5)

    def assert_trains(self, command, program):
        self.assert_reference_losses(self.succeed(*self.gpt2_job(command, program)))

    def assert_trains_by_pkg_config(self, prefix):
        [folder] = prefix.rglob("pkgconfig")
        self.succeed("sh", "-ec", code_in_guide("sh", "--libs"), PKG_CONFIG_PATH=folder)
        self.assertIn(str(prefix), self.succeed("ldd", "train-gpt2"))
        self.assert_trains(prefix / "bin" / "headrace", "./train-gpt2")
