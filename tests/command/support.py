"""What the tests of the command share. Meson says where the programs are."""

import json
import os
import re
import struct
import subprocess
import tempfile
import time
import unittest
from pathlib import Path

HEADRACE = os.environ["HEADRACE"]
ROOT = Path(__file__).resolve().parents[2]
REFERENCE = ROOT / "tests" / "reference"
MODEL = REFERENCE / "model"
DATA = REFERENCE / "data.safetensors"
LOST_RANK_STATUS = 75

# Only a hang takes this long.
PATIENCE = 200

FORMATS = {"F32": "f", "I64": "q", "I32": "i", "U16": "H", "U8": "B"}


def read_tensors(path):
    """Gives {name: (shape, flat values)}."""
    contents = Path(path).read_bytes()
    (length,) = struct.unpack_from("<Q", contents)
    header, data = json.loads(contents[8 : 8 + length]), memoryview(contents[8 + length :])
    header.pop("__metadata__", None)
    return {
        name: (t["shape"], data[slice(*t["data_offsets"])].cast(FORMATS[t["dtype"]]).tolist())
        for name, t in header.items()
    }


def write_tables(path, dtype="I64", **tables):
    """Writes each list of rows as a tensor."""
    header, data = {}, b""
    for name, rows in tables.items():
        values = [value for row in rows for value in row]
        packed = struct.pack(f"<{len(values)}{FORMATS[dtype]}", *values)
        offsets = [len(data), len(data) + len(packed)]
        header[name] = {"dtype": dtype, "shape": [len(rows), len(rows[0])], "data_offsets": offsets}
        data += packed
    text = json.dumps(header).encode()
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)
    return path


def reference_rows():
    """The reference data's ids and labels, as lists of rows."""
    tensors = read_tensors(DATA)
    return tuple(
        [values[start : start + length] for start in range(0, len(values), length)]
        for (_, length), values in (tensors["input_ids"], tensors["labels"])
    )


def read_lines(path):
    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    return [json.loads(line, parse_constant=refuse) for line in path.read_text().splitlines()]


def column(records, name):
    return [record[name] for record in records]


def code_blocks(page: str, language: str) -> list[str]:
    """A page's blocks of code in that language. Its path starts at the root of the checkout."""
    text = (ROOT / page).read_text("utf-8")
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


def children_of(pid):
    found = []
    for path in Path("/proc").glob("[0-9]*"):
        facts = status_of(path.name)
        if facts and int(facts[1]) == pid:
            found.append(int(path.name))
    return found


def status_of(pid):
    """The fields of /proc/PID/stat from the state on, or None if there is no such process."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    except OSError:
        return None


def is_running(pid):
    facts = status_of(pid)
    return facts is not None and facts[0] not in "ZX"


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        if time.monotonic() > deadline:
            raise AssertionError("waited in vain")
        time.sleep(0.01)


class Job:
    """A finished training job."""

    def __init__(self, out, process):
        self.out, self.stdout, self.stderr = out, process.stdout, process.stderr
        self.metrics = read_lines(out / "metrics.jsonl")
        self.weights = out / "model" / "model.safetensors"

    def bits(self):
        """All that must not depend on the layout."""
        return [
            record | {"step_seconds": None} for record in self.metrics
        ], self.weights.read_bytes()


class CommandTest(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)
        self.jobs = 0

    def start(self, *arguments, program=HEADRACE, **options):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options
        options.setdefault("cwd", self.folder)
        process = subprocess.Popen([program, *map(str, arguments)], **options)
        self.addCleanup(process.__exit__, None, None, None)
        self.addCleanup(process.kill)
        return process

    def finish(self, process):
        stdout, stderr = process.communicate(timeout=PATIENCE)
        return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)

    def succeed(self, *arguments, **options):
        result = self.finish(self.start(*arguments, **options))
        self.assertEqual(result.returncode, 0, result.stderr)
        return result

    def assert_failed(self, result, *phrases):
        """With one message, which has every phrase."""
        self.assertNotEqual(result.returncode, 0)
        self.assertRegex(result.stderr, r"\Aheadrace: [^\n]+\n\Z")
        for phrase in phrases:
            self.assertIn(str(phrase), result.stderr)

    def train(self, *flags, launcher=(), **options):
        """Trains the reference model on its data, unless the flags name others."""
        self.jobs += 1
        out = self.folder / f"out{self.jobs}"
        usual = ["--model", MODEL, "--data", DATA, "--threads", 1, "--out", out]
        return Job(out, self.succeed(*launcher, "train", *usual, *flags, **options))

    def evaluate(self, *flags):
        usual = ["--model", MODEL, "--data", DATA, "--threads", 1, "--json"]
        return json.loads(self.succeed("eval", *usual, *flags).stdout)

    def assert_same_bits(self, job, other):
        (metrics, weights), (other_metrics, other_weights) = job.bits(), other.bits()
        self.assertEqual(metrics, other_metrics)
        self.assertTrue(weights == other_weights, "the weights differ")

    def write_model(self, **changes):
        """The reference model's config.json, changed, and no weights."""
        folder = Path(tempfile.mkdtemp(dir=self.folder))
        config = json.loads((MODEL / "config.json").read_text()) | changes
        (folder / "config.json").write_text(json.dumps(config))
        return folder
