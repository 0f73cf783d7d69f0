"""The real SmolLM2-135M-Instruct, by name, against transformers and PEFT."""

import json
import os
import unittest
from pathlib import Path

from resumable import checkpoints_in, settings
from support import ROOT, CommandTest, read_lines

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
CHATS = ROOT / "samples" / "chats.jsonl"
PYTHON = os.environ.get("HEADRACE_TEST_PYTHON")
QUESTION, MOST_TOKENS = "Who are you?", 12


@unittest.skipUnless(PYTHON, "HEADRACE_TEST_PYTHON names no Python with PyTorch and PEFT")
class SmolTest(CommandTest):
    def start(self, *arguments, **options):
        own = {"HEADRACE_PYTHON": PYTHON, "HEADRACE_CACHE": str(self.folder / "cache")}
        return super().start(*arguments, env=os.environ | own, **options)

    def generate(self, *flags):
        usual = ["--model", NAME, "--prompt", QUESTION, "--max-new-tokens", MOST_TOKENS, "--json"]
        return json.loads(self.succeed("generate", *usual, *flags).stdout)

    def test_it_fine_tunes_on_two_stages(self):
        data = ["--model", NAME, "--data", CHATS]
        # A high rate, so that a few steps change the reply.
        brief = ["--steps", 3, "--save-every", 3, *settings("optimizer.params.lr=2e-3")]
        self.succeed("train", *data, "--lora", 16, "--stages", 2, "--no-shuffle", *brief)
        out = self.folder / "out"
        script = Path(__file__).with_name("smol_reference.py")
        arguments = [NAME, CHATS, out / "adapter", QUESTION, MOST_TOKENS]
        expected = json.loads(self.succeed(script, *arguments, program=PYTHON).stdout)

        records = self.succeed("tokenize", *data).stdout.splitlines()
        self.assertEqual(list(map(json.loads, records)), expected["records"])

        first = read_lines(out / "metrics.jsonl")[0]
        total, weight = (sum(each[key] for each in expected["scores"]) for key in ("sum", "weight"))
        self.assertEqual(first["weight"], weight)
        self.assertAlmostEqual(first["loss"], total / weight, delta=1e-4)

        one = self.folder / "one.jsonl"
        one.write_text(records[0])
        for form, score in expected["rounded_scores"].items():
            flags = ["--model", NAME, "--data", one, "--quantize", form, "--json"]
            loss = json.loads(self.succeed("eval", *flags).stdout)["loss"]
            self.assertAlmostEqual(loss, score["sum"] / score["weight"], delta=1e-4)
            self.assertGreater(
                abs(score["sum"] - expected["scores"][0]["sum"]), 1e-3 * score["weight"]
            )

        self.assertNotEqual(expected["reply"], expected["tuned_reply"])
        self.assertEqual(self.generate(), expected["reply"])
        tuned = self.generate("--adapter", out / "adapter", "--stages", 2)
        self.assertEqual(tuned, expected["tuned_reply"])

        # The adapter, and Adam's two moments.
        adapter = (out / "adapter" / "adapter_model.safetensors").stat().st_size
        checkpoint = sum(path.stat().st_size for path in checkpoints_in(out)[-1].iterdir())
        self.assertLess(checkpoint, 3.1 * adapter)
