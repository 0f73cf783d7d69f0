"""The `headrace` command."""

import os
import signal
import sys

from ._native import command_path, prefer_packaged_ucx
from .errors import Error


def main() -> None:
    try:
        command = command_path()
    except Error as error:
        sys.exit(f"headrace: {error}")
    prefer_packaged_ucx()
    # It downloads and tokenizes with the packages that were installed beside it.
    os.environ["HEADRACE_PYTHON"] = os.environ.get("HEADRACE_PYTHON") or sys.executable
    # Python ignores these, and the command would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(command, [str(command), *sys.argv[1:]])


if __name__ == "__main__":
    main()
