"""The samples that train the real SmolLM2, against plain PyTorch, and killed and resumed."""

import json
import os
import signal
import subprocess
import sys

from support import BINDING, DEADLINE, ROOT, TESTS, Test, has, needs

PACKAGES = "torch", "transformers", "peft", "datasets"

if has(*PACKAGES):
    import peft
    import torch
    import transformers
    from safetensors.torch import load_file
    from torch_support import assert_close, assert_same_bits

    transformers.utils.logging.disable_progress_bar()

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"


def read_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


@needs(*PACKAGES)
class SamplesTest(Test):
    def setUp(self):
        super().setUp()
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(NAME)
        self.base = transformers.AutoModelForCausalLM.from_pretrained(NAME, dtype="float32")
        torch.manual_seed(0)
        self.model = peft.get_peft_model(
            self.base, peft.LoraConfig(r=16, target_modules="all-linear")
        )

    def log_probabilities(self, messages):
        """Of the assistant's tokens, which are found by this model's own delimiters."""
        text = self.tokenizer.apply_chat_template(messages, tokenize=False)
        ids, is_answer = [], []
        for turn in text.split("<|im_start|>")[1:]:
            role, content = turn.split("\n", 1)
            head, body = map(self.tokenizer.encode, (f"<|im_start|>{role}\n", content))
            ids += head + body
            is_answer += [False] * len(head) + [role == "assistant"] * len(body)
        ids = torch.tensor(ids)
        places = torch.tensor(is_answer).nonzero()[:, 0]
        logits = self.model(input_ids=ids[None], logits_to_keep=places - 1).logits[0]
        return logits.log_softmax(1).gather(1, ids[places, None])[:, 0]

    def run_sample(self, name, records):
        """Gives the records of each step."""
        data = self.folder / "data.jsonl"
        data.write_text("".join(json.dumps(record) + "\n" for record in records))
        own = {"OMP_NUM_THREADS": "1", "HF_HUB_OFFLINE": "1", "HF_DATASETS_CACHE": str(self.folder)}
        sample = BINDING / "examples" / name
        command = [sys.executable, TESTS / "sample_runs.py", sample, data, self.folder]
        options = {"capture_output": True, "text": True, "timeout": DEADLINE}
        done = subprocess.run(command, env=os.environ | own, check=False, **options)
        self.assertEqual(done.returncode, 0, done.stderr)
        killed, resumed = json.loads(done.stdout)
        exits = killed["exits"], resumed["exits"]
        self.assertEqual(exits, ([1, -signal.SIGKILL], [0, 0]), done.stderr)
        steps = killed["steps"]
        self.assertEqual((len(steps), resumed["steps"]), (3, steps[2:]))
        self.assertCountEqual([row for step in steps for row in step["rows"]], range(len(records)))
        assert_same_bits(self.saved("out/adapter"), self.saved("undisturbed"))
        return [[records[row] for row in step["rows"]] for step in steps]

    def saved(self, folder):
        return load_file(self.folder / folder / "adapter_model.safetensors")

    def assert_as_plain(self, steps, loss_of, rate):
        def adapter():
            state = peft.get_peft_model_state_dict(self.model)
            return {name: weight.detach().clone() for name, weight in state.items()}

        trained = [weight for weight in self.model.parameters() if weight.requires_grad]
        optimizer, before = torch.optim.AdamW(trained, rate, weight_decay=0), adapter()
        expected = []
        for records in steps:
            optimizer.zero_grad()
            loss = loss_of(records)
            loss.backward()
            torch.nn.utils.clip_grad_norm_(trained, 1)
            optimizer.step()
            expected.append(loss.item())
        log = read_lines(self.folder / "out" / "metrics.jsonl")
        assert_close([line["loss"] for line in log], expected)
        saved, after = self.saved("out/adapter"), adapter()
        self.assertEqual(saved.keys(), after.keys())
        # Adam magnifies the rounding of a gradient near zero, so single elements may differ.
        for name, weight in after.items():
            miss, update = (saved[name] - weight).norm(), (weight - before[name]).norm()
            self.assertLess(miss, update / 100, name)

    def test_lora_on_conversations(self):
        lines = (BINDING / "examples" / "lora.py").read_text().splitlines()
        self.assertLessEqual(sum(map(bool, lines)), 25)
        chats = read_lines(ROOT / "samples" / "chats.jsonl")
        longest = max(chats, key=lambda chat: len(chat["messages"]))
        steps = self.run_sample("lora.py", [*chats[:8], longest])

        def loss_of(records):
            return -torch.cat([self.log_probabilities(chat["messages"]) for chat in records]).mean()

        self.assert_as_plain(steps, loss_of, 1e-3)

    def test_dpo(self):
        steps = self.run_sample("dpo.py", read_lines(ROOT / "samples" / "preferences.jsonl")[:5])

        def reward(prompt, answer):
            chat = [{"role": "user", "content": prompt}, {"role": "assistant", "content": answer}]
            with torch.no_grad(), self.model.disable_adapter():
                reference = self.log_probabilities(chat).sum()
            return 0.1 * (self.log_probabilities(chat).sum() - reference)

        def loss_of(pairs):
            gaps = [
                reward(pair["prompt"], pair["chosen"]) - reward(pair["prompt"], pair["rejected"])
                for pair in pairs
            ]
            return -torch.stack(gaps).sigmoid().log().mean()

        self.assert_as_plain(steps, loss_of, 2e-4)
