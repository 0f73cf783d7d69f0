"""Tiny models of each family, and their training in float64 by `transformers` and PEFT.

Usage: families_reference.py make FOLDER | check FOLDER
`make` writes a folder for each case, with model/, adapter/ and data.jsonl. `check` trains each case
itself, and prints how far the jobs in its folders full/ and lora/ are from that.
"""

import json
import random
import sys
from pathlib import Path

import peft
import torch
import transformers

STEPS = 5
STEP_RECORDS = 6
VOCABULARY = 61
OPTIMIZER = {"lr": 3e-3, "betas": (0.9, 0.95), "eps": 1e-6, "weight_decay": 0.1}
SIZES = {
    "vocab_size": VOCABULARY,
    "hidden_size": 30,
    "intermediate_size": 43,
    "num_hidden_layers": 3,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "head_dim": 10,
    "max_position_embeddings": 64,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
ORIGINAL = {"original_max_position_embeddings": 16, "factor": 4.0}

# Half of them are written as `transformers` 4 wrote them.
CASES = {
    "llama": {
        "model_type": "llama",
        "attention_bias": True,
        "mlp_bias": True,
        "pad_token_id": 5,
        "rope_theta": 500.0,
        "rope_scaling": {"rope_type": "llama3", "low_freq_factor": 0.5, "high_freq_factor": 2.0}
        | ORIGINAL,
    },
    "llama-tied": {"model_type": "llama", "tie_word_embeddings": True, "pad_token_id": 5},
    "mistral": {
        "model_type": "mistral",
        "sliding_window": 7,
        "num_key_value_heads": 1,
        "rope_parameters": {"rope_type": "linear", "factor": 2.5, "rope_theta": 300.0},
    },
    "qwen2": {
        "model_type": "qwen2",
        "use_sliding_window": True,
        "sliding_window": 19,
        "max_window_layers": 1,
        "rope_theta": 200.0,
        "rope_scaling": {"type": "yarn"} | ORIGINAL,
    },
    "qwen3": {
        "model_type": "qwen3",
        "tie_word_embeddings": True,
        "attention_bias": True,
        "head_dim": 14,
        "use_sliding_window": True,
        "sliding_window": 5,
        "layer_types": ["sliding_attention", "full_attention", "sliding_attention"],
        "rope_parameters": {"rope_type": "yarn", "rope_theta": 100.0, "beta_fast": 2.0}
        | {"mscale": 2.0, "mscale_all_dim": 0.5, "truncate": False}
        | ORIGINAL,
    },
}
ADAPTERS = {
    "llama": {"target_modules": "all-linear"},
    "llama-tied": {"target_modules": ["q_proj", "v_proj"], "layers_to_transform": [1, 2]},
    "mistral": {"target_modules": "all-linear", "use_rslora": True},
    "qwen2": {"target_modules": ["k_proj", "gate_proj", "down_proj"]},
    "qwen3": {"target_modules": "all-linear"},
}


def load(folder):
    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float64)


def load_adapted(folder, adapter):
    return peft.PeftModel.from_pretrained(load(folder), adapter, is_trainable=True).double()


def write_records(path):
    numbers = random.Random(1)
    with path.open("w") as file:
        for _ in range(STEPS * STEP_RECORDS):
            ids = numbers.choices(range(VOCABULARY), k=numbers.randint(2, 50))
            labels = [token if numbers.random() < 0.6 else -100 for token in ids]
            print(json.dumps({"input_ids": ids, "labels": labels}), file=file)


def make(folder, name):
    keys = SIZES | CASES[name]
    config = transformers.AutoConfig.for_model(**json.loads(json.dumps(keys)))
    model = transformers.AutoModelForCausalLM.from_config(config)
    for parameter in model.parameters():
        parameter.data += 0.15 * torch.randn_like(parameter)
    model.bfloat16().save_pretrained(folder / "model", max_shard_size="20KB")
    (folder / "model" / "config.json").write_text(json.dumps(keys | {"torch_dtype": "bfloat16"}))

    lora = peft.LoraConfig(r=3, lora_alpha=5, init_lora_weights=False, **ADAPTERS[name])
    peft.get_peft_model(model.float(), lora).save_pretrained(folder / "adapter")
    write_records(folder / "data.jsonl")


def train(model, records):
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(parameters, **OPTIMIZER)
    losses = []
    for first in range(0, len(records), STEP_RECORDS):
        total, count = 0, 0
        for record in records[first : first + STEP_RECORDS]:
            logits = model(torch.tensor([record["input_ids"]])).logits[0, :-1]
            labels = torch.tensor(record["labels"][1:])
            total += torch.nn.functional.cross_entropy(logits, labels, reduction="sum")
            count += int((labels != -100).sum())
        optimizer.zero_grad()
        (total / count).backward()
        torch.nn.utils.clip_grad_norm_(parameters, 1)
        optimizer.step()
        losses.append(total.item() / count)
    return losses


def distance(model, other):
    theirs = other.state_dict()
    assert theirs.keys() == model.state_dict().keys()
    return max((own - theirs[name]).abs().max().item() for name, own in model.state_dict().items())


def greedy(model, prompt):
    tokens = model.generate(torch.tensor([prompt]), max_new_tokens=30, do_sample=False)
    return tokens[0, len(prompt) :].tolist()


def check(folder):
    records = [json.loads(line) for line in (folder / "data.jsonl").read_text().splitlines()]
    base = folder / "model"
    full, adapted = load(base), load_adapted(base, folder / "adapter")
    found = {"tokens": greedy(adapted, [3, 1, 4, 1, 9])}
    found["full_losses"] = train(full, records)
    found["full_moved"] = distance(full, load(base))
    found["full_error"] = distance(full, load(folder / "full" / "model"))
    found["lora_losses"] = train(adapted, records)
    found["lora_moved"] = distance(adapted, load_adapted(base, folder / "adapter"))
    found["lora_error"] = distance(adapted, load_adapted(base, folder / "lora" / "adapter"))
    found["merged_error"] = distance(adapted.merge_and_unload(), load(folder / "lora" / "model"))
    return found


def main():
    action, root = sys.argv[1], Path(sys.argv[2])
    torch.manual_seed(0)
    torch.set_num_threads(1)
    if action == "make":
        for name in CASES:
            make(root / name, name)
        print(json.dumps({"optimizer": OPTIMIZER, "step_records": STEP_RECORDS}))
    else:
        print(json.dumps({name: check(root / name) for name in CASES}))


if __name__ == "__main__":
    main()
