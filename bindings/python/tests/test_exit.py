"""A process that saves and ends at once leaves a whole checkpoint."""

import subprocess
import sys

import headrace
from exiting import BLOB, make_engine
from support import DEADLINE, TESTS, Test, launch

STATUSES = {"return": 0, "exit": 3, "raise": 1, "thread": 0}


class ExitTest(Test):
    def check_checkpoint(self, folder):
        engine = make_engine(headrace.World.join(), [0, 0])
        self.assertEqual(len(engine.load(folder).blob), len(BLOB))
        self.assertEqual([engine.parameter(name).memory()[0] for name in ("w0", "w1")], [2, 3])

    def check_endings(self, *start_method):
        for ending, status in STATUSES.items():
            with self.subTest(ending):
                folder = self.folder / ending
                command = [sys.executable, TESTS / "exiting.py", folder, ending, *start_method]
                done = subprocess.run(command, capture_output=True, timeout=DEADLINE, check=False)
                self.assertEqual(done.returncode, status, done.stderr)
                self.check_checkpoint(folder)

    def test_a_program(self):
        self.check_endings()

    def test_a_forked_child(self):
        self.check_endings("fork")

    def test_a_fork_servers_child(self):
        self.check_endings("forkserver")

    def test_a_spawned_child(self):
        self.check_endings("spawn")

    def test_two_ranks_in_forked_children(self):
        launch(2, TESTS / "exiting.py", self.folder, "return", "fork")
        self.check_checkpoint(self.folder)
