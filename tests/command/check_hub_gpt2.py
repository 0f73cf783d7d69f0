"""Fine-tunes openai-community/gpt2 on two stages, and compares with transformers.

Meson does not run this: it downloads 550 MB, and needs torch, transformers and tokenizers.

    HEADRACE=$PWD/build/cli/headrace python3 tests/command/check_hub_gpt2.py
"""

import array
import subprocess
import sys
import unittest

import torch
from huggingface_hub import snapshot_download
from support import ROOT, CommandTest
from tokenizers import Tokenizer
from transformers import AutoTokenizer, GenerationConfig, GPT2LMHeadModel

ROWS, LENGTH = 4, 128


def loss_of(model, tokens):
    rows = torch.tensor(tokens).unfold(0, LENGTH + 1, LENGTH)
    with torch.no_grad():
        logits = model.double().eval()(rows[:, :-1]).logits
    return torch.nn.functional.cross_entropy(logits.flatten(0, 1), rows[:, 1:].flatten()).item()


class HubTest(CommandTest):
    def tokenize(self, hub):
        """Enough text that the sample has to cut it into pieces."""
        text = "".join(path.read_text() for path in sorted(ROOT.glob("docs/*.md"))) * 20
        (self.folder / "text").write_text(text)
        sample = ROOT / "samples" / "tokenize_text.py"
        command = [sys.executable, sample, "text", "all.bin", "--tokenizer", hub]
        subprocess.run(command, cwd=self.folder, check=True)
        tokens = array.array("H", (self.folder / "all.bin").read_bytes())
        whole = Tokenizer.from_file(f"{hub}/tokenizer.json").encode(text).ids
        self.assertTrue(tokens.tolist() == whole, "cutting the text changed its tokens")
        return tokens

    def test_fine_tuning(self):
        files = ["config.json", "model.safetensors", "generation_config.json"]
        files += ["tokenizer.json", "tokenizer_config.json", "vocab.json", "merges.txt"]
        hub = snapshot_download("openai-community/gpt2", allow_patterns=files)
        tokens = self.tokenize(hub)[: ROWS * LENGTH + 1]
        (self.folder / "one-step.bin").write_bytes(tokens.tobytes())
        data = ["--data", "one-step.bin", "--seq-len", LENGTH, "--stages", 2]
        data += ["--set", f"train_batch_size={ROWS}", "--set", "train_micro_batch_size_per_gpu=1"]

        # The published model trains with dropout, whose masks cannot agree with PyTorch's.
        plain = self.folder / "without-dropout"
        original = GPT2LMHeadModel.from_pretrained(hub, attn_pdrop=0, embd_pdrop=0, resid_pdrop=0)
        original.config.save_pretrained(plain)
        (plain / "model.safetensors").symlink_to(f"{hub}/model.safetensors")
        expected = loss_of(original, tokens)
        first = self.train("--model", plain, *data).metrics[0]["loss"]
        before = self.evaluate("--model", hub, *data)["loss"]
        print(f"before: transformers {expected:.7f}, first step {first:.7f}, eval {before:.7f}")
        self.assertAlmostEqual(first, expected, delta=1e-4)
        self.assertAlmostEqual(before, expected, delta=1e-4)

        job = self.train("--model", hub, *data, "--steps", 5, "--set", "optimizer.params.lr=1e-4")
        tuned, report = GPT2LMHeadModel.from_pretrained(job.out / "model", output_loading_info=True)
        self.assertFalse(any(report.values()), report)
        saved = AutoTokenizer.from_pretrained(job.out / "model")
        self.assertEqual(saved.encode("Hello world<|endoftext|>"), [15496, 995, 50256])
        self.assertEqual(GenerationConfig.from_pretrained(job.out / "model").eos_token_id, 50256)
        expected = loss_of(tuned, tokens)
        after = self.evaluate("--model", job.out / "model", *data)["loss"]
        print(f"after:  transformers {expected:.7f}, eval {after:.7f}")
        self.assertAlmostEqual(after, expected, delta=1e-4)
        self.assertLess(after, before - 0.5)


if __name__ == "__main__":
    unittest.main()
