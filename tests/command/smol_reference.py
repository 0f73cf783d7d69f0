"""Usage: smol_reference.py MODEL CHATS ADAPTER PROMPT TOKENS

Prints what transformers and PEFT make of these in fp32, as JSON.
"""

import json
import sys

import torch
from peft import PeftModel
from rounding import round_projections
from transformers import AutoModelForCausalLM, AutoTokenizer

name, chats, adapter, question, most_tokens = sys.argv[1:]
tokenizer = AutoTokenizer.from_pretrained(name)
model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)


def ids_of(turns, **options):
    return tokenizer.apply_chat_template(turns, return_dict=True, **options)["input_ids"]


def record_of(turns):
    ids = ids_of(turns)
    labels = [-100] * len(ids)
    for index, turn in enumerate(turns):
        if turn["role"] == "assistant":
            start = len(ids_of(turns[:index], add_generation_prompt=True))
            end = len(ids_of(turns[: index + 1]))
            labels[start:end] = ids[start:end]
    return {"input_ids": ids, "labels": labels}


def score_of(model, record):
    weight = sum(label != -100 for label in record["labels"][1:])
    loss = model(**{key: torch.tensor([values]) for key, values in record.items()}).loss
    return {"sum": loss.item() * weight, "weight": weight}


def reply_of(model):
    prompt = torch.tensor(
        [ids_of([{"role": "user", "content": question}], add_generation_prompt=True)]
    )
    tokens = model.generate(
        input_ids=prompt,
        attention_mask=torch.ones_like(prompt),
        do_sample=False,
        max_new_tokens=int(most_tokens),
    )[0, prompt.shape[1] :].tolist()
    return {"text": tokenizer.decode(tokens, skip_special_tokens=True), "token_ids": tokens}


with open(chats) as lines, torch.no_grad():
    records = [record_of(json.loads(line)["messages"]) for line in lines]
    answers = {"records": records, "scores": [score_of(model, record) for record in records[:2]]}
    answers["reply"] = reply_of(model)
    answers["tuned_reply"] = reply_of(PeftModel.from_pretrained(model, adapter))
    answers["rounded_scores"] = {}
    for form in ("int8", "nf4"):
        model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
        answers["rounded_scores"][form] = score_of(round_projections(model, form), records[0])
print(json.dumps(answers))
