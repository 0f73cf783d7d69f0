"""A tiny Llama whose tokenizer gives each byte its own value as an id, and data for it."""

import json
import os
import shutil
import struct
import subprocess
import tempfile
import unittest
from pathlib import Path

from support import HEADRACE, CommandTest, Job

OWN_PYTHON = Path(os.environ["BUILD"]) / "libexec" / "headrace" / "python" / "bin" / "python"
PYTHON = os.environ.get("HEADRACE_TEST_PYTHON") or (str(OWN_PYTHON) if OWN_PYTHON.exists() else "")
needs_python = unittest.skipUnless(PYTHON, "no Python can tokenize; run scripts/install-hub")

START, END = 256, 257
CONFIG = {
    "model_type": "llama",
    "vocab_size": 260,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 2048,
    "initializer_range": 0.2,
    "eos_token_id": END,
}
TEMPLATE = (
    "{% for turn in messages %}<s>{{ turn.role }}:{{ turn.content }}</s>{% endfor %}"
    "{% if add_generation_prompt %}<s>assistant:{% endif %}"
)


def write_tokenizer(folder):
    # A byte-level vocabulary spells the bytes that are not visible with letters from 256 on.
    hidden = [*range(33), *range(127, 161), 173]
    spelling = [chr(256 + hidden.index(byte) if byte in hidden else byte) for byte in range(256)]
    by_bytes = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False}
    plain = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    tokenizer = {
        "version": "1.0",
        "added_tokens": [
            {"id": token, "content": text, "special": True} | plain
            for token, text in [(START, "<s>"), (END, "</s>")]
        ],
        "pre_tokenizer": by_bytes,
        "decoder": by_bytes,
        "model": {"type": "BPE", "vocab": dict(zip(spelling, range(256))), "merges": []},
    }
    settings = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "eos_token": "</s>",
        "chat_template": TEMPLATE,
    }
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))


def prompt_ids(question):
    return [START, *f"user:{question}".encode(), END, START, *b"assistant:"]


def chat(question, answer):
    turns = [("user", question), ("assistant", answer)]
    return {"messages": [{"role": role, "content": text} for role, text in turns]}


def chat_ids(question, answer):
    """What the template makes of `chat`."""
    prompt, reply = prompt_ids(question), [*answer.encode(), END]
    return {"input_ids": prompt + reply, "labels": [-100] * len(prompt) + reply}


PAIRS = [(f"{n} twice?", f"It is {2 * n}" + "!" * (n % 5)) for n in range(12)]


def write_records(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def header_of(path):
    """A safetensors file's tensors, without their values."""
    with path.open("rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
    header.pop("__metadata__", None)
    return header


def values_in(path):
    """Those of all of a safetensors file's tensors, in the order of their names."""
    contents = path.read_bytes()
    data = contents[8 + int.from_bytes(contents[:8], "little") :]
    values = []
    for _, tensor in sorted(header_of(path).items()):
        stored = data[slice(*tensor["data_offsets"])]
        if tensor["dtype"] == "BF16":
            stored = b"".join(b"\0\0" + stored[at : at + 2] for at in range(0, len(stored), 2))
        code = "<e" if tensor["dtype"] == "F16" else "<f"
        values += [value for (value,) in struct.iter_unpack(code, stored)]
    return values


class ChatTest(CommandTest):
    """Has `model`, in bf16, and PAIRS as `ids`. Python cannot be run until `allow_python`."""

    @classmethod
    def setUpClass(cls):
        scratch = tempfile.TemporaryDirectory()
        cls.addClassCleanup(scratch.cleanup)
        folder = Path(scratch.name)
        (folder / "config.json").write_text(json.dumps(CONFIG))
        write_tokenizer(folder)
        data = write_records(folder / "ids.jsonl", [chat_ids("a", "b")])
        flags = ["--model", folder, "--data", data, "--save-dtype", "bf16", "--out", folder / "out"]
        subprocess.run([HEADRACE, "train", *flags], check=True, stdout=subprocess.DEVNULL)
        cls.original = folder / "out" / "model"

    def setUp(self):
        super().setUp()
        self.model = shutil.copytree(self.original, self.folder / "base")
        self.ids = write_records(self.folder / "ids.jsonl", [chat_ids(*pair) for pair in PAIRS])
        self.environment = os.environ | {
            "HEADRACE_CACHE": str(self.folder / "cache"),
            "HEADRACE_PYTHON": str(self.folder / "python"),
            "HF_HOME": str(self.folder / "hugging-face"),
            "HF_HUB_CACHE": str(self.folder / "hugging-face" / "hub"),
            "HF_HUB_OFFLINE": "1",
        }

    def allow_python(self, first="true", python=PYTHON):
        """Through a script that runs `first`, and logs each task."""
        script = self.folder / "python"
        script.write_text(f'#!/bin/sh\necho "$3" >>"$0.log"\n{first}\nexec {python} "$@"\n')
        script.chmod(0o755)

    def python_tasks(self):
        return (self.folder / "python.log").read_text().split()

    def start(self, *arguments, **options):
        return super().start(*arguments, **{"env": self.environment} | options)

    def refuse(self, arguments, *phrases):
        result = self.finish(self.start(*arguments))
        self.assert_failed(result, *phrases)
        return result

    def usual(self, command, *flags):
        return [command, "--model", self.model, "--data", self.ids, *flags]

    def tune(self, out, *flags, **options):
        result = self.succeed(*self.usual("train", "--threads", 1, "--out", out, *flags), **options)
        return Job(self.folder / out, result)

    def loss(self, *flags):
        return json.loads(self.succeed(*self.usual("eval", "--json", *flags)).stdout)["loss"]

    def generate(self, *flags):
        return self.succeed("generate", "--model", self.model, "--threads", 1, *flags).stdout

    def adapter_bytes(self, out):
        return (self.folder / out / "adapter" / "adapter_model.safetensors").read_bytes()
