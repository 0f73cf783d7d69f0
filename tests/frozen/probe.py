"""Compares two sets of public headers with abidiff.

The libraries have no debug information, and their insides are no part of the ABI. So each set is
made into a probe: a tiny library with a variable for every function, constant and member of the
table, whose type says all that a program can depend on. That the real libraries export what the
headers declare is tested in tests/repository.
"""

import json
import subprocess
import unittest
from pathlib import Path

GENERATE_ABI = Path(__file__).resolve().parents[2] / "scripts" / "generate-abi"
NO_PARSER = 77

# The table grows, and this with it.
TABLE_VERSION = "HEADRACE_API_VERSION"


def generate_abi(*arguments: str | Path) -> str:
    done = subprocess.run(
        [GENERATE_ABI, *arguments], stdout=subprocess.PIPE, text=True, check=False
    )
    if done.returncode == NO_PARSER:
        raise unittest.SkipTest("pycparser is not installed")
    done.check_returncode()
    return done.stdout


def describe(release: Path) -> dict:
    """The headers in release/include, in the form of capi/abi.json."""
    return json.loads(generate_abi("--describe", release / "include"))


def number_probe(name: str, expression: str) -> str:
    return f"enum {name} {{ {name}_is = {expression} }} {name};\n"


def declarations_probe(declarations: list[dict]) -> str:
    # The table stays opaque here, or a new member would change the type of headrace_get_api.
    headers = sorted({declaration["header"] for declaration in declarations})
    source = "".join(f"#include <headrace/{header}>\n" for header in headers)
    for declaration in declarations:
        kind, name = declaration["kind"], declaration["name"]
        if kind == "function":
            source += f"__typeof__({name})* function_{name};\n"
        elif kind == "constant" and name != TABLE_VERSION:
            source += number_probe(f"constant_{name}", name)
    return source


def table_probe(members: list[str]) -> str:
    source = "#include <headrace/api_table.h>\n#include <stddef.h>\n"
    for member in members:
        source += f"__typeof__(((headrace_api*)0)->{member}) member_{member};\n"
        source += number_probe(f"offset_of_{member}", f"offsetof(headrace_api, {member})")
    return source


def build_probe(release: Path, folder: Path) -> Path:
    """Makes the probe of the headers in release/include, in a new folder."""
    include = release.resolve() / "include"
    description = describe(release)
    folder.mkdir()
    (folder / "declarations.c").write_text(declarations_probe(description["declarations"]), "utf-8")
    (folder / "table.c").write_text(table_probe(description["table"]), "utf-8")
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


def moved_parameters(old: dict, new: dict) -> list[str]:
    """Two of one type can change places unseen by abidiff, and by every language's compiler."""
    today = {each["name"]: list(each.get("parameters", [])) for each in new["declarations"]}
    moved = []
    for declaration in old["declarations"]:
        parameters = today.get(declaration["name"], [])
        for place, parameter in enumerate(declaration.get("parameters", [])):
            if parameter in parameters and parameters.index(parameter) != place:
                moved.append(f"{parameter} of {declaration['name']}")
    return moved
