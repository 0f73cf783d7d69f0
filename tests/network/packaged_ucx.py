"""The CUDA-aware UCX from PyPI, which is also far newer than the system's."""

import os
import subprocess
import sys
import unittest


def find_packaged_ucx():
    python = os.environ.get("HEADRACE_TEST_PYTHON", sys.executable)
    command = [python, "-c", "import libucx; print(libucx.__path__[0] + '/lib', end='')"]
    return subprocess.run(command, capture_output=True, text=True, check=False).stdout


PACKAGED_UCX = find_packaged_ucx()
needs_packaged_ucx = unittest.skipUnless(PACKAGED_UCX, "libucx-cu13 is not installed")
