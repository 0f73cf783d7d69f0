"""Runs this folder's tests of cli/hub/records.py in a Python that has Hugging Face's packages."""

import os
import subprocess
import sys
from pathlib import Path

SKIPPED = 77
HERE = Path(__file__).resolve().parent
FIND = "import importlib.util as u; exit(not all(map(u.find_spec, ['transformers', 'pyarrow'])))"

python = os.environ.get("HEADRACE_TEST_PYTHON") or sys.executable
if subprocess.run([python, "-c", FIND], check=False).returncode:
    print(f"{python} lacks transformers or pyarrow; set HEADRACE_TEST_PYTHON")
    sys.exit(SKIPPED)
environment = {**os.environ, "PYTHONPATH": str(HERE.parents[2] / "cli" / "hub")}
command = [python, "-m", "unittest", *sys.argv[1:]]
sys.exit(subprocess.run(command, cwd=HERE, env=environment, check=False).returncode)
