"""--quantize, against `transformers` and PEFT on the same rounded weights."""

import json
import shutil
import struct
import unittest

from families import CasesTest, bits_of
from resumable import settings
from support import column, read_lines, read_tensors

FORMS = ("int8", "nf4")


class QuantizedTest(CasesTest):
    script = "quantized_reference.py"

    def evaluation(self, case, *flags, model=None):
        return ["eval", "--model", model or case / "model", "--data", case / "data.jsonl", *flags]

    def loss(self, *arguments, **options):
        command = self.evaluation(*arguments, **options)
        return json.loads(self.succeed(*command, "--json").stdout)["loss"]

    def refuse(self, command, *phrases):
        self.assert_failed(self.finish(self.start(*command)), *phrases)

    def test_losses_adapters_merged_weights_and_tokens_are_those_of_rounded_weights(self):
        for case in self.cases:
            for form in FORMS:
                flags = ["--adapter", case / "adapter", "--quantize", form, "--stages", 2]
                flags += ["--merge", "--save-dtype", "fp32"]
                self.succeed(*self.command(case, case / form, *flags))
        for name, by_form in self.reference("check").items():
            case = self.root / name
            for form, expected in by_form.items():
                with self.subTest(name, form=form):
                    losses = column(read_lines(case / form / "metrics.jsonl"), "loss")
                    for loss, right in zip(losses, expected["losses"], strict=True):
                        self.assertAlmostEqual(loss, right, delta=1e-5)
                    self.assertGreater(expected["moved"], 1e-2)
                    self.assertLess(expected["error"], 1e-4)
                    self.assertLess(expected["merged_error"], 1e-4)
                    flags = ["--model", case / "model", "--adapter", case / "adapter", "--json"]
                    flags += ["--quantize", form, "--prompt-ids", "3,1,4,1,9"]
                    generated = self.succeed("generate", *flags, "--max-new-tokens", 30).stdout
                    self.assertEqual(json.loads(generated)["token_ids"], expected["tokens"])

    def test_the_layout_changes_no_bit(self):
        layouts = [
            ["--stages", 1, "--threads", 1],
            ["--stages", 2, "--threads", 2, "--schedule", "zb-v"],
            ["--stages", 3, "--set", "pipeline.activation_checkpoint_interval=2"],
        ]
        for name, form in (("gpt2", "int8"), ("llama", "nf4")):
            outs = [self.folder / f"{name}-{index}" for index in range(len(layouts))]
            for out, layout in zip(outs, layouts, strict=True):
                flags = ["--lora", 3, "--quantize", form, "--merge", *layout]
                self.succeed(*self.command(self.root / name, out, *flags))
            self.assertTrue(all(bits_of(out) == bits_of(outs[0]) for out in outs), name)

    def test_quantized_weights_are_sharded_and_offloaded_as_any_others(self):
        case = self.root / "llama"
        usual = ["--lora", 3, "--quantize", "nf4", "--merge", "--save-dtype", "fp32"]
        usual += ["--set", "train_micro_batch_size_per_gpu=3", "--save-every", 3]
        sharded = settings("zero_optimization.stage=3")
        on_disk = settings(
            "zero_optimization.offload_param.device=nvme",
            f"zero_optimization.offload_param.nvme_path={self.folder}",
        )
        plain, paged = self.folder / "plain", self.folder / "paged"
        self.succeed(*self.command(case, plain, *usual))
        self.succeed(*self.command(case, paged, *usual, "--steps", 3, "--replicas", 2, *sharded))
        self.succeed("train", "--resume", "--out", paged, "--epochs", 1, "--stages", 2, *on_disk)

        losses = (column(read_lines(out / "metrics.jsonl"), "loss") for out in (plain, paged))
        for loss, other in zip(*losses, strict=True):
            self.assertAlmostEqual(loss, other, delta=1e-5)
        merged = (read_tensors(out / "model" / "model.safetensors") for out in (plain, paged))
        for (_, values), (_, others) in zip(*map(dict.values, merged), strict=True):
            self.assertLess(max(abs(a - b) for a, b in zip(values, others, strict=True)), 1e-4)

    def test_a_job_keeps_its_quantization_and_refuses_another(self):
        case = self.root / "qwen3"
        calm, broken, plain = (self.folder / name for name in ("calm", "broken", "plain"))
        lora = ["--lora", 3, "--save-every", 2]
        self.succeed(*self.command(case, calm, *lora, "--quantize", "nf4", "--steps", 4))
        self.succeed(*self.command(case, broken, *lora, "--quantize", "nf4", "--steps", 2))
        self.succeed(*self.command(case, plain, *lora, "--steps", 2))

        resume = ["train", "--resume", "--steps", 4, "--out"]
        self.refuse([*resume, broken, "--quantize", "int8"], 'with --quantize "nf4"')
        self.refuse([*resume, plain, "--quantize", "nf4"], "without --quantize")
        self.succeed(*resume, broken, "--stages", 2)
        self.assertTrue(bits_of(broken) == bits_of(calm))

        adapter = ["--adapter", calm / "adapter"]
        saved = ["--checkpoint", calm / "checkpoints"]
        loss = self.loss(case, *adapter, "--quantize", "nf4")
        self.assertEqual(self.loss(case, *saved), loss)
        self.assertGreater(abs(self.loss(case, *adapter) - loss), 1e-3)
        for other in (["--quantize", "int8"], ["--lora", 3]):
            self.refuse(self.evaluation(case, *saved, *other), 'nf4 as "quantization"')

    def test_what_cannot_be_quantized_is_refused(self):
        case, out = self.root / "gpt2", self.folder / "out"
        self.refuse(self.command(case, out, "--quantize", "nf4"), "--quantize needs --lora")
        self.succeed(*self.command(case, out, "--steps", 1, "--save-every", 1))
        saved = ["--checkpoint", out / "checkpoints", "--quantize", "nf4"]
        self.refuse(self.evaluation(case, *saved), "OUT/model")

        model = shutil.copytree(case / "model", self.folder / "damaged")
        contents = bytearray((model / "model.safetensors").read_bytes())
        (length,) = struct.unpack_from("<Q", contents)
        name = "transformer.h.1.mlp.c_fc.weight"
        start, _ = json.loads(contents[8 : 8 + length])[name]["data_offsets"]
        struct.pack_into("<f", contents, 8 + length + start + 400, float("nan"))
        (model / "model.safetensors").write_bytes(contents)
        self.refuse(self.evaluation(case, "--quantize", "int8", model=model), name, "not finite")


if __name__ == "__main__":
    unittest.main()
