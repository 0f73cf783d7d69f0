"""Fine-tunes SmolLM2 on conversations: torchrun --nproc-per-node 2 lora.py CHATS.jsonl OUT"""

import sys

from datasets import Dataset
from headrace.torch import Job, from_pretrained, initialize
from peft import LoraConfig
from transformers import AutoTokenizer, DataCollatorForSeq2Seq, set_seed


def label_answers(messages: list[dict[str, str]]) -> dict[str, list[int]]:
    labels: list[int] = []
    for turn in (i for i, message in enumerate(messages) if message["role"] == "assistant"):
        prompt = tokenizer.apply_chat_template(messages[:turn], add_generation_prompt=True)
        ids = tokenizer.apply_chat_template(messages[: turn + 1]).input_ids
        labels += [-100] * (len(prompt.input_ids) - len(labels)) + ids[len(prompt.input_ids) :]
    return {"input_ids": ids, "labels": labels}


set_seed(0)
name, out = "HuggingFaceTB/SmolLM2-135M-Instruct", sys.argv[2]
tokenizer = AutoTokenizer.from_pretrained(name)
chats = Dataset.from_json(sys.argv[1]).map(label_answers, input_columns="messages")
model = from_pretrained(name, LoraConfig(r=16, target_modules="all-linear"), dtype="float32")
config = {"train_batch_size": 4, "train_micro_batch_size_per_gpu": 2, "steps_per_print": 1}
adamw = {"type": "AdamW", "params": {"lr": 1e-3}}
engine, *_ = initialize(model=model, config=config | {"optimizer": adamw})
with Job(engine, out, chats, collate_fn=DataCollatorForSeq2Seq(tokenizer), save_every=2) as job:
    for task in job:
        job.run(task)
engine.save_pretrained(f"{out}/adapter")
