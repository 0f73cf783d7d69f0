"""The commands of the tutorial on several machines, each of which is a network namespace here."""

import os
import subprocess
from pathlib import Path

from namespaces import Network, name_of
from ranks import RanksTest
from support import HEADRACE, ROOT, code_blocks, column, read_lines

TUTORIAL = "docs/tutorials/several-machines.md"


class SeveralMachinesTest(RanksTest):
    def setUp(self) -> None:
        super().setUp()
        self.network = Network(self, 2)
        # Both machines work at the same path, where the second has an empty folder of its own.
        self.home, self.other_home, tools = (
            self.folder / name for name in ("home", "other", "bin")
        )
        for folder in (self.home, self.other_home, tools):
            folder.mkdir()
        for name in ("docs", "samples"):
            (self.home / name).symlink_to(ROOT / name)
        self.network.hosts[1].run(f"mount --bind '{self.other_home}' '{self.home}'")

        remote_shell = self.network.write_remote_shell(self.folder / "remote-shell")
        self.ssh = tools / "ssh"
        self.ssh.write_text(f'#!/bin/sh\nexec {remote_shell} "$1" "cd {self.home}; $2"\n')
        self.ssh.chmod(0o700)
        path = f"{tools}:{Path(HEADRACE).parent}:{os.environ['PATH']}"
        # Namespaces share memory, which machines do not.
        self.variables = {"PATH": path, "HOME": self.home, "UCX_TLS": "tcp"}

    def start_block(self, block: str) -> subprocess.Popen[str]:
        """On the machine that its first line names."""
        machine = block.splitlines()[0].removeprefix("# On ")
        self.assertIn(machine, [name_of(0), name_of(1)])
        return self.start_rank(self.variables, self.ssh, machine, f"set -e\n{block}")

    def run_together(self, *blocks: str) -> list[str]:
        """Gives what each has printed."""
        shells = [self.start_block(block) for block in blocks]
        results = [self.finish(shell) for shell in shells]
        self.assertEqual({each.returncode for each in results}, {0}, [r.stderr for r in results])
        return [each.stdout for each in results]

    def test_the_tutorial(self) -> None:
        alone, share_secret, rank_0, rank_1, compare, resume = code_blocks(TUTORIAL, "sh")
        self.run_together(alone)
        self.run_together(share_secret)

        first, second = self.run_together(rank_0, rank_1)
        self.assertRegex(first, r"(?m)^speeds +2 machines")
        self.assertEqual(second, "")
        self.assertEqual(os.listdir(self.other_home), ["job.secret"])
        self.assertEqual(self.run_together(compare), code_blocks(TUTORIAL, "text"))

        self.network.cut_off(1)
        self.run_together(resume)
        out = self.home / "two"
        self.assertEqual(column(read_lines(out / "metrics.jsonl"), "step"), list(range(1, 31)))
        starts = [each for each in read_lines(out / "events.jsonl") if each["event"] == "start"]
        self.assertEqual(column(starts, "step"), [0, 20])
