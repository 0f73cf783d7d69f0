"""Rewrites all that is made from the public headers."""

import argparse
import shutil
import sys
from pathlib import Path

from . import julia, parser, python, reference, rust, table
from .description import AbiError, Description

ROOT = Path(__file__).resolve().parents[2]
INCLUDE = ROOT / "include"
DESCRIPTION = "capi/abi.json"


def describe_checkout() -> Description:
    """The last description gives the table's order, which the headers do not."""
    try:
        last = Description.from_json((ROOT / DESCRIPTION).read_text("utf-8"))
    except (OSError, ValueError) as error:
        advice = "Take it from git; after a merge, the main branch's will do"
        raise AbiError(f"{DESCRIPTION} cannot be read: {error}. {advice}.") from None
    declarations = parser.read_declarations(INCLUDE)
    return Description(declarations, table.extended(last.table, declarations))


def stale_files() -> dict[str, str]:
    """The right text of each generated file that has another, by its path in the checkout."""
    description = describe_checkout()
    files = {DESCRIPTION: description.to_json(), **reference.files(INCLUDE)}
    for language in (python, rust, julia):
        files |= language.files(description)
    return {
        name: text
        for name, text in files.items()
        if not (ROOT / name).exists() or (ROOT / name).read_text("utf-8") != text
    }


def generate() -> None:
    for name, text in stale_files().items():
        (ROOT / name).write_text(text, "utf-8")
        print(f"Wrote {name}")


def check() -> None:
    if stale := stale_files():
        raise AbiError(f"Run scripts/generate-abi. These are stale: {', '.join(stale)}")


def describe(include: Path) -> None:
    description = Description(parser.read_declarations(include), parser.read_table(include))
    print(description.to_json(), end="")


def record(folder: Path) -> None:
    headers = folder / "include" / "headrace"
    if headers.exists():
        raise AbiError(f"{headers} exists already. Name a new folder, such as tests/frozen/0.2.")
    table_header = table.header(describe_checkout())
    headers.mkdir(parents=True)
    for header in INCLUDE.glob("headrace/*.h"):
        shutil.copy(header, headers)
    (headers / table.TABLE_HEADER).write_text(table_header, "utf-8")


def main() -> None:
    command = argparse.ArgumentParser(prog="scripts/generate-abi", description=__doc__)
    add_mode = command.add_mutually_exclusive_group().add_argument
    add_mode("--check", action="store_true", help="write nothing, and fail if a file is stale")
    add_mode("--describe", type=Path, metavar="INCLUDE", help="print a release's ABI as JSON")
    add_mode("--record", type=Path, metavar="FOLDER", help="copy the headers to FOLDER/include")
    arguments = command.parse_args()
    try:
        if arguments.check:
            check()
        elif arguments.describe:
            describe(arguments.describe)
        elif arguments.record:
            record(arguments.record)
        else:
            generate()
    except AbiError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
