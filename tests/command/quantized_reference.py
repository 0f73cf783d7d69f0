"""Tiny models whose projections are rounded, and their LoRA training by `transformers` and PEFT.

Usage: quantized_reference.py make FOLDER | check FOLDER
As families_reference.py, but each case has a job's folder for each format.
"""

import json
import sys
from pathlib import Path

import families_reference as families
import peft
import torch
import transformers
from rounding import round_projections

FORMS = ("int8", "nf4")
GPT2 = {"model_type": "gpt2", "vocab_size": families.VOCABULARY, "n_positions": 64, "n_layer": 2}
GPT2 |= {"n_embd": 27, "n_head": 3, "attn_pdrop": 0, "embd_pdrop": 0, "resid_pdrop": 0}
GPT2 |= {"bos_token_id": 1, "eos_token_id": 2}

# Each has a config, the dtype of its file and its adapter's targets.
CASES = {
    "gpt2": (GPT2, torch.float32, ["c_attn", "c_proj"]),
    "llama": (families.SIZES | families.CASES["llama"], torch.float16, "all-linear"),
    "qwen3": (families.SIZES | families.CASES["qwen3"], torch.bfloat16, ["q_proj", "up_proj"]),
}


def make(folder, keys, dtype, targets):
    config = transformers.AutoConfig.for_model(**json.loads(json.dumps(keys)))
    model = transformers.AutoModelForCausalLM.from_config(config)
    for name, parameter in model.named_parameters():
        parameter.data += 0.15 * torch.randn_like(parameter)
        if name.endswith("1.mlp.down_proj.weight"):
            parameter.data[2:7] = 0  # As pruning leaves them: whole blocks of zeros.
    model.to(dtype).save_pretrained(folder / "model")
    lora = peft.LoraConfig(r=3, lora_alpha=5, init_lora_weights=False, target_modules=targets)
    peft.get_peft_model(model.float(), lora).save_pretrained(folder / "adapter")
    families.write_records(folder / "data.jsonl")


def check(folder, form):
    def load(adapter):
        base = round_projections(families.load(folder / "model"), form)
        return peft.PeftModel.from_pretrained(base, adapter, is_trainable=True).double()

    records = [json.loads(line) for line in (folder / "data.jsonl").read_text().splitlines()]
    model = load(folder / "adapter")
    found = {"tokens": families.greedy(model, [3, 1, 4, 1, 9])}
    found["losses"] = families.train(model, records)
    found["moved"] = families.distance(model, load(folder / "adapter"))
    found["error"] = families.distance(model, load(folder / form / "adapter"))
    merged = families.load(folder / form / "model")
    found["merged_error"] = families.distance(model.merge_and_unload(), merged)
    return found


def main():
    action, root = sys.argv[1], Path(sys.argv[2])
    torch.manual_seed(0)
    torch.set_num_threads(1)
    if action == "make":
        for name, case in CASES.items():
            make(root / name, *case)
        print(json.dumps({"optimizer": families.OPTIMIZER, "step_records": families.STEP_RECORDS}))
    else:
        found = {name: {form: check(root / name, form) for form in FORMS} for name in CASES}
        print(json.dumps(found))


if __name__ == "__main__":
    main()
