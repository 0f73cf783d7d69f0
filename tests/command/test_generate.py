"""`headrace generate`, with a tiny model that has learned one reply by heart."""

import json

from resumable import settings
from tiny_chat import END, ChatTest, chat_ids, needs_python, prompt_ids, write_records

REPLY = "Grüß 水車 🌊"
TOKENS = [*REPLY.encode(), END]
IDS = ["--prompt-ids", ",".join(map(str, prompt_ids("Hé?")))]


class GenerateTest(ChatTest):
    def learn_the_reply(self):
        write_records(self.ids, [chat_ids("Hé?", REPLY)])
        self.tune("out", "--steps", 60, *settings("optimizer.params.lr=0.01"))
        self.model = self.folder / "out" / "model"

    def test_ids_are_continued_to_the_end_token_on_any_stages(self):
        self.learn_the_reply()
        self.assertEqual(self.generate(*IDS), ",".join(map(str, TOKENS)) + "\n")
        printed = self.generate(*IDS, "--stages", 3, "--json", "--max-new-tokens", 4)
        self.assertEqual(json.loads(printed), {"text": None, "token_ids": TOKENS[:4]})

    @needs_python
    def test_text_goes_through_the_template_and_comes_out_in_whole_characters(self):
        self.learn_the_reply()
        self.allow_python()
        self.assertEqual(self.generate("--prompt", "Hé?", "--stages", 2), REPLY + "\n")
        self.assertEqual(self.python_tasks(), ["converse"])
        # This ends within a character.
        raw = ["--raw", "--prompt", "<s>user:Hé?</s><s>assistant:Gr", "--max-new-tokens", 6]
        self.assertEqual(
            json.loads(self.generate(*raw, "--json")),
            {"text": "üß \N{REPLACEMENT CHARACTER}", "token_ids": TOKENS[2:8]},
        )

    def test_sampling_follows_the_seed(self):
        def sample(*flags):
            return self.generate(*IDS, "--max-new-tokens", 12, *flags)

        drawn = sample("--temperature", 1, "--seed", 3)
        self.assertEqual(sample("--top-p", 1, "--seed", 3, "--stages", 2), drawn)
        self.assertNotEqual(sample("--temperature", 1, "--seed", 4), drawn)
        self.assertEqual(sample("--temperature", 1, "--top-p", 1e-6), sample())

    def test_a_model_of_bytes_needs_no_tokenizer(self):
        (self.folder / "text").write_text("abcdefg" * 100)
        flags = ["--data", "text", "--seq-len", 16, "--steps", 40]
        self.tune(
            "out",
            "--model",
            self.write_model(vocab_size=256),
            *flags,
            "--set",
            "optimizer.params.lr=0.01",
        )
        flags = ["--model", "out/model", "--prompt", "cde", "--max-new-tokens", 5]
        self.assertEqual(self.generate(*flags), "fgabc\n")

    def test_bad_input_is_named(self):
        for flags, phrase in [
            ([], "--prompt"),
            (["--prompt-ids", "1,x"], '"x"'),
            (["--prompt-ids", ""], "no token"),
            (["--prompt-ids", "260", "--stages", 2], "vocabulary"),
            ([*IDS, "--temperature", -1], "temperature"),
            ([*IDS, "--top-p", 2], "top-p"),
            ([*IDS, "--model", self.write_model()], "no weights"),
            (["--prompt", "a", "--stages", 2], "HEADRACE_PYTHON"),
        ]:
            with self.subTest(flags):
                self.refuse(["generate", "--model", self.model, *flags], phrase)
        (self.model / "tokenizer.json").unlink()
        self.refuse(["generate", "--model", self.model, "--prompt", "a"], "tokenizer.json")
