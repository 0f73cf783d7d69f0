"""LoRA and records of token ids, none of which needs Python."""

import json
import os
import shutil

from resumable import checkpoints_in, settings
from support import column
from tiny_chat import CONFIG, PAIRS, ChatTest, chat_ids, header_of, values_in, write_records

QUICK = settings("optimizer.params.lr=0.01")


class LoraTest(ChatTest):
    def test_an_adapter_is_written_as_asked_and_learns(self):
        keys = settings("headrace.lora.alpha=5", "headrace.lora.targets=q_proj, up_proj")
        job = self.tune("out", "--lora", 3, *keys, *QUICK, *settings("headrace.lora.dropout=0.1"))
        config = json.loads((job.out / "adapter" / "adapter_config.json").read_text())
        expected = {"r": 3, "lora_alpha": 5, "lora_dropout": 0.1}
        expected["target_modules"] = ["q_proj", "up_proj"]
        expected["base_model_name_or_path"] = str(self.model)
        self.assertEqual({key: config[key] for key in expected}, expected)
        self.assertIn(f"{2 * 3 * (32 + 32 + 32 + 48)} trainable parameters", job.stdout)
        self.assertFalse((job.out / "model").exists())
        self.assertLess(self.loss("--adapter", "out/adapter"), self.loss() - 0.3)

    def test_a_step_takes_records_and_weighs_their_labels(self):
        job = self.tune("out", "--lora", 2, "--no-shuffle")
        labels = [len(answer) + 1 for _, answer in PAIRS]
        self.assertEqual(column(job.metrics, "samples"), [2, 4, 6, 8, 10, 12])
        self.assertEqual(
            column(job.metrics, "weight"), [a + b for a, b in zip(labels[::2], labels[1::2])]
        )
        self.assertEqual(job.metrics[0]["lr"], 3e-4)
        self.assertEqual(self.tune("full", "--steps", 1).metrics[0]["lr"], 2e-5)

    def test_a_resume_keeps_the_settings_and_the_bits_on_other_stages(self):
        flags = ["--lora", 2, *settings("headrace.lora.dropout=0.2"), *QUICK]
        self.tune("whole", *flags, "--steps", 8)
        self.tune("out", *flags, "--steps", 3, "--save-every", 3)
        first = self.adapter_bytes("out")
        litter = self.folder / "out" / "adapter" / "adapter_model.safetensors.1f.partial"
        litter.touch()
        self.succeed("train", "--resume", "--steps", 8, "--stages", 2)
        self.assertEqual(self.adapter_bytes("out"), self.adapter_bytes("whole"))
        self.assertEqual(self.adapter_bytes("out/superseded"), first)
        self.assertFalse(litter.exists())
        self.refuse(["train", "--resume", "--lora", 4], "lora.")
        self.refuse(["train", "--resume", "--set", "headrace.lora.alpha=1"], "lora.alpha")

    def test_an_adapter_alone_marks_a_job(self):
        (self.folder / "out" / "adapter").mkdir(parents=True)
        self.refuse(self.usual("train", "--lora", 2), "holds another job")

    def test_training_goes_on_from_an_adapter(self):
        self.tune("first", "--lora", 2, *QUICK)
        loss = self.loss("--adapter", "first/adapter")
        whole = settings("train_batch_size=12")
        job = self.tune("out", "--adapter", "first/adapter", *whole, "--save-every", 1)
        self.assertAlmostEqual(job.metrics[0]["loss"], loss, places=5)
        shutil.copy(
            job.out / "adapter" / "adapter_model.safetensors", self.folder / "first/adapter"
        )
        self.refuse(["train", "--resume"], "other weights", "first/adapter")

    def test_merged_weights_compute_as_the_adapter_does(self):
        job = self.tune("out", "--lora", 2, *QUICK, "--merge", "--save-every", 100)
        self.assertEqual({each["dtype"] for each in header_of(job.weights).values()}, {"BF16"})
        self.succeed("train", "--resume", "--save-dtype", "fp32")
        self.assertEqual({each["dtype"] for each in header_of(job.weights).values()}, {"F32"})
        self.assertAlmostEqual(
            self.loss("--model", "out/model"), self.loss("--adapter", "out/adapter"), places=4
        )

    def test_a_checkpoint_is_evaluated_only_as_it_was_trained(self):
        alpha = settings("headrace.lora.alpha=9")
        job = self.tune("out", "--lora", 2, *alpha, *QUICK, "--save-every", 100)
        loss = self.loss("--adapter", "out/adapter")
        self.assertEqual(self.loss("--checkpoint", "out/checkpoints", "--stages", 2), loss)
        self.assertEqual(self.loss("--checkpoint", checkpoints_in(job.out)[-1]), loss)

        shutil.copytree(checkpoints_in(job.out)[-1], self.folder / "moved")
        self.assertEqual(self.loss("--checkpoint", "moved", "--lora", 2, *alpha), loss)
        self.refuse(self.usual("eval", "--checkpoint", "moved", "--lora", 2), "alpha")
        self.refuse(self.usual("eval", "--checkpoint", "moved"), "--lora")
        self.tune("other", *QUICK)
        other = ["--model", "other/model", "--checkpoint", "out/checkpoints"]
        self.refuse(self.usual("eval", *other), "another base")

    def test_flags_that_would_do_nothing_are_refused(self):
        for flags, phrase in [
            (["--merge"], "--merge needs"),
            (["--lora", 2, "--adapter", "."], "only one of them"),
            (["--lora", 2, "--save-dtype", "bf16"], "--merge"),
            (["--save-dtype", "int8"], "--save-dtype"),
            (["--adapter", ""], "--adapter"),
            (settings("headrace.lora.alpha=4"), "give --lora"),
            (["--lora", 2, *settings("headrace.lora.targets=c_attn")], "c_attn"),
            (["--lora", 2, "--model", self.write_model(vocab_size=260)], "no weights"),
        ]:
            with self.subTest(flags):
                self.refuse(self.usual("train", *flags), phrase)
        self.assertFalse((self.folder / "out").exists())

    def test_the_c_sample_does_what_the_commands_do(self):
        sample = [os.environ["FINE_TUNE_SAMPLE"], self.model, self.ids, "c/adapter", 7, 8]
        *losses, tokens = self.succeed("launch", "-n", 2, "--", *sample).stdout.splitlines(True)
        batch = settings("train_batch_size=4", "train_micro_batch_size_per_gpu=1")
        job = self.tune("out", "--lora", 16, *batch)
        self.assertEqual(losses, [f"loss {record['loss']:f}\n" for record in job.metrics])
        self.assertEqual(self.adapter_bytes("c"), self.adapter_bytes("out"))
        flags = ["--adapter", "c/adapter", "--prompt-ids", "7,8", "--max-new-tokens", 32]
        self.assertEqual(tokens, self.generate(*flags))


class SavedWeightsTest(ChatTest):
    def test_changes_that_are_smaller_than_a_step_of_16_bits_are_kept(self):
        narrow = self.tune("fp16", "--save-dtype", "fp16").out / "model"
        for name, model, step, flags in [
            ("full", self.model, 2**-7, []),
            ("merged", self.model, 2**-7, ["--lora", 2, "--merge"]),
            ("half", narrow, 2**-10, settings("optimizer.params.lr=4e-6")),
        ]:
            with self.subTest(name):
                flags = ["--model", model, *flags]
                base = values_in(model / "model.safetensors")
                saved = values_in(self.tune(name, *flags).weights)
                exact = values_in(self.tune(name + "32", *flags, "--save-dtype", "fp32").weights)
                kept = sum((s - b) * (e - b) for b, s, e in zip(base, saved, exact, strict=True))
                learned = sum((e - b) ** 2 for b, e in zip(base, exact))
                self.assertAlmostEqual(kept / learned, 1, delta=0.1)
                worst = max(abs(s - e) / max(abs(e), 2**-14) for s, e in zip(saved, exact))
                self.assertLess(worst, step)

    def test_a_head_of_its_own_is_not_passed_over(self):
        config = self.model / "config.json"
        config.write_text(json.dumps(CONFIG | {"tie_word_embeddings": True}))
        command = self.usual("train", "--lora", 2, "--stages", 2)
        self.refuse(command, "`lm_head.weight` differs", "`tie_word_embeddings`")


class LengthTest(ChatTest):
    def test_long_records_are_refused_cut_or_dropped(self):
        records = [chat_ids("a", answer) for answer in ("b", "c" * 40, "d", "e" * 50)]
        write_records(self.ids, records)
        self.refuse(self.usual("train", "--seq-len", 30), "2 ", "line 2", "--long-records")

        cut = [{name: values[:31] for name, values in record.items()} for record in records]
        for way, expected, words in [
            ("cut", cut, "and cut"),
            ("drop", records[::2], "and dropped"),
        ]:
            flags = ["--seq-len", 30, "--long-records", way]
            printed = self.succeed(*self.usual("tokenize", *flags))
            self.assertEqual(list(map(json.loads, printed.stdout.splitlines())), expected)
            self.assertIn(f"2 too long {words}", printed.stderr)
            job = self.tune(way, *flags, "--save-every", 100)
            self.assertIn(f"2 too long {words}", job.stdout)
            self.assertEqual(job.metrics[-1]["samples"], len(expected))
        self.succeed("train", "--resume", "--out", "cut", "--epochs", 2)
        self.refuse(["train", "--resume", "--out", "cut", "--long-records", "drop"], "--long-rec")

    def test_a_stream_has_shorter_rows_than_a_record_may(self):
        (self.folder / "stream.bin").write_bytes(bytes([1, 0, 2, 0] * 1100))
        write_records(self.ids, [{"input_ids": [1, 2] * 700}])
        for data, lengths in [("stream.bin", [1025, 1025]), (self.ids, [1400])]:
            lines = self.succeed(*self.usual("tokenize", "--data", data)).stdout.splitlines()
            self.assertEqual([len(json.loads(line)["input_ids"]) for line in lines], lengths)
