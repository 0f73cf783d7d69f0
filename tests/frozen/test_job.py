"""A job that a release stopped goes on as that release would have: same rows, masks, moments."""

import json
import os
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

HERE = Path(__file__).resolve().parent

EXACT_FIELDS = ("step", "samples", "tokens", "weight", "skipped")
ROUNDED_FIELDS = ("loss", "perplexity", "grad_norm", "lr")

# Leaves room for another CPU's last bits. A lost moment or another shuffle is far outside it.
TOLERANCE = 1e-4


def read_records(path: Path) -> list[dict[str, float]]:
    return [json.loads(line) for line in path.read_text("utf-8").splitlines()]


class StoredJobTest(unittest.TestCase):
    """Works in a copy of a release's files, since a resume changes them."""

    release: str

    def setUp(self) -> None:
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.files = shutil.copytree(HERE / self.release / "files", Path(folder.name, "files"))

    def attempt(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        command = [os.environ["HEADRACE"], *arguments]
        return subprocess.run(command, cwd=self.files, check=False, capture_output=True, text=True)

    def output(self, *arguments: str) -> str:
        done = self.attempt(*arguments)
        self.assertEqual(done.returncode, 0, done.stderr)
        return done.stdout

    def check_resume(self, out: str, answers_file: str, *flags: str) -> None:
        answers = read_records(self.files / answers_file)
        saved = read_records(self.files / out / "metrics.jsonl")
        self.output("train", *flags, "--steps", str(len(answers)), "--resume", "--out", out)
        records = read_records(self.files / out / "metrics.jsonl")

        # Their times show that the earlier steps were kept, and not trained again.
        self.assertEqual(records[: len(saved)], saved)
        for record, answer in zip(records, answers, strict=True):
            for field in EXACT_FIELDS + ROUNDED_FIELDS:
                room = TOLERANCE * answer[field] if field in ROUNDED_FIELDS else 0
                where = f"{field} of step {answer['step']}"
                self.assertAlmostEqual(record[field], answer[field], delta=room, msg=where)


class FirstReleaseTest(StoredJobTest):
    release = "0.1"
    inputs = ("--model", "untrained", "--data", "text.txt")

    def check_layout(self, *layout: str) -> None:
        self.check_resume("job", "undisturbed.jsonl", *self.inputs, "--config", "job.json", *layout)

    def refusal_without_config(self) -> str:
        done = self.attempt("train", *self.inputs, "--resume", "--out", "job")
        self.assertEqual(done.returncode, 1)
        return done.stderr

    def test_it_refuses_other_data(self) -> None:
        text = self.files / "text.txt"
        text.write_bytes(b"?" + text.read_bytes()[1:])
        self.assertIn("other data", self.refusal_without_config())

    def test_it_refuses_to_go_on_at_the_default_rate(self) -> None:
        self.assertIn("began at a learning rate", self.refusal_without_config())

    def test_it_goes_on_with_other_stages(self) -> None:
        self.check_layout("--stages", "1")

    def test_it_goes_on_with_other_replicas(self) -> None:
        self.check_layout("--replicas", "2", "--set", "zero_optimization.stage=1")


class SecondReleaseTest(StoredJobTest):
    release = "0.2"
    # The jobs have recorded all their settings, but these files have moved.
    inputs = ("--model", "base", "--data", "records.jsonl", "--eval-data", "records.jsonl")

    def check_job(self, name: str, *layout: str) -> None:
        self.check_resume(name, f"answers/{name}.jsonl", *self.inputs, *layout)

    def check_loss(self, answer: float, *model: str) -> None:
        score = json.loads(self.output("eval", *model, "--data", "records.jsonl", "--json"))
        self.assertAlmostEqual(score["loss"], answer, delta=TOLERANCE * answer)

    def test_a_job_goes_on_with_other_replicas(self) -> None:
        layout = "--stages", "1", "--replicas", "2", "--set", "zero_optimization.stage=1"
        self.check_job("full", *layout)

    def test_adapters_go_on_over_the_same_quantized_weights(self) -> None:
        self.check_job("int8")
        self.check_job("nf4", "--stages", "1")

    def test_a_saved_model_and_a_saved_adapter_open(self) -> None:
        # These are the losses that `transformers` and PEFT give.
        self.check_loss(3.43920433, "--model", "full/model")
        self.check_loss(3.96251012, "--model", "base", "--adapter", "nf4/adapter")

    def test_the_logs_make_a_report(self) -> None:
        self.output("report", "full")
        self.assertIn("Stage 1", (self.files / "full" / "report.html").read_text("utf-8"))

    def test_a_hosts_jobs_and_config_open(self) -> None:
        subprocess.run([os.environ["HEADRACE_CLIENT_0_2"]], cwd=self.files, check=True)


if __name__ == "__main__":
    unittest.main()
