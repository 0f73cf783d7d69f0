"""The programs that come with the command, and the command once installed."""

import json
import os
import shutil
import subprocess
from pathlib import Path

from support import DATA, MODEL, REFERENCE, ROOT, CommandTest

CONFIG = REFERENCE / "adamw" / "ds_config.json"


class SamplesTest(CommandTest):
    def test_the_gpt2_sample_does_what_the_command_does(self):
        sample = os.environ["TRAIN_GPT2_SAMPLE"]
        result = self.succeed("launch", "-n", 2, "--", sample, MODEL, DATA, CONFIG, "saved")
        job = self.train("--config", CONFIG, "--no-shuffle")
        lines = [f"step {record['step']} loss {record['loss']:f}" for record in job.metrics]
        self.assertEqual(result.stdout.splitlines(), lines)
        saved = self.folder / "saved" / "model.safetensors"
        self.assertTrue(saved.read_bytes() == job.weights.read_bytes(), "the weights differ")

    def check_own_stage(self, output):
        # These are of y = 3x without its noise, which the model, starting as y = x, misses by 1.54.
        losses = [float(line.split()[-1]) for line in output.splitlines()]
        self.assertEqual(len(losses), 8)
        self.assertLess(losses[-1], 0.005)

    def test_the_hand_written_stages_learn_the_same_on_any_ranks(self):
        sample = os.environ["OWN_STAGE_SAMPLE"]
        alone = self.succeed("launch", "-n", 1, "--", sample, "alone", 40).stdout
        self.check_own_stage(alone)
        self.assertEqual(self.succeed("launch", "-n", 3, "--", sample, "three", 40).stdout, alone)

    def test_the_benchmarks_mlp_learns(self):
        settings = ["train_micro_batch_size_per_gpu=1", "gradient_accumulation_steps=8"]
        program = [os.environ["MLP_BENCHMARK"], 4, 16, 20, "optimizer.type=AdamW", *settings]
        run = json.loads(self.succeed("launch", "-n", 2, "--", *program).stdout)
        self.assertEqual(len(run["seconds"]), 20)
        self.assertLess(run["losses"][-1], 0.8 * run["losses"][0])

    def test_the_benchmarks_other_hosts_get_what_they_sent(self):
        # Each checks what arrives, and fails if that is wrong.
        bench = Path(os.environ["BUILD"]) / "bench"
        settings = ["optimizer.type=SGD", "train_micro_batch_size_per_gpu=1"]
        for program, *arguments in [
            ("activations", "evaluate", 1 << 20, 3, "gradient_accumulation_steps=20"),
            ("activations", "train", 1 << 20, 3, "gradient_accumulation_steps=20"),
            ("all_reduce", 3_000_001, 3, "headrace.replicas=2"),
        ]:
            with self.subTest(program, arguments=arguments):
                job = self.succeed("launch", "-n", 2, "--", bench / program, *arguments, *settings)
                seconds = json.loads(job.stdout.splitlines()[0])
                self.assertEqual([each > 0 for each in seconds], [True] * 3)

    def test_the_demos_model_and_config_learn(self):
        model = ROOT / "samples" / "tiny-gpt2"
        job = self.train(
            *["--model", model, "--config", model / "ds_config.json", "--stages", 2],
            *["--data", ROOT / "docs" / "command.md", "--seq-len", 4, "--steps", 8],
        )
        self.assertEqual(job.stderr, "")
        self.assertLess(job.metrics[-1]["loss"], job.metrics[0]["loss"] - 0.2)

    def test_an_installation_runs_from_any_prefix(self):
        staged, moved = self.folder / "staged", self.folder / "moved"
        install = ["meson", "install", "-C", os.environ["BUILD"], "--no-rebuild", "--destdir"]
        subprocess.run([*install, staged], check=True, stdout=subprocess.DEVNULL)
        [command] = staged.rglob("bin/headrace")
        shutil.move(command.parents[1], moved)
        environment = {name: value for name, value in os.environ.items() if "LD_" not in name}
        installed = self.train("--stages", 2, program=moved / "bin" / "headrace", env=environment)
        self.assert_same_bits(installed, self.train())

        if os.environ["SANITIZER"] != "none":
            return  # A program would have to be built with the same sanitizers.
        [package] = moved.rglob("headrace.pc")
        flags = subprocess.check_output(
            ["pkg-config", f"--define-variable=prefix={moved}", "--cflags", "--libs", package],
            text=True,
        ).split()
        program = self.folder / "own-stage"
        subprocess.run(["cc", ROOT / "samples" / "own_stage.c", "-o", program, *flags], check=True)
        trainer = [program, self.folder / "own", "40"]
        self.check_own_stage(subprocess.check_output(trainer, env=environment, text=True))
