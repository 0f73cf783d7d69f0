"""How long the planner takes."""

import subprocess

from sides import Bench


def study(bench: Bench) -> None:
    subprocess.run([bench.headrace.build / "bench" / "planning"], check=True)
