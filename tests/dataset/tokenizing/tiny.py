"""Tiny tokenizers, and a test case that reads what is written through the library's data set."""

import ctypes
import json
import os
import sys
import tempfile
import unittest
from pathlib import Path

# The command runs without it too.
sys.modules["torch"] = None
os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")

import records
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers
from transformers import PreTrainedTokenizerFast

CORPUS = [
    "The miller opens the gate, and the water turns the wheel.\n\n\nQuestion: why? Answer: grain.",
    "user assistant system: one two three; four five six.\n\n\n",
] * 3
SPECIAL = ["<s>", "</s>", "<|start|>", "<|end|>", "<|done|>"]
TURNS = (
    "{% for m in messages %}<|start|>{{ m.role }}\n{{ m.content }}<|end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant\n{% endif %}"
)


def byte_level():
    """Like GPT-2's: nothing is added to a text."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.post_processor = processors.ByteLevel(trim_offsets=True)
    tokenizer.decoder = decoders.ByteLevel()
    return trained(tokenizer, pre_tokenizers.ByteLevel.alphabet())


def sentence_piece():
    """Like Llama 2's: a text begins with a token and a space, and tokens may span words."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 0)])
    tokenizer.decoder = decoders.Sequence([decoders.Replace("▁", " "), decoders.Fuse()])
    return trained(tokenizer, list(map(chr, range(10, 127))))


def trained(tokenizer, alphabet):
    trainer = trainers.BpeTrainer(
        vocab_size=len(alphabet) + 70,
        special_tokens=SPECIAL,
        initial_alphabet=alphabet,
        show_progress=False,
    )
    tokenizer.train_from_iterator(CORPUS, trainer)
    return tokenizer


def turns(*contents):
    roles = ("user", "assistant")
    return [{"role": roles[i % 2], "content": each} for i, each in enumerate(contents)]


def json_lines(rows):
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)


LIBRARY = ctypes.CDLL(os.environ["HEADRACE_MODELS"])


def call(name, *arguments):
    function = getattr(LIBRARY, "headrace_dataset_" + name)
    function.restype = ctypes.c_int64
    return function(*(ctypes.c_int64(each) if type(each) is int else each for each in arguments))


def check(error):
    if error:
        LIBRARY.headrace_error_message.restype = ctypes.c_char_p
        raise records.DataError(LIBRARY.headrace_error_message(ctypes.c_void_p(error)).decode())


def read_back(path, positions=1 << 16):
    data = ctypes.c_void_p()
    check(call("open", bytes(path), 1 << 20, positions, 0, ctypes.byref(data)))
    try:
        room = call("predictions", data) + 1
        ids, labels = (ctypes.c_int64 * room)(), (ctypes.c_int64 * room)()
        length = ctypes.c_int64()
        rows = []
        for row in range(call("rows", data)):
            check(call("read_row", data, row, ids, labels, room, ctypes.byref(length)))
            rows.append((ids[: length.value], labels[: length.value]))
        return rows
    finally:
        call("free", data)


class TokenizingCase(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)
        self.use(byte_level(), TURNS)

    def use(self, backend, template, **settings):
        self.model = Path(tempfile.mkdtemp(dir=self.folder))
        self.tokenizer = PreTrainedTokenizerFast(
            tokenizer_object=backend,
            eos_token="<|end|>",
            pad_token="<|end|>",
            chat_template=template,
            **settings,
        )
        self.tokenizer.save_pretrained(self.model)

    def tokenize(self, contents, name="data.jsonl", data_format=None, **limits):
        if isinstance(contents, list):
            contents = json_lines(contents)
        data = self.folder / name
        data.write_bytes(contents.encode() if isinstance(contents, str) else contents)
        records.tokenize(str(self.model), str(data), data_format, str(self.folder / "tokens"))
        return read_back(self.folder / "tokens", **limits)

    def marked(self, row):
        """The text of a row, with its labelled tokens in «»."""
        text, run, was_labelled = "", [], False
        for token, label in [*zip(*row, strict=True), (None, None)]:
            self.assertIn(label, (token, -100))
            if token is None or (label != -100) != was_labelled:
                decoded = self.tokenizer.decode(run)
                text += f"«{decoded}»" if was_labelled else decoded
                run, was_labelled = [], not was_labelled
            run.append(token)
        return text

    def assert_refused(self, contents, *phrases, **options):
        with self.assertRaises(records.DataError) as caught:
            self.tokenize(contents, **options)
        for phrase in phrases:
            self.assertIn(phrase, str(caught.exception))
