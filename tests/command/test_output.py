"""What a job leaves in its folder, and what it leaves alone."""

import os
import shutil

from resumable import checkpoints_in, settings
from support import DATA, HEADRACE, MODEL, ROOT, CommandTest, read_lines


def files_in(folder):
    paths = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths}


class OutputTest(CommandTest):
    def resume(self, job, *flags):
        inputs = ["--model", MODEL, "--data", DATA, "--out", job.out]
        return self.succeed("train", *inputs, "--resume", *flags)

    def test_each_finished_model_is_kept_once(self):
        job = self.train("--steps", 1, "--resume")
        model, superseded = job.out / "model", job.out / "superseded"
        (model / "README.md").write_text("my notes")
        first = files_in(model)
        self.resume(job, "--steps", 1)
        self.assertFalse(superseded.exists())
        self.assertIn(f"before in {superseded / 'model'}", self.resume(job, "--steps", 2).stdout)
        second = files_in(model)
        self.resume(job, "--steps", 2)
        self.resume(job, "--steps", 3)
        self.assertCountEqual(os.listdir(superseded), ["model", "model-2"])
        self.assertTrue(files_in(superseded / "model") == first != second)
        self.assertTrue(files_in(superseded / "model-2") == second != files_in(model))
        self.assertEqual((model / "README.md").read_text(), "my notes")

    def test_a_finished_job_leaves_nothing_unfinished(self):
        job = self.train("--steps", 1, "--resume")
        for name in [
            "checkpoints/000002-step-7.partial/shard-00000.safetensors",
            "model.0123abcd.partial/config.json",
            "model/model.safetensors.0123abcd.partial",
            "superseded/model.0123abcd.partial/config.json",
            "report.html.0123abcd.partial",
            "notes.partial",
        ]:
            (job.out / name).parent.mkdir(parents=True, exist_ok=True)
            (job.out / name).touch()
        self.resume(job, "--steps", 1)
        self.assertEqual(list(job.out.rglob("*.partial")), [job.out / "notes.partial"])

    def test_each_job_has_its_own_curves(self):
        monitors = settings("csv_monitor.enabled=true", "tensorboard.enabled=true")
        monitors += settings('tensorboard.output_path=""')
        for steps, job in [(n, self.train("--steps", n, "--resume", *monitors)) for n in (3, 1)]:
            folder = job.out / "DeepSpeedJobName"
            lines = (folder / "Train_Samples_train_loss.csv").read_text().splitlines()
            self.assertEqual(len(lines), 1 + steps)
            self.assertEqual(len(list(folder.glob("events*"))), 1)
            self.assertEqual(list(folder.glob("*eval*")), [])

    def test_the_model_takes_its_tokenizer_along(self):
        base = shutil.copytree(MODEL, self.folder / "base")
        (base / "additional_chat_templates").mkdir()
        carried = {
            name: os.urandom(1_100_000 if name == "tokenizer.json" else 9)
            for name in [
                *["tokenizer.json", "tokenizer_config.json", "vocab.json", "merges.txt"],
                *["special_tokens_map.json", "added_tokens.json", "generation_config.json"],
                *["spiece.model", "chat_template.jinja", "additional_chat_templates/tool.jinja"],
            ]
        }
        # As in the hub's cache, the folder holds only relative links.
        for number, (name, contents) in enumerate(carried.items()):
            blob = self.folder / f"blob{number}"
            blob.write_bytes(contents)
            (base / name).symlink_to(os.path.relpath(blob, (base / name).parent))
        (base / "pytorch_model.bin").write_text("stale weights")
        (base / "README.md").write_text("of another model")

        model = self.train("--model", base, "--steps", 1, "--stages", 2).out / "model"
        for blob in self.folder.glob("blob*"):
            blob.unlink()
        saved = files_in(model)
        self.assertCountEqual(saved, [*carried, "config.json", "model.safetensors"])
        self.assertTrue(carried.items() <= saved.items())


class DemoTest(CommandTest):
    def test_it_loses_no_work(self):
        """In a checkout whose build is done."""
        for name in ("scripts", "build/cli"):
            (self.folder / name).mkdir(parents=True)
        demo = shutil.copy(ROOT / "scripts" / "demo", self.folder / "scripts")
        for name in ("build", "install-hub"):
            (self.folder / "scripts" / name).symlink_to(shutil.which("true"))
        (self.folder / "build" / "cli" / "headrace").symlink_to(HEADRACE)
        (self.folder / "samples").symlink_to(ROOT / "samples")
        (self.folder / "book.txt").write_text("some words " * 30)
        brief = ["book.txt", "--seq-len", 4, "--steps", 1, "--save-every", 1]

        self.succeed(*brief, program=demo)
        first = files_in(self.folder / "out" / "demo")
        self.assert_failed(self.finish(self.start(*brief, "--stepz", program=demo)), "--stepz")
        self.succeed(*brief, "--out", "mine", program=demo)
        self.succeed(*brief, program=demo)
        self.succeed("--resume", "--steps", 2, program=demo)

        self.assertTrue(files_in(self.folder / "out" / "demo") == first)
        self.assertCountEqual(os.listdir(self.folder / "out"), ["demo", "demo-2"])
        self.assertEqual(len(checkpoints_in(self.folder / "mine")), 1)
        self.assertEqual(len(read_lines(self.folder / "out" / "demo-2" / "metrics.jsonl")), 2)
