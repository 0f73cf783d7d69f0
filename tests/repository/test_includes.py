"""Which folder may include what."""

import re
import unittest
from pathlib import Path

from project import ROOT

# Each folder of lib/ may include only itself and those before it.
LAYERS = [
    "base",
    "tensor",
    "report",
    "config",
    "schedule",
    "device",
    "wire",
    "transport",
    "mesh",
    "graph",
    "telemetry",
    "checkpoint",
    "state",
    "step",
    "pipeline",
    "engine",
    "job",
]

# What clients of the public ABI may use besides it. None of this has state.
FOUNDATION = ("lib/base/", "lib/tensor/", "lib/report/", "capi/entry/")

VENDOR_HOMES = {
    r"uc[mpst]/": ("lib/transport/ucx/",),
    r"flatbuffers/": ("lib/wire/",),
    r"protozero/": ("lib/telemetry/",),
    r"xxhash": ("lib/checkpoint/", "models/data/"),
    r"hwy/": ("models/kernels/cpu/", "lib/device/cpu/"),
    r"cuda": ("lib/base/cuda/", "lib/device/cuda/", "models/kernels/cuda/"),
    r"cublas": ("models/kernels/cuda/",),
    r"nvtx": ("lib/device/cuda/",),
    r"nccl": ("lib/mesh/nccl/",),
}


def includes(*folders):
    """Each (file, header) beneath the folders. The project's own headers are named from the root."""
    found = []
    for folder in folders:
        for file in sorted((ROOT / folder).rglob("*.[ch]*")):
            text = file.read_text(encoding="utf-8", errors="replace") if file.is_file() else ""
            for name in re.findall(r'^\s*#\s*include\s*["<](.+?)[">]', text, re.MULTILINE):
                found.append((str(file.relative_to(ROOT)), locate(name, file)))
    assert found, f"nothing in {folders}"
    return found


def locate(name, includer):
    for base in (includer.parent, ROOT / "include", ROOT, ROOT / "lib"):
        if (base / name).is_file():
            return str((base / name).resolve().relative_to(ROOT))
    # Generated headers are not in the tree.
    return f"lib/{name}" if Path(name).parts[0] in LAYERS else f"<{name}>"


def layer(path):
    return LAYERS.index(Path(path).parts[1])


class IncludesTest(unittest.TestCase):
    def assert_only(self, allowed, *folders):
        strays = [pair for pair in includes(*folders) if not pair[1].startswith(("<", *allowed))]
        self.assertEqual(strays, [])

    def test_every_folder_of_lib_has_its_place(self):
        folders = {path.name for path in (ROOT / "lib").iterdir() if path.is_dir()}
        self.assertLessEqual(folders, set(LAYERS))

    def test_includes_point_one_way(self):
        for file, header in includes("lib"):
            if header.startswith("lib/"):
                self.assertLessEqual(layer(header), layer(file), f"{file} includes {header}")
            else:
                self.assertTrue(header.startswith("<"), f"{file} includes {header}")

    def test_schedules_depend_on_base_alone(self):
        self.assert_only(("lib/base/", "lib/schedule/"), "lib/base", "lib/schedule")

    def test_vendors_headers_stay_with_their_back_ends(self):
        for file, header in includes("include", "lib", "capi", "models", "cli", "samples"):
            for pattern, homes in VENDOR_HOMES.items():
                if re.match(f"<({pattern})", header):
                    self.assertTrue(file.startswith(homes), f"{file} includes {header}")

    def test_the_built_in_layers_are_a_client_of_the_abi(self):
        self.assert_only(("include/", "models/", *FOUNDATION), "models")

    def test_the_command_is_a_client_of_the_abi(self):
        self.assert_only(("include/", "cli/", *FOUNDATION), "include", "cli")

    def test_samples_see_only_the_installed_headers(self):
        self.assert_only(("include/", "samples/"), "include", "samples")


if __name__ == "__main__":
    unittest.main()
