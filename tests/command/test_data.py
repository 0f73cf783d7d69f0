"""The command scores the same tokens alike, whichever file holds them."""

import gzip
import os
import struct
import subprocess
import sys

from support import MODEL, ROOT, CommandTest, reference_rows, write_tables

TEXT = b"".join(b"Line %d of a text.\n" % number for number in range(20))

# A tokenizer whose ids are the ASCII codes, with a vocabulary of the size given.
WRITE_TOKENIZER = """
import sys
from tokenizers import Tokenizer, models
letters = {chr(code) if code < 128 else f"<{code}>": code for code in range(int(sys.argv[1]))}
Tokenizer(models.BPE(letters, [])).save("tokenizer.json")
"""


class DataTest(CommandTest):
    def file(self, name, contents):
        (self.folder / name).write_bytes(contents)
        return name

    def score(self, data, *flags):
        result = self.evaluate("--data", data, *flags)
        return result["loss"], result["weight"]

    def test_wide_tokens_are_read_once_their_width_is_known(self):
        expected = self.score(self.file("a.txt", TEXT))
        wide = struct.pack(f"<{len(TEXT)}I", *TEXT)
        header = struct.pack("<3i", 20240801, 7, len(TEXT)).ljust(1024, b"\0")
        self.assertEqual(self.score(self.file("llm.bin", header + wide)), expected)
        self.assertEqual(self.score(self.file("a.bin", wide), "--data-format", "uint32"), expected)
        for data, phrase in [
            ("a.bin", "--data-format uint32"),
            (self.file("b.txt", gzip.compress(TEXT)), "b.txt is a gzip file"),
        ]:
            refused = self.finish(self.start("eval", "--model", MODEL, "--data", data))
            self.assert_failed(refused, phrase)

    def test_padded_rows_have_the_loss_of_the_rows_alone(self):
        rows = [row[:length] for row, length in zip(reference_rows()[0], (20, 7, 2), strict=False)]
        alone = [
            self.score(write_tables(self.folder / "a.safetensors", input_ids=[r])) for r in rows
        ]
        weight = sum(count for _, count in alone)
        loss = sum(mean * count for mean, count in alone) / weight

        def padded(row, filler, place):
            return row[:place] + [filler] * (20 - len(row)) + row[place:]

        for place in (0, 1, 20):
            table = write_tables(
                self.folder / "a.safetensors",
                input_ids=[padded(row, 256, place) for row in rows],
                attention_mask=[padded([1] * len(row), 0, place) for row in rows],
            )
            got = self.score(table)
            self.assertEqual(got[1], 26)
            self.assertAlmostEqual(got[0], loss, places=5)

    def test_the_tokenizing_sample_writes_what_is_read(self):
        python = os.environ.get("HEADRACE_TEST_PYTHON", sys.executable)
        if subprocess.run(
            [python, "-c", "import tokenizers"], capture_output=True, check=False
        ).returncode:
            self.skipTest("needs tokenizers")
        sample = [ROOT / "samples" / "tokenize_text.py", "--tokenizer", "tokenizer.json"]
        expected = self.score(self.file("a.txt", TEXT))
        for vocabulary, out in [(256, "a.bin"), (70_000, "a.npy")]:
            self.succeed("-c", WRITE_TOKENIZER, vocabulary, program=python)
            self.succeed(*sample, "a.txt", out, program=python)
            self.assertEqual(self.score(out), expected)
        wide_text = self.file("b.txt", TEXT.decode().encode("utf-16-le"))
        self.assertIn(
            "UTF-16", self.finish(self.start(*sample, wide_text, "b.npy", program=python)).stderr
        )
