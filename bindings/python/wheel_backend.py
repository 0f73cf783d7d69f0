"""Builds the wheel for pip: the package, with Headrace's libraries, modules and command in it.

Its settings are given as in `pip wheel -C NAME=VALUE`:

    prefix       an installed Headrace, to take them from instead of compiling
    build-dir    the meson build folder; by default build-wheel in the repository
    setup-args   options for `meson setup`, if that folder is new
"""

import base64
import hashlib
import os
import shlex
import shutil
import stat
import subprocess
import sys
import sysconfig
import tempfile
import zipfile
from pathlib import Path
from typing import Any

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib  # type: ignore[import-not-found, unused-ignore]

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent
FOLDER_SETTINGS = ("prefix", "build-dir")


class UnsupportedOperation(Exception):
    """The name by which pip and build know that there is no source distribution."""


def build_sdist(sdist_directory: str, config_settings: dict[str, str] | None = None) -> str:
    raise UnsupportedOperation("the wheel is built from the whole repository: ask for a wheel")


def _compile(build: Path, options: list[str], destination: Path) -> Path:
    """Gives the prefix that it has installed to."""
    if not (ROOT / "meson.build").exists():
        raise SystemExit(f"{HERE} is not in Headrace's repository; pass -C prefix=FOLDER")
    if not shutil.which("meson"):
        raise SystemExit(
            "meson is missing. Headrace's scripts/install-packages installs all it needs"
        )
    # pip's isolation would hide meson's own modules from it.
    hidden = ("PYTHONPATH", "PYTHONNOUSERSITE")
    environment = {name: value for name, value in os.environ.items() if name not in hidden}

    def meson(*arguments: str | Path) -> None:
        if subprocess.run(["meson", *arguments], env=environment, check=False).returncode != 0:
            raise SystemExit(f"meson {arguments[0]} failed. See scripts/install-packages")

    if not (build / "build.ninja").exists():
        meson("setup", build, ROOT, "-Dtests=false", *options)
    meson("install", "-C", build, "--destdir", destination, "--quiet")
    [command] = destination.glob("**/bin/headrace")
    return command.parent.parent


def _native_files(prefix: Path) -> list[Path]:
    """They keep their places, by which they find each other. A wheel cannot hold links."""
    found = [*prefix.glob("lib*/libheadrace.so.0"), *prefix.glob("lib*/*/libheadrace.so.0")]
    if not found or not (prefix / "bin" / "headrace").exists():
        raise SystemExit(f"{prefix} is no installed Headrace: it lacks the library or the command")
    folder = found[0].parent
    modules = [path for path in folder.glob("libheadrace*.so") if not path.is_symlink()]
    return [prefix / "bin" / "headrace", *sorted([*folder.glob("libheadrace*.so.0"), *modules])]


def _metadata(project: dict[str, Any], tag: str) -> dict[str, str]:
    fields = [
        "Metadata-Version: 2.1",
        f"Name: {project['name']}",
        f"Version: {project['version']}",
        f"Summary: {project['description']}",
        f"Requires-Python: {project['requires-python']}",
    ]
    for extra, requirements in project["optional-dependencies"].items():
        fields.append(f"Provides-Extra: {extra}")
        fields += [f'Requires-Dist: {name}; extra == "{extra}"' for name in requirements]
    scripts = "".join(f"{name} = {entry}\n" for name, entry in project["scripts"].items())
    return {
        "METADATA": "\n".join(fields) + "\n",
        "WHEEL": f"Wheel-Version: 1.0\nGenerator: headrace\nRoot-Is-Purelib: false\nTag: {tag}\n",
        "entry_points.txt": f"[console_scripts]\n{scripts}",
    }


def _write(wheel: Path, files: dict[str, bytes], record_name: str) -> None:
    record = ""
    for name, data in files.items():
        digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
        record += f"{name},sha256={digest},{len(data)}\n"
    record += f"{record_name},,\n"
    with zipfile.ZipFile(wheel, "w") as archive:
        for name, data in {**files, record_name: record.encode()}.items():
            entry = zipfile.ZipInfo(name)
            mode = 0o755 if data.startswith(b"\x7fELF") else 0o644
            entry.external_attr = (stat.S_IFREG | mode) << 16
            archive.writestr(entry, data, zipfile.ZIP_DEFLATED)


def build_wheel(
    wheel_directory: str,
    config_settings: dict[str, str] | None = None,
    metadata_directory: str | None = None,
) -> str:
    settings = config_settings or {}
    if unknown := settings.keys() - {*FOLDER_SETTINGS, "setup-args"}:
        raise SystemExit(f"the settings are prefix, build-dir and setup-args, not {min(unknown)}")
    for name in FOLDER_SETTINGS:
        if name in settings and not Path(settings[name]).is_absolute():
            raise SystemExit(f"{name} must be an absolute path, since pip builds somewhere else")
    project = tomllib.loads((HERE / "pyproject.toml").read_text())["project"]
    # It calls the libraries through ctypes, so it is tied to no version of Python.
    tag = "py3-none-" + sysconfig.get_platform().replace("-", "_").replace(".", "_")
    stem = f"{project['name']}-{project['version']}"

    source = HERE / "src"
    files = {
        str(path.relative_to(source)): path.read_bytes()
        for path in sorted(source.rglob("*"))
        if path.suffix in (".py", ".typed")
    }
    with tempfile.TemporaryDirectory() as scratch:
        if "prefix" in settings:
            prefix = Path(settings["prefix"])
        else:
            build = Path(settings.get("build-dir", ROOT / "build-wheel"))
            prefix = _compile(build, shlex.split(settings.get("setup-args", "")), Path(scratch))
        for path in _native_files(prefix):
            files[f"headrace/native/{path.relative_to(prefix)}"] = path.read_bytes()
    for name, text in _metadata(project, tag).items():
        files[f"{stem}.dist-info/{name}"] = text.encode()

    wheel = Path(wheel_directory) / f"{stem}-{tag}.whl"
    _write(wheel, files, f"{stem}.dist-info/RECORD")
    return wheel.name
