"""Usage: pack.py FOLDER HEADER DEPFILE

Writes a folder of modules as a zip file that Python can run, in a C++ array.
"""

import io
import sys
import zipfile
from pathlib import Path


def main() -> None:
    folder, header, depfile = map(Path, sys.argv[1:])
    modules = sorted(folder.glob("*.py"))
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as writer:
        for module in modules:
            # With no date, the same modules give the same bytes, which are the helper's version.
            writer.writestr(zipfile.ZipInfo(module.name), module.read_bytes())
    contents = archive.getvalue()
    header.write_text(
        "#pragma once\n#include <array>\n"
        f"inline constexpr std::array<unsigned char, {len(contents)}> helper_archive{{"
        f"{','.join(map(str, contents))}}};\n"
    )
    # The folder is there for the sake of new modules.
    paths = [str(path).replace(" ", "\\ ") for path in (header, folder, *modules)]
    depfile.write_text(f"{paths[0]}: {' '.join(paths[1:])}\n")


if __name__ == "__main__":
    main()
