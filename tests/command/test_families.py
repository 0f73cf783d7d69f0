"""Each family of models, fully trained and with LoRA, against `transformers` and PEFT."""

import json
import shutil
import tempfile
import unittest
from pathlib import Path

from families import CasesTest, bits_of
from support import PATIENCE, column, read_lines, wait_until


class FamiliesTest(CasesTest):
    script = "families_reference.py"

    def test_losses_weights_and_greedy_tokens_are_those_of_transformers(self):
        usual = ["--stages", 2, "--save-dtype", "fp32"]
        for case in self.cases:
            self.succeed(*self.command(case, case / "full", *usual))
            adapter = ["--adapter", case / "adapter", "--merge"]
            self.succeed(*self.command(case, case / "lora", *usual, *adapter))
        for name, expected in self.reference("check").items():
            case = self.root / name
            for kind in ("full", "lora"):
                with self.subTest(name, kind=kind):
                    losses = column(read_lines(case / kind / "metrics.jsonl"), "loss")
                    for loss, right in zip(losses, expected[f"{kind}_losses"], strict=True):
                        self.assertAlmostEqual(loss, right, delta=1e-5)
                    self.assertGreater(expected[f"{kind}_moved"], 1e-2)
                    self.assertLess(expected[f"{kind}_error"], 1e-4)
            with self.subTest(name):
                self.assertLess(expected["merged_error"], 1e-4)
                flags = ["--model", case / "model", "--adapter", case / "adapter", "--stages", 3]
                flags += ["--prompt-ids", "3,1,4,1,9", "--max-new-tokens", 30, "--temperature", 0]
                generated = json.loads(self.succeed("generate", *flags, "--json").stdout)
                self.assertEqual(generated["token_ids"], expected["tokens"])

    def test_the_layout_changes_no_bit(self):
        layouts = [
            ["--stages", 1, "--threads", 1],
            ["--stages", 2, "--threads", 2, "--schedule", "zb-v"],
            ["--stages", 3, "--set", "pipeline.activation_checkpoint_interval=2"],
        ]
        for case in self.cases:
            for kind in ([], ["--lora", 3, "--set", "headrace.lora.dropout=0.1"]):
                outs = [Path(tempfile.mkdtemp(dir=self.folder)) for _ in layouts]
                for out, layout in zip(outs, layouts, strict=True):
                    self.succeed(*self.command(case, out, *kind, *layout))
                with self.subTest(case.name, kind=kind):
                    self.assertTrue(all(bits_of(out) == bits_of(outs[0]) for out in outs))

    def test_a_kill_and_a_resume_change_no_bit(self):
        for kind in ([], ["--lora", 3]):
            calm, killed = (Path(tempfile.mkdtemp(dir=self.folder)) for _ in range(2))
            flags = ["--steps", 150, "--save-every", 7, *kind]
            self.succeed(*self.command(self.root / "qwen3", calm, *flags))
            job = self.start(*self.command(self.root / "qwen3", killed, *flags, "--stages", 2))
            wait_until(lambda out=killed: any(out.glob("checkpoints/*[0-9]")))
            job.kill()
            job.wait(PATIENCE)
            self.succeed("train", "--resume", "--out", killed, "--stages", 3)
            self.assertTrue(bits_of(killed) == bits_of(calm))

    def changed_copy(self, folder, config_name, **changes):
        copy = shutil.copytree(folder, Path(tempfile.mkdtemp(dir=self.folder)) / "copy")
        config = json.loads((copy / config_name).read_text())
        (copy / config_name).write_text(json.dumps(config | changes))
        return copy

    def test_what_is_not_supported_is_refused_by_name(self):
        case = self.root / "mistral"
        data = ["--data", case / "data.jsonl"]
        for key, value in {
            "hidden_act": "gelu",
            "partial_rotary_factor": 0.5,
            "rope_scaling": {"rope_type": "longrope"},
            "rope_parameters": {"rope_type": "llama3", "factor": 8.0},
            "quantization_config": {"bits": 4},
            "layer_types": ["full_attention"] * 3,
            "num_key_value_heads": 4,
            "pad_token_id": 61,
        }.items():
            model = self.changed_copy(case / "model", "config.json", **{key: value})
            self.assert_failed(self.finish(self.start("eval", "--model", model, *data)), f"`{key}`")
        for key, value in {
            "use_dora": True,
            "bias": "all",
            "modules_to_save": ["lm_head"],
            "rank_pattern": {"q_proj": 2},
            "init_lora_weights": "pissa",
            "peft_type": "IA3",
        }.items():
            adapter = self.changed_copy(case / "adapter", "adapter_config.json", **{key: value})
            flags = ["--model", case / "model", "--adapter", adapter, *data]
            self.assert_failed(self.finish(self.start("eval", *flags)), f"`{key}`")


if __name__ == "__main__":
    unittest.main()
