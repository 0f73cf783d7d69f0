"""Compares two sets of public headers with abidiff.

The libraries have no debug information, and their insides are no part of the ABI. So each set is
made into a probe: a tiny library with a variable for every function, constant and member of the
table, whose type says all that a program can depend on. That the real libraries export what the
headers declare is tested in tests/repository.
"""

import re
import subprocess
from pathlib import Path

# The table grows, and this with it.
TABLE_VERSION = "HEADRACE_API_VERSION"


def preprocess(source: str, include: Path) -> str:
    command = ["cc", f"-I{include}", "-E", "-P", "-xc", "-"]
    return subprocess.check_output(command, input=source, text=True)


def number_probe(name: str, expression: str) -> str:
    return f"enum {name} {{ {name}_is = {expression} }} {name};\n"


def declarations_probe(include: Path) -> str:
    # The table stays opaque here, or a new member would change the type of headrace_get_api.
    headers = sorted(path.name for path in include.glob("headrace/*.h"))
    source = "".join(f"#include <headrace/{name}>\n" for name in headers if name != "api_table.h")
    text = preprocess(source, include)
    for function in sorted(set(re.findall(r"\b(headrace_\w+)\s*\((?!\*)", text))):
        source += f"__typeof__({function})* function_{function};\n"
    for constant in sorted(set(re.findall(r"\bHEADRACE_\w+", text)) - {TABLE_VERSION}):
        source += number_probe(f"constant_{constant}", constant)
    return source


def table_probe(include: Path) -> str:
    source = "#include <headrace/api_table.h>\n#include <stddef.h>\n"
    members = preprocess(source, include).partition("struct headrace_api {")[2].partition("};")[0]
    for member in re.findall(r"\(\*(\w+)\)", members):
        source += f"__typeof__(((headrace_api*)0)->{member}) member_{member};\n"
        source += number_probe(f"offset_of_{member}", f"offsetof(headrace_api, {member})")
    return source


def build_probe(release: Path, folder: Path) -> Path:
    """Makes the probe of the headers in release/include, in a new folder."""
    include = release.resolve() / "include"
    folder.mkdir()
    (folder / "declarations.c").write_text(declarations_probe(include), "utf-8")
    (folder / "table.c").write_text(table_probe(include), "utf-8")
    flags = ["-g", "-shared", "-fPIC", "-nostdlib", f"-I{include}", "-o", "probe.so"]
    subprocess.run(["cc", *flags, "declarations.c", "table.c"], cwd=folder, check=True)
    return folder / "probe.so"


def breaks(old_probe: Path, new_probe: Path) -> str:
    """abidiff's report of what was removed or changed; empty if there are only additions."""
    # What abidiff calls harmless, such as a lost const, can stop an old program from compiling.
    flags = ["--no-added-syms", "--harmless", "--no-default-suppression", "--fail-no-debug-info"]
    command = ["abidiff", *flags, str(old_probe), str(new_probe)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode == 0:
        return ""
    return f"abidiff gave {done.returncode}:\n{done.stdout}{done.stderr}"
