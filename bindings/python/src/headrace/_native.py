"""Finds the libraries, the command and UCX."""

import importlib.util
import os
from pathlib import Path

from .errors import UnavailableError

CARRIED = Path(__file__).resolve().parent / "native"


def _find(*patterns: str) -> Path | None:
    """Looks in what the wheel carries, and otherwise in the prefix or build folder named."""
    prefix = CARRIED if CARRIED.is_dir() else os.environ.get("HEADRACE_PREFIX")
    if not prefix:
        return None
    for pattern in patterns:
        for path in sorted(Path(prefix).glob(pattern)):
            return path
    raise UnavailableError(f"{prefix} has none of {', '.join(patterns)}")


def prefer_packaged_ucx() -> None:
    """Names a UCX to this process and its children, unless the user chose one.

    That of the extra `cuda` comes first, and then the one that a manylinux wheel carries.
    Loading it is left to the library, which has settings to make first, and may never need it.
    """
    folders = [CARRIED / "ucx"]
    package = importlib.util.find_spec("libucx")
    if package is not None and package.origin is not None:
        folders.insert(0, Path(package.origin).resolve().parent / "lib")
    for folder in folders:
        if (folder / "libucp.so.0").exists():
            os.environ.setdefault("HEADRACE_UCX", str(folder))
            return


def library_path(name: str) -> str:
    """A path; or a bare name, for the system's loader to look up."""
    file = f"lib{name}.so.0"
    return str(_find(f"lib*/{file}", f"lib*/*/{file}", f"capi/{file}", f"models/{file}") or file)


def command_path() -> Path:
    path = _find("bin/headrace", "cli/headrace")
    if path is None:
        raise UnavailableError("this copy of the package has no command; set HEADRACE_PREFIX")
    return path
