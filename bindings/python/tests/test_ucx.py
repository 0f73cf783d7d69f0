"""The package prefers the UCX of its extra `cuda`."""

import importlib.metadata
import os
import sys

from support import Test, launch, needs, run

# Joins a world if it was launched into one, and prints where its UCX came from.
SCRIPT = """
import headrace
with headrace.World.join():
    headrace.describe_backend("ucx")
    files = {word for word in open("/proc/self/maps").read().split() if "/libuc" in word}
    print(sorted({"/libucx/lib/" in file for file in files}), flush=True)
"""


@needs("libucx")
class UcxTest(Test):
    def setUp(self):
        super().setUp()
        self.unchosen = {name: os.environ[name] for name in os.environ if name != "HEADRACE_UCX"}

    def test_a_script_and_launched_ranks_load_it(self):
        self.assertEqual(run(sys.executable, "-c", SCRIPT, env=self.unchosen), "[True]\n")
        self.assertEqual(launch(2, "-c", SCRIPT, env=self.unchosen).count("[True]"), 2)

    def test_the_command_loads_it(self):
        shown = run(sys.executable, "-m", "headrace", "info", env=self.unchosen)
        facts = dict(line.split(maxsplit=1) for line in shown.splitlines())
        self.assertEqual(facts["ucx"].split()[0], importlib.metadata.version("libucx-cu13"))

    def test_a_user_can_keep_the_systems(self):
        environment = self.unchosen | {"HEADRACE_UCX": "system"}
        self.assertEqual(run(sys.executable, "-c", SCRIPT, env=environment), "[False]\n")
