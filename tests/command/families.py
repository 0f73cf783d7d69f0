"""What the tests on tiny models of each family share."""

import json
import os
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

from support import CommandTest, read_lines

PYTHON = os.environ.get("HEADRACE_TEST_PYTHON") or sys.executable


def bits_of(out):
    metrics = [record | {"step_seconds": None} for record in read_lines(out / "metrics.jsonl")]
    files = [*out.glob("model/*.safetensors"), *out.glob("adapter/*.safetensors")]
    assert files
    return metrics, [file.read_bytes() for file in files]


class CasesTest(CommandTest):
    script = None  # The reference program, which makes the cases and checks jobs on them.

    @classmethod
    def reference(cls, action):
        command = [PYTHON, Path(__file__).with_name(cls.script), action, cls.root]
        result = subprocess.run(command, check=False, capture_output=True, text=True)
        if "ModuleNotFoundError" in result.stderr:
            raise unittest.SkipTest(f"{PYTHON} lacks PyTorch or PEFT; set HEADRACE_TEST_PYTHON")
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout.splitlines()[-1])

    @classmethod
    def setUpClass(cls):
        folder = tempfile.TemporaryDirectory()
        cls.addClassCleanup(folder.cleanup)
        cls.root = Path(folder.name)
        settings = cls.reference("make")
        cls.cases = sorted(cls.root.iterdir())
        config = {
            "train_batch_size": settings["step_records"],
            "train_micro_batch_size_per_gpu": 2,
            "gradient_clipping": 1,
            "optimizer": {"type": "AdamW", "params": settings["optimizer"]},
        }
        cls.config = cls.root / "config.json"
        cls.config.write_text(json.dumps(config))

    def command(self, case, out, *flags):
        files = ["--model", case / "model", "--data", case / "data.jsonl", "--config", self.config]
        return ["train", *files, "--no-shuffle", "--out", out, *flags]
