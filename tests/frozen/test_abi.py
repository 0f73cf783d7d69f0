"""Today's headers only add to those of every release."""

import shutil
import tempfile
import unittest
from pathlib import Path

from probe import TABLE_VERSION, breaks, build_probe, describe, generate_abi, moved_parameters

HERE = Path(__file__).resolve().parent
FIRST_RELEASE = HERE / "0.1"
RELEASES = [include.parent for include in HERE.glob("*/include")]

NEW_BATCH = "  headrace_error* (*batch_new)(headrace_batch** batch);\n"
FREE_BATCH = "  void (*batch_free)(headrace_batch* batch);\n"

# What the report must name: the header, its old text and its new text.
BREAKING_EDITS = {
    "headrace_dataset_deal": ("dataset.h", "int32_t replicas)", "int64_t replicas)"),
    "headrace_dataset_shuffle": ("dataset.h", "uint64_t seed", "int64_t seed"),
    "headrace_dataset_next": ("dataset.h", "headrace_batch* batch", "headrace_error* batch"),
    "headrace_dataset_rows": ("dataset.h", "rows(const headrace_dataset", "rows(headrace_dataset"),
    "headrace_model_add_gelu": ("model.h", "headrace_model_add_gelu", "headrace_model_add_relu"),
    "headrace_engine_train": ("engine.h", "(void* context, headrace_work*", "(headrace_work*"),
    "HEADRACE_RUN_NO_LOSS": ("engine.h", "NO_LOSS = 8", "NO_LOSS = 16"),
    "HEADRACE_DTYPE_U16": ("tensor.h", "HEADRACE_DTYPE_U16 = 0x11001,", ""),
    "offset_of_batch_new": ("api_table.h", NEW_BATCH + FREE_BATCH, FREE_BATCH + NEW_BATCH),
}

ADDITIONS = [
    ("library.h", "/* The version,", "int32_t headrace_library_age(void);\n/* The version,"),
    ("api_table.h", "\n};", "\n  int32_t (*library_age)(void);\n};"),
    ("api.h", "VERSION = 1", "VERSION = 2"),
    ("engine.h", "NO_LOSS = 8", "NO_LOSS = 8, HEADRACE_RUN_TWICE = 16"),
]


def table_version(description: dict) -> int:
    [version] = [each for each in description["declarations"] if each["name"] == TABLE_VERSION]
    return int(version["value"])


@unittest.skipUnless(shutil.which("abidiff"), "abidiff is not installed")
class AbiTest(unittest.TestCase):
    def new_path(self) -> Path:
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        return Path(folder.name, "new")

    def probe(self, release: Path) -> Path:
        return build_probe(release, self.new_path())

    def edited_release(self, *edits: tuple[str, str, str]) -> Path:
        release = self.new_path()
        shutil.copytree(FIRST_RELEASE / "include", release / "include")
        for name, old, new in edits:
            header = release / "include" / "headrace" / name
            text = header.read_text("utf-8")
            self.assertEqual(text.count(old), 1, old)
            header.write_text(text.replace(old, new), "utf-8")
        return release

    def edited_probe(self, *edits: tuple[str, str, str]) -> Path:
        return self.probe(self.edited_release(*edits))

    def today(self) -> Path:
        release = self.new_path()
        generate_abi("--record", release)
        return release

    def test_nothing_released_is_removed_or_changed(self) -> None:
        today = self.today()
        probe, description = self.probe(today), describe(today)
        self.assertIn(FIRST_RELEASE, RELEASES)
        for release in RELEASES:
            if report := breaks(self.probe(release), probe):
                self.fail(f"The ABI of {release.name} is broken. {report}")
            self.assertEqual(moved_parameters(describe(release), description), [], release.name)

    def test_a_longer_table_has_a_higher_version(self) -> None:
        today = describe(self.today())
        for released in map(describe, RELEASES):
            if len(today["table"]) > len(released["table"]):
                advice = f"Raise {TABLE_VERSION}"
                self.assertGreater(table_version(today), table_version(released), advice)

    def test_swapped_parameters_are_found(self) -> None:
        swap = ("dataset.h", "int64_t pass, int64_t rows", "int64_t rows, int64_t pass")
        moved = moved_parameters(describe(FIRST_RELEASE), describe(self.edited_release(swap)))
        self.assertEqual(moved, ["pass of headrace_dataset_seek", "rows of headrace_dataset_seek"])

    def test_removals_and_changes_are_found(self) -> None:
        released = self.probe(FIRST_RELEASE)
        for name, edit in BREAKING_EDITS.items():
            with self.subTest(name):
                self.assertIn(name, breaks(released, self.edited_probe(edit)))

    def test_additions_pass(self) -> None:
        self.assertEqual(breaks(self.probe(FIRST_RELEASE), self.edited_probe(*ADDITIONS)), "")


if __name__ == "__main__":
    unittest.main()
