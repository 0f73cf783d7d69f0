"""headrace_get_api's table. The build makes its files from the description:

    python3 -m abi.table DESCRIPTION OUTPUT

OUTPUT's name says which of them to write.
"""

import sys
from pathlib import Path

from .description import ENGINE_LIBRARY, Declaration, Description, Function

TABLE_HEADER = "api_table.h"

HEADER = """\
/* The whole ABI as one table, for hosts that load the library with dlopen. Generated; each member
 * is the function of that name, without its prefix, and the other headers document it. */
#ifndef HEADRACE_API_TABLE_H
#define HEADRACE_API_TABLE_H

#include <headrace/headrace.h>

struct headrace_api {{
{members}
}};

#endif
"""

SOURCE = """\
// Generated from abi.json.
#include <headrace/api_table.h>

const headrace_api* headrace_get_api(uint32_t version) {{
  static constexpr headrace_api table = {{
{members}
  }};
  return version >= 1 && version <= HEADRACE_API_VERSION ? &table : nullptr;
}}
"""


def extended(table: list[str], declarations: list[Declaration]) -> list[str]:
    """Programs know a member by its place, so old ones keep their order and new ones go last."""
    members = [
        each.short_name
        for each in declarations
        if isinstance(each, Function) and each.library == ENGINE_LIBRARY
    ]
    members.remove("get_api")
    kept = [member for member in table if member in members]
    return kept + [member for member in members if member not in table]


def header(description: Description) -> str:
    functions = {function.short_name: function for function in description.all(Function)}
    members = [f"  {functions[name].as_c_pointer(name)};" for name in description.table]
    return HEADER.format(members="\n".join(members))


def source(description: Description) -> str:
    members = [f"      .{name} = headrace_{name}," for name in description.table]
    return SOURCE.format(members="\n".join(members))


def x_macros(description: Description) -> str:
    """For tests that do something with every member."""
    return "".join(f"FUNCTION({name})\n" for name in description.table)


WRITERS = {TABLE_HEADER: header, "api_table.cpp": source, "functions.inc": x_macros}


def main() -> None:
    stored, output = map(Path, sys.argv[1:])
    description = Description.from_json(stored.read_text("utf-8"))
    output.write_text(WRITERS[output.name](description), "utf-8")


if __name__ == "__main__":
    main()
