"""A job that version 0.1 stopped goes on as 0.1 would have: same rows, masks and moments."""

import json
import os
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

FILES = Path(__file__).resolve().parent / "0.1" / "files"
SAVED_STEP = 7

EXACT_FIELDS = ("step", "samples", "tokens", "weight", "skipped")
ROUNDED_FIELDS = ("loss", "perplexity", "grad_norm", "lr")

# Leaves room for another CPU's last bits. A lost moment or another shuffle is far outside it.
TOLERANCE = 1e-4


def read_records(path: Path) -> list[dict[str, float]]:
    return [json.loads(line) for line in path.read_text("utf-8").splitlines()]


class StoredJobTest(unittest.TestCase):
    def check_resume(self, *layout: str) -> None:
        answers = read_records(FILES / "undisturbed.jsonl")
        with tempfile.TemporaryDirectory() as folder:
            out = shutil.copytree(FILES / "job", Path(folder, "job"))
            inputs = ["--model", "untrained", "--data", "text.txt", "--config", "job.json"]
            flags = [*inputs, *layout, "--steps", str(len(answers)), "--resume", "--out", str(out)]
            subprocess.run([os.environ["HEADRACE"], "train", *flags], cwd=FILES, check=True)
            records = read_records(out / "metrics.jsonl")

        # Their times show that the earlier steps were kept, and not trained again.
        self.assertEqual(records[:SAVED_STEP], read_records(FILES / "job" / "metrics.jsonl"))
        for record, answer in zip(records, answers, strict=True):
            for field in EXACT_FIELDS + ROUNDED_FIELDS:
                room = TOLERANCE * answer[field] if field in ROUNDED_FIELDS else 0
                where = f"{field} of step {answer['step']}"
                self.assertAlmostEqual(record[field], answer[field], delta=room, msg=where)

    def refusal_without_config(self, data: bytes) -> bytes:
        with tempfile.TemporaryDirectory() as folder:
            out = shutil.copytree(FILES / "job", Path(folder, "job"))
            text = Path(folder, "text.txt")
            text.write_bytes(data)
            flags = ["--model", "untrained", "--data", str(text), "--resume", "--out", str(out)]
            command = [os.environ["HEADRACE"], "train", *flags]
            attempt = subprocess.run(command, cwd=FILES, check=False, capture_output=True)
        self.assertEqual(attempt.returncode, 1)
        return attempt.stderr

    def test_it_refuses_other_data(self) -> None:
        edited = b"?" + (FILES / "text.txt").read_bytes()[1:]
        self.assertIn(b"other data", self.refusal_without_config(edited))

    def test_it_refuses_to_go_on_at_the_default_rate(self) -> None:
        same = (FILES / "text.txt").read_bytes()
        self.assertIn(b"began at a learning rate", self.refusal_without_config(same))

    def test_it_goes_on_with_other_stages(self) -> None:
        self.check_resume("--stages", "1")

    def test_it_goes_on_with_other_replicas(self) -> None:
        self.check_resume("--replicas", "2", "--set", "zero_optimization.stage=1")


if __name__ == "__main__":
    unittest.main()
