"""What a resume keeps, what it changes, and what it refuses."""

import json
import os
import random
import re
import shutil
import signal
import struct

from resumable import ResumableTest, checkpoints_in, ranks_of, settings
from support import DATA, HEADRACE, MODEL, PATIENCE, CommandTest, Job, column, read_lines

LR = "optimizer.params.lr"
BATCH, MICRO_BATCH = "train_batch_size", "train_micro_batch_size_per_gpu"
ACCUMULATION = "gradient_accumulation_steps"


def changes_in(job):
    return re.findall(r"^changed (.*)", job.stdout, re.MULTILINE)


class SettingsTest(CommandTest):
    def setUp(self):
        super().setUp()
        self.out = self.folder / "out"
        self.model = self.write_model(n_layer=1, resid_pdrop=0.1)

    def begin(self, *flags, out=None):
        usual = ["--model", self.model, "--data", DATA, "--out", out or self.out, "--resume"]
        return Job(out or self.out, self.succeed("train", *usual, *flags))

    def resume(self, *flags, launcher=()):
        command = [*launcher, "train", "--resume", "--out", self.out, *flags]
        return Job(self.out, self.succeed(*command))

    def refuse(self, flags, *phrases):
        def contents():
            return {path: path.read_bytes() for path in self.out.rglob("*") if path.is_file()}

        before = contents()
        with self.subTest(flags=flags):
            attempt = self.start("train", "--resume", "--out", self.out, "--steps", 9, *flags)
            self.assert_failed(self.finish(attempt), *phrases)
            self.assertTrue(contents() == before, "the job's files have changed")

    def write_config(self, **keys):
        (self.folder / "config.json").write_text(json.dumps(keys))
        return ["--config", "config.json"]

    def test_what_is_not_given_stays_as_it_was(self):
        # Neither the name nor the wildcard would survive being stored as plain text.
        text = self.folder / os.fsdecode(b"caf\xe9.txt")
        text.write_text("".join(random.Random(1).choices("abc d", k=900)))
        (self.folder / "plain.txt").symlink_to(text)
        group = {"match": ["*ln_[1,2].bias", "*wpe*"], "lr_scale": 3}
        flags = [
            *self.write_config(headrace={"parameter_groups": {"odd": group}}),
            *["--data", text.name, "--eval-data", "plain.txt", "--eval-every", 2, "--seq-len", 8],
            *["--no-shuffle", "--seed", 5, "--save-every", 3, "--stages", 2],
            *settings(f"{LR}=1e-5", f"{BATCH}=6", f"{MICRO_BATCH}=2", "csv_monitor.enabled=true"),
        ]

        def train(*flags, out, **options):
            command = ["train", "--out", out, *flags]
            return Job(out, self.succeed(*command, errors="replace", **options))

        train("--model", self.model.name, *flags, "--steps", 2, out=self.out)
        (self.folder / "config.json").unlink()
        job = train("--resume", "--steps", 4, out=self.out, cwd=self.model)
        self.assertEqual((changes_in(job), job.stderr), (["--steps: 2 -> 4"], ""))
        self.assertEqual(column(job.metrics, "lr"), [1e-5] * 4)
        self.assertEqual(column(read_lines(self.out / "eval.jsonl"), "step"), [2, 4])
        self.assertEqual([path.name[-1] for path in checkpoints_in(self.out)], ["2", "3", "4"])
        self.assertIn("2 stages", job.stdout)
        curve = self.out / "DeepSpeedJobName" / "Train_Samples_lr.csv"
        self.assertEqual(len(curve.read_text().splitlines()), 1 + 4)

        self.write_config(headrace={"parameter_groups": {"odd": group}})
        expected = train("--model", self.model, *flags, "--steps", 4, out=self.folder / "whole")
        self.assert_same_bits(job, expected)

    def test_what_is_given_anew_is_printed_and_kept(self):
        self.begin("--steps", 1, "--eval-data", DATA, "--eval-every", 1, *settings(f"{LR}=0.01"))
        job = self.resume("--epochs", 1, "--eval-data", "", *settings(f"{LR}=0.02"))
        self.assertCountEqual(
            changes_in(job),
            [
                *["--steps: 1 -> default", "--epochs: default -> 1", f"{LR}: 0.01 -> 0.02"],
                *[f"--eval-data: {DATA} -> default", "--eval-every: 1 -> default"],
            ],
        )
        self.resume("--steps", 4)
        job = self.resume("--steps", 5, "--seed", 3, *settings("optimizer=null"))
        self.assertEqual(changes_in(job), ["--steps: 4 -> 5", f"{LR}: 0.02 -> default"])
        self.assertIn("the seed stays 0", job.stderr)
        self.assertEqual(column(job.metrics, "lr"), [0.01, 0.02, 0.02, 0.02, 0.001])
        self.assertEqual(column(read_lines(self.out / "eval.jsonl"), "step"), [1])

    def test_a_config_file_gives_anew_only_what_was_edited(self):
        def config(lr, **keys):
            return self.write_config(optimizer={"params": {"lr": lr}}, **keys)

        self.begin("--steps", 1, *config(0.01, gradient_clipping=2), *settings(f"{LR}=1e-5"))
        job = self.resume("--steps", 2, *config(0.01, steps_per_print=5))
        self.assertEqual(changes_in(job), ["--steps: 1 -> 2", "steps_per_print: default -> 5"])
        self.assertRegex(job.stderr, r"lr stays 1e-05, .* file's 0\.01\n")
        self.assertIn("--set gradient_clipping=null removes it", job.stderr)
        job = self.resume("--steps", 3, *config(0.03, steps_per_print=5))
        self.assertEqual(column(job.metrics, "lr"), [1e-5, 1e-5, 0.03])

    def test_the_batch_size_outlasts_the_layout(self):
        self.begin("--steps", 1, *self.write_config(**{MICRO_BATCH: 4, ACCUMULATION: 1}))
        job = self.resume("--steps", 2, "--replicas", 2, "--config", "config.json")
        self.assertIn(f"{MICRO_BATCH}: 4 -> 2", changes_in(job))
        self.refuse(["--replicas", 3], f"{BATCH} is 4", f"--set {BATCH}=")
        self.resume("--steps", 3, "--replicas", 1, *settings(f"{ACCUMULATION}=4"))
        self.resume("--steps", 4, *settings(f"{BATCH}=6"))
        job = self.resume("--steps", 5, *settings(f"{MICRO_BATCH}=5", f"{ACCUMULATION}=2"))
        self.assertEqual(column(job.metrics, "samples"), [4, 8, 12, 18, 28])

    def test_a_files_batch_sizes_count_together(self):
        self.begin("--steps", 1, *self.write_config(**{MICRO_BATCH: 4, ACCUMULATION: 1}))
        self.refuse(settings(f"{MICRO_BATCH}=8"), f"{BATCH} is 4", f"--set {BATCH}=")
        self.resume("--steps", 2, *self.write_config(**{MICRO_BATCH: 4, ACCUMULATION: 2}))
        job = self.resume("--steps", 3, *self.write_config(**{MICRO_BATCH: 1, ACCUMULATION: 2}))
        self.assertEqual(column(job.metrics, "samples"), [4, 12, 14])

    def test_a_copy_of_the_folder_writes_its_own_curves(self):
        monitor = settings("csv_monitor.enabled=true", "csv_monitor.output_path=first/curves")
        self.begin("--steps", 1, *monitor, out=self.folder / "first")
        shutil.copytree(self.folder / "first", self.out)
        self.resume("--steps", 3)
        for out, points in [(self.folder / "first", 1), (self.out, 3)]:
            curve = out / "curves" / "DeepSpeedJobName" / "Train_Samples_lr.csv"
            self.assertEqual(len(curve.read_text().splitlines()[1:]), points)

    def test_evaluation_data_that_has_changed_or_gone_is_refused(self):
        text = self.folder / "held-out.txt"
        text.write_text("some words " * 9)
        self.begin("--steps", 1, "--eval-data", text)
        text.write_text("same words " * 9)
        self.refuse([], f"evaluated on other data than {text}")
        renamed = text.rename(self.folder / "other.txt")
        self.refuse([], f"--eval-data, {text}, is gone")
        job = self.resume("--steps", 2, "--eval-data", renamed)
        self.assertIn(f"--eval-data: {text} -> {renamed}", changes_in(job))

    def test_other_launchers_stages_and_threads_give_the_same_bits(self):
        plan = settings("headrace.partition=[1, 3]", "headrace.timer_ranks=1")
        self.begin("--steps", 1, "--stages", 2, "--schedule", "1f1b", "--threads", 2, *plan)
        job = self.resume("--steps", 2, launcher=["launch", "-n", 3, "--", HEADRACE])
        self.assertIn("pipeline.stages: 2 -> 3", changes_in(job))
        job = self.resume("--steps", 3, "--stages", 1, "--threads", 1)
        self.assert_same_bits(job, self.begin("--steps", 3, out=self.folder / "whole"))

    def test_a_lost_record_comes_back_from_the_checkpoint(self):
        self.begin("--steps", 1, *settings(f"{LR}=1e-5"))
        record = self.out / "headrace-job.json"
        record.write_text(record.read_text()[:-9])
        self.refuse([], record, "damaged")
        record.unlink()
        self.refuse([], "--model and --data are needed")
        inputs = ["--model", self.model, "--data", DATA, "--steps", 2]
        self.assert_failed(self.finish(self.start("train", "--resume", *inputs)), "again")
        self.assertEqual(column(self.resume(*inputs).metrics, "lr"), [1e-5] * 2)

    def test_another_model_is_refused(self):
        base = shutil.copytree(MODEL, self.folder / "base")
        config = json.loads((base / "config.json").read_text())
        self.begin("--steps", 1, "--model", base)
        for key, value in [("n_head", 2 * config["n_head"]), ("layer_norm_epsilon", 0.01)]:
            (base / "config.json").write_text(json.dumps(config | {key: value}))
            self.refuse(["--model", base], f"`{key}`", value)
        score = ["eval", "--model", base, "--data", DATA, "--checkpoint", self.out / "checkpoints"]
        self.assert_failed(self.finish(self.start(*score)), "epsilon")

        same = config | {"n_inner": 4 * config["n_embd"], "use_cache": False}
        (base / "config.json").write_text(json.dumps(same, indent=7, sort_keys=True))
        weights = (base / "model.safetensors").read_bytes()
        (base / "model.safetensors").write_bytes(weights[:-4] + struct.pack("<f", 0.125))
        self.refuse([], "other weights", base)
        self.refuse(["--model", self.write_model()], "other weights")
        (base / "model.safetensors").write_bytes(weights)
        moved = base.rename(self.folder / "moved")
        self.assertEqual(len(self.resume("--steps", 2, "--model", moved).metrics), 2)

    def test_data_that_differs_by_one_byte_is_refused(self):
        text = self.folder / "long.txt"
        words = bytearray(b"some words " * 300_000)
        text.write_bytes(words)
        self.begin("--steps", 1, "--data", text)
        words[5000] ^= 1
        text.write_bytes(words)
        self.refuse([], f"other data than {text}")
        # A checkpoint knows it too.
        (self.out / "headrace-job.json").unlink()
        flags = ["--model", self.model, "--data", text, "--steps", 1]
        self.refuse(flags, "step-1", f"other data than {text}")


class RestartTest(ResumableTest):
    def test_a_restart_has_the_settings_of_the_launch(self):
        config = self.folder / "config.json"
        model_config = self.model / "config.json"
        original = model_config.read_text()
        config.write_text('{"optimizer": {"params": {"lr": 0.02}}}')
        flags = ["--config", config, "--stages", 2, "--save-every", 2]
        launcher = self.begin(*flags, "--max-restarts", 2)

        def edit():
            config.write_text('{"optimizer": {"params": {"lr": 0.5}}}')
            model_config.write_text(json.dumps(json.loads(original) | {"n_head": 1}))

        def remove():
            config.unlink()
            model_config.unlink()

        self.await_steps(launcher, 3)
        for number, disturb in enumerate([edit, remove], 1):
            disturb()
            os.kill(ranks_of(launcher)[1], signal.SIGKILL)
            self.wait_for(launcher, lambda n=number: f"restart {n}" in self.errors.read_text())
            self.await_steps(launcher)
        launcher.terminate()
        launcher.wait(PATIENCE)

        model_config.write_text(original)
        steps = ["--steps", self.logged_steps() + 1]
        expected = self.undisturbed(*steps, *settings("optimizer.params.lr=0.02"))
        self.assert_same_bits(self.run_job(*steps, "--resume"), expected)
