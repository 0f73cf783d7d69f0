"""Direct preference optimization: torchrun --nproc-per-node 2 dpo.py PREFERENCES.jsonl OUT"""

import sys
from typing import Any

from datasets import Dataset
from headrace.torch import Job, from_pretrained, initialize
from peft import LoraConfig
from torch import Tensor, tensor
from torch.nn.functional import cross_entropy, logsigmoid
from transformers import AutoTokenizer, DataCollatorForSeq2Seq, set_seed

BETA = 0.1


def tokenize(prompt: str, answer: str) -> dict[str, list[int]]:
    chat = [{"role": "user", "content": prompt}, {"role": "assistant", "content": answer}]
    start = len(tokenizer.apply_chat_template(chat[:1], add_generation_prompt=True).input_ids)
    ids = tokenizer.apply_chat_template(chat).input_ids
    return {"input_ids": ids, "labels": [-100] * start + ids[start:]}


def collate(pairs: list[dict[str, Any]]) -> dict[str, Tensor]:
    """The chosen answers come first, and then the rejected."""
    rows = [tokenize(pair["prompt"], pair[key]) for key in ("chosen", "rejected") for pair in pairs]
    batch = DataCollatorForSeq2Seq(tokenizer)(rows)
    return {**batch, "reference": tensor([pair.get("reference", 0.0) for pair in pairs])}


def margins(outputs: Any, batch: dict[str, Tensor]) -> Tensor:
    """By how much each chosen answer's log-probability exceeds the rejected one's."""
    logits, labels = outputs.logits[:, :-1], batch["labels"][:, 1:]
    losses = cross_entropy(logits.flatten(0, 1), labels.flatten(), reduction="none")
    chosen, rejected = losses.view_as(labels).sum(1).chunk(2)
    return rejected - chosen


def dpo_loss(outputs: Any, batch: dict[str, Tensor]) -> tuple[Tensor, int]:
    losses = -logsigmoid(BETA * (margins(outputs, batch) - batch["reference"]))
    return losses.sum(), len(losses)


set_seed(0)
name, out = "HuggingFaceTB/SmolLM2-135M-Instruct", sys.argv[2]
tokenizer = AutoTokenizer.from_pretrained(name)
lora = LoraConfig(r=16, target_modules="all-linear")
model = from_pretrained(name, lora, dtype="float32", loss_fn=dpo_loss)
config = {"train_batch_size": 2, "train_micro_batch_size_per_gpu": 1, "steps_per_print": 1}
adamw = {"type": "AdamW", "params": {"lr": 2e-4}}
engine, *_ = initialize(model=model, config=config | {"optimizer": adamw})

pairs = Dataset.from_json(sys.argv[1])
with model.disable_adapter():
    pairs = pairs.add_column("reference", engine.predict(pairs, margins, collate).tolist())
with Job(engine, out, pairs, collate_fn=collate, save_every=2) as job:
    for task in job:
        job.run(task)
engine.save_pretrained(f"{out}/adapter")
