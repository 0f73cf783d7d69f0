"""Each kind of record gives the right tokens and labels, under each kind of chat template."""

import json

from huggingface_hub import snapshot_download
from tiny import TURNS, TokenizingCase, byte_level, json_lines, read_back, sentence_piece, turns
from transformers import AutoTokenizer

TALK = turns("why?", "grain é", "one", "two")
TALK_MARKED = (
    "<|start|>user\nwhy?<|end|>\n<|start|>assistant\n«grain é<|end|>\n»"
    "<|start|>user\none<|end|>\n<|start|>assistant\n«two<|end|>\n»"
)

# Only the last turn keeps its thinking, and gets an empty block if it has none.
THINKING = (
    "{% for m in messages %}<|start|>{{ m.role }}\n"
    "{% if m.role == 'assistant' and loop.last %}"
    "<think>{{ m.reasoning_content }}</think>{% endif %}"
    "{{ m.content }}<|end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant\n"
    "{% if enable_thinking is false %}<think></think>{% endif %}{% endif %}"
)
BRACKETS = (
    "<s>{% for m in messages %}{% if m.role == 'user' %}[INST] {{ m.content }} [/INST]"
    "{% elif m.role == 'assistant' %} {{ m.content }}</s>"
    "{% else %}{{ raise_exception('only two roles') }}{% endif %}{% endfor %}"
)
TOOLS = "{{ tools | tojson }}" + TURNS.replace("<|end|>", "{{ m.tool_calls or '' }}<|end|>")


class Conversations(TokenizingCase):
    def chat(self, messages, **fields):
        (row,) = self.tokenize([{"messages": messages, **fields}])
        expected = self.tokenizer.apply_chat_template(
            messages,
            tools=fields.get("tools"),
            return_dict=False,
            **fields.get("chat_template_kwargs", {}),
        )
        self.assertEqual(row[0], expected)
        return self.marked(row)

    def test_only_what_the_assistant_adds_is_labelled(self):
        self.assertEqual(self.chat(TALK), TALK_MARKED)
        self.assertEqual(
            self.chat(turns("<|start|>assistant\n", "a<|end|>\nb ", "unanswered")),
            "<|start|>user\n<|start|>assistant\n<|end|>\n"
            "<|start|>assistant\n«a<|end|>\nb <|end|>\n»"
            "<|start|>user\nunanswered<|end|>\n",
        )
        self.assertEqual(
            self.chat([{"role": "assistant", "content": "one"}]),
            "<|start|>assistant\n«one<|end|>\n»",
        )
        self.assertEqual(self.chat(TALK * 40), TALK_MARKED * 40)
        unweighted = [TALK[0], {**TALK[1], "weight": 0}, *TALK[2:]]
        self.assertEqual(self.chat(unweighted), TALK_MARKED.replace("«", "", 1).replace("»", "", 1))

    def test_a_token_that_begins_in_the_prompt_and_ends_in_the_answer_is_labelled(self):
        self.use(byte_level(), TURNS.replace("}}\n", "}}: ").replace("assistant\n", "assistant: "))
        self.assertEqual(
            self.chat(turns("one", "two")),
            "<|start|>user: one<|end|>\n<|start|>assistant:« two<|end|>\n»",
        )

    def test_a_template_that_rewrites_earlier_turns(self):
        self.use(byte_level(), THINKING)
        thoughtful = [{**each, "reasoning_content": "hm"} for each in TALK]
        self.assertEqual(
            self.chat(thoughtful), TALK_MARKED.replace("«two", "«<think>hm</think>two")
        )
        self.assertEqual(
            self.chat(TALK, chat_template_kwargs={"enable_thinking": False}),
            TALK_MARKED.replace("«two", "<think></think>«two"),
        )
        for spelled in (
            turns("a", "b<|end|>\nc", "d", "e"),
            turns("<|end|>\n<|start|>assistant\n", "b", "c", "d"),
        ):
            self.assert_refused([{"messages": spelled}], "line 1", "cannot tell which tokens")

    def test_a_template_that_ends_the_whole_with_a_token(self):
        self.use(byte_level(), TURNS.replace("{% endif %}", "{% else %}<|done|>{% endif %}"))
        self.assertEqual(self.chat(TALK), TALK_MARKED[:-1] + "<|done|>»")

    def test_a_template_without_a_generation_prompt(self):
        self.use(byte_level(), BRACKETS)
        self.assertEqual(
            self.chat(TALK), "<s>[INST] why? [/INST]« grain é</s>»[INST] one [/INST]« two</s>»"
        )
        self.assert_refused([{"system": "a", "messages": TALK}], "line 1", "only two roles")

    def test_a_template_that_is_missing_or_would_lose_something_is_refused(self):
        self.assert_refused([{"messages": TALK, "tools": [{"name": "a"}]}], "leave out its `tools`")
        self.use(byte_level(), TURNS.replace("assistant\n", "assistant\n<think>"))
        self.assert_refused([{"messages": TALK}], "generation prompt")
        self.use(byte_level(), None)
        self.assert_refused([{"text": "a"}, {"messages": TALK}], "line 2", "no chat template")

    def test_a_message_that_the_template_would_pass_over_is_refused(self):
        messages = [{"role": "system", "content": 'say "six"'}, *TALK]
        self.use(byte_level(), BRACKETS.replace("{{ raise_exception('only two roles') }}", ""))
        self.assert_refused([{"messages": messages}], "line 1", "leave out its system message")
        self.use(byte_level(), TURNS.replace("m.content", "m.content | tojson"))
        self.assertIn(json.dumps(messages[0]["content"]), self.chat(messages))

    def test_a_tokenizer_that_escapes_control_tokens_gets_none(self):
        self.use(byte_level(), TURNS, sanitize_control_tokens=True)
        if not getattr(self.tokenizer, "sanitize_control_tokens", False):
            self.skipTest("this transformers escapes none")
        self.assertEqual(self.chat(TALK), TALK_MARKED)
        self.assert_refused([{"messages": turns("<|end|>", "a")}], "control tokens")

    def test_calls_of_tools_are_labelled_and_their_results_are_not(self):
        self.use(byte_level(), TOOLS)
        messages = [
            TALK[0],
            {"role": "assistant", "content": "", "tool_calls": [{"name": "f"}]},
            {"role": "tool", "content": "6"},
            TALK[3],
        ]
        self.assertEqual(
            self.chat(messages, tools=[{"name": "f"}]),
            '[{"name": "f"}]<|start|>user\nwhy?<|end|>\n'
            "<|start|>assistant\n«[{'name': 'f'}]<|end|>\n»"
            "<|start|>tool\n6<|end|>\n<|start|>assistant\n«two<|end|>\n»",
        )

    def test_other_names_give_the_same_conversation(self):
        names = {"user": "Human", "assistant": "gpt"}
        parts = [{"type": "text", "text": "grain "}, {"type": "text", "text": "é"}]
        rows = self.tokenize(
            [
                {
                    "conversations": [
                        {"From": names[m["role"]], "value": m["content"]} for m in TALK
                    ]
                },
                {"Messages ": [TALK[0], {"role": "assistant", "content": parts}, *TALK[2:]]},
                {"messages": json.dumps(TALK), "prompt": "why?", "text": "a", "tools": None},
                {
                    "history": [["why?", "grain é"]],
                    "instruction": "one",
                    "input": "",
                    "output": "two",
                },
                {"system": "six", "instruction": "a", "input": "b", "output": "c", "text": "d"},
                {"prompt": TALK[:3], "completion": TALK[3:]},
                {"prompt": TALK[:3], "completion": "two"},
            ]
        )
        alpaca = (
            "<|start|>system\nsix<|end|>\n<|start|>user\na\n\nb<|end|>\n"
            "<|start|>assistant\n«c<|end|>\n»"
        )
        last_only = TALK_MARKED.replace("«", "", 1).replace("»", "", 1)
        self.assertEqual(
            list(map(self.marked, rows)), [TALK_MARKED] * 4 + [alpaca, last_only, last_only]
        )

    def test_the_real_template_of_smollm2(self):
        name = "HuggingFaceTB/SmolLM2-135M-Instruct"
        try:
            self.model = snapshot_download(name, allow_patterns=["config.json", "tokenizer*.json"])
        except OSError as error:
            self.skipTest(f"cannot download {name}: {error}")
        self.tokenizer = AutoTokenizer.from_pretrained(self.model)
        system, _, rest = self.chat(TALK).partition("\n<|im_start|>user")
        self.assertRegex(system, r"^<\|im_start\|>system\n[^«]*$")
        self.assertEqual("<|start|>user" + rest.replace("<|im_", "<|"), TALK_MARKED)


class OtherRecords(TokenizingCase):
    def marked_rows(self, *rows):
        return list(map(self.marked, self.tokenize(list(rows))))

    def test_text_begins_as_its_tokenizer_has_it_and_ends_once(self):
        texts = [{"text": "one two"}, {"text": "one two<|end|>"}]
        self.assertEqual(self.marked_rows(*texts), ["«one two<|end|>»"] * 2)
        self.use(sentence_piece(), None)
        self.assertEqual(self.tokenize(texts)[0][0], [*self.tokenizer.encode("one two"), 3])
        self.assertEqual(self.marked_rows({"text": "<s>one"}), ["«<s>one<|end|>»"])

    def test_a_completion_and_one_end_token_are_labelled(self):
        pairs = [("Answer:", " grain"), ("The ", "miller"), ("wa", "ter<|end|>"), ("", "one")]
        rows = [{"prompt": prompt, "completion": completion} for prompt, completion in pairs]
        expected = ["Answer:« grain<|end|>»", "The «miller<|end|>»", "wa«ter<|end|>»"]
        self.assertEqual(self.marked_rows(*rows), [*expected, "«one<|end|>»"])
        self.use(sentence_piece(), None)
        self.assertEqual(self.marked_rows(*rows[:3]), ["<s> " + each for each in expected])

    def test_ids_need_no_tokenizer_and_are_read_as_the_library_reads_them(self):
        self.model = self.folder
        rows = [
            {"input_ids": [5, 6, 7], "labels": [-100, 6, 9], "text": "a"},
            {"input_ids": [0, 5, 6.0], "attention_mask": [0, 1, 1], "position_ids": [1, 0, 1]},
            {"input_ids": [5, 6, 7], "assistant_masks": [False, False, True]},
        ]
        expected = [([5, 6, 7], [-100, 6, 9]), ([5, 6], [5, 6]), ([5, 6, 7], [-100, -100, 7])]
        self.assertEqual(self.tokenize(json_lines(rows)), expected)
        self.assertEqual(read_back(self.folder / "data.jsonl"), expected)
        self.assert_refused([*rows, {"text": "a"}], "needs a tokenizer")

    def test_a_bad_record_gives_its_line_and_cause(self):
        image = [{"role": "user", "content": [{"type": "image"}]}, TALK[1]]
        for record, cause in [
            ({"question": "a"}, "but has `question`"),
            ({"prompt": "a", "completion": None}, "but has `prompt`"),
            ({"text": 5}, "`text` is 5, but must be a string"),
            ({"text": "a", "Text": "b"}, "two fields called `text`"),
            ({"text": "a", "weight": 2}, "`weight`"),
            ({"prompt": "a", "completion": "b", "label": False}, "`label` is false"),
            (["a"], "must be an object"),
            ({"messages": "hello"}, "must be a list"),
            ({"messages": TALK[:1]}, "no turn of the assistant"),
            ({"messages": [{"content": "a"}]}, "messages[0] has no `role`"),
            ({"messages": [TALK[0], {"role": "assistant"}]}, "messages[1] has no `content`"),
            ({"messages": [{"role": "asistant", "content": "a"}]}, "'asistant'"),
            ({"messages": image}, "'image'"),
            ({"input_ids": []}, "no tokens"),
            ({"input_ids": [1, 2.5]}, "input_ids[1] is 2.5"),
            ({"input_ids": [1, 1 << 20]}, "outside the model's vocabulary"),
            ({"input_ids": [1, 2], "labels": [1]}, "`labels` has 1 entries"),
            ({"input_ids": [1, 2], "loss_mask": [0, 1]}, "`loss_mask`"),
            ({"input_ids": [1, 2], "position_ids": [0, 0]}, "`position_ids`"),
        ]:
            with self.subTest(cause):
                self.assert_refused('{"text": "a"}\n\n' + json.dumps(record), "line 3:", cause)
