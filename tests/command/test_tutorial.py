"""The commands of the README and of the tutorial on fine-tuning.

A tiny model stands in for SmolLM2, in a folder that has the name of the one on the hub.
"""

import os
import shutil
from pathlib import Path

from support import HEADRACE, ROOT, code_blocks, column, read_lines
from tiny_chat import ChatTest, needs_python, values_in

TUTORIAL = "docs/tutorials/fine-tune.md"
NEXT_BLOCK = "--- The next block ---"


@needs_python
class FineTuningTest(ChatTest):
    def setUp(self) -> None:
        super().setUp()
        self.allow_python()
        shutil.copytree(self.model, self.folder / "HuggingFaceTB" / "SmolLM2-135M-Instruct")
        (self.folder / "samples").symlink_to(ROOT / "samples")

    def follow(self, blocks: list[str]) -> list[str]:
        """Runs the blocks in one shell, and gives what each has printed."""
        script = f"echo '{NEXT_BLOCK}'\n".join(blocks)
        # The tiny model's replies need not be UTF-8.
        shell = self.succeed("-ec", script, program="sh", errors="replace")
        return shell.stdout.split(NEXT_BLOCK + "\n")

    def test_the_readme(self) -> None:
        (self.folder / "build").mkdir()
        (self.folder / "build" / "cli").symlink_to(Path(HEADRACE).parent)
        [commands] = [block for block in code_blocks("README.md", "sh") if "--lora" in block]
        self.follow([commands])
        losses = column(read_lines(self.folder / "tuned" / "metrics.jsonl"), "loss")
        self.assertLess(sum(losses[-10:]), sum(losses[:10]))

    def test_the_tutorial(self) -> None:
        self.environment["PATH"] = f"{Path(HEADRACE).parent}:{os.environ['PATH']}"
        before, _, _, after, _ = self.follow(code_blocks(TUTORIAL, "sh"))
        self.assertNotEqual(before, after)

        [shown] = code_blocks(TUTORIAL, "json")
        self.assertIn(shown, (self.folder / "train.jsonl").read_text())

        out = self.folder / "millie"
        evaluations = read_lines(out / "eval.jsonl")
        self.assertEqual(column(evaluations, "step"), [12, 24, 36])
        self.assertLess(evaluations[-1]["loss"], evaluations[0]["loss"])
        self.assertTrue((out / "report.html").exists())
        self.assertTrue((out / "model" / "tokenizer.json").exists())
        base, merged = (
            values_in(each / "model.safetensors") for each in (self.model, out / "model")
        )
        self.assertEqual(len(merged), len(base))
        self.assertTrue(merged != base, "the adapter was not merged")
