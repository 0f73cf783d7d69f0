"""Trains every causal language model that `transformers` can build small, whole and on three stages.

Usage: sweep_models.py [MODEL_TYPE…]. It takes some minutes, so CI does not run it. It fails if a
split model trains to other losses or weights without an error, or if under 80% work.
"""

import copy
import itertools
import multiprocessing
import re
import sys
import warnings
from collections import Counter

import torch
import transformers
from headrace.torch import SplitError, split
from small_models import MICRO_BATCHES, RATE, start, train
from support import on_ranks
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

VOCABULARY, MOST_WEIGHTS, SECONDS, STAGES = 256, 30_000_000, 120, 3

# Each key that a config has gets the value of the first pattern that matches it.
SIZES = {
    r".*(dropout|pdrop|layerdrop|jitter|drop_path).*": 0.0,
    r"(.*_)?vocab_size(_per_layer_input)?": VOCABULARY,
    r"(pad|bos|eos|sep|cls|mask|unk|decoder_start)_token_id": 1,
    r"num_(hidden_|decoder_|encoder_)?layers|n_layers?|(en|de)coder_layers|num_blocks|depth": 4,
    r"hidden_size|d_model|n_embd|(word_)?emb(ed|edding)?_(proj_)?(dim|size)|dim": 64,
    r".*(intermediate_size|ffn_dim|ffn_hidden_size).*|d_ff|dff|n_inner|d_inner": 32,
    r".*num_key_value_heads|num_kv_heads": 4,
    r"(.*_)?attention_heads|n_heads?|num_heads": 4,
    r"(global_|swa_|v_|swa_v_|linear_.*)?head_dim|d_head|kv_channels": 16,
    r"rotary_dim|qk_(rope|nope)_head_dim": 8,
    r"(q|kv)_lora_rank|hidden_size_per_layer_input|mamba_chunk_size|chunk_size": 16,
    r"(num|n)_(local_|routed_)?experts|moe_num_experts": 4,
    r"num_experts_per_tok(en)?|moe_k|moe_topk|top_k_experts": 2,
    r"n_groups?|topk_group|mamba_n_groups|first_k_dense_replace": 1,
    r"num_kv_shared_layers": 0,
    r"mamba_n_heads|mamba_num_heads|mamba_d_state|ssm_state_size|state_size": 8,
    r"mamba_d_head|mamba_head_dim": 16,
    r"sliding_window|linear_num_.*heads": 4,
    r"expand|n_shared_experts": 1,
    r"init_std": 0.02,
}
# Where a config does not take all of those, it may take all but some.
EXCEPTIONS = ["", ".*head_dim", "head_dim|.*layers?", ".*heads?|.*head_dim", ".*layers?"]


def small_settings(config, exceptions, fills_in):
    settings = {}
    for key, default in config.to_dict().items():
        if key in config.sub_configs and getattr(config, key) is not None:
            part = getattr(config, key)
            settings[key] = small_settings(part, exceptions, fills_in) | {
                "model_type": part.model_type
            }
        elif key in ("is_decoder", "output_router_logits"):
            settings[key] = True
        elif isinstance(default, int | float | None) and not re.fullmatch(exceptions, key):
            sizes = (size for pattern, size in SIZES.items() if re.fullmatch(pattern, key))
            is_wanted = default is not None or (fills_in and not key.endswith("_id"))
            if (
                is_wanted
                and not isinstance(default, bool)
                and (size := next(sizes, None)) is not None
            ):
                settings[key] = size if default is None else type(default)(size)
    return settings


def made_up_batches():
    random = torch.Generator().manual_seed(1)
    batches = []
    for index in range(2 * MICRO_BATCHES):
        ids = torch.randint(8, VOCABULARY // 2, (1 + index % 2, 6 + index % 3), generator=random)
        mask = torch.ones_like(ids)
        mask[1:, slice(-2, None) if index % 4 == 1 else slice(2)] = 0
        labels = ids.masked_fill(mask == 0, -100)
        batches.append({"input_ids": ids, "attention_mask": mask, "labels": labels})
    return batches


def labels_of_loss(model, batch):
    """How many labels the loss is a mean of: the first column's too, if it depends on them."""
    other = batch["labels"].clone()
    other[0, 0] += 1
    with torch.no_grad():
        losses = [
            copy.deepcopy(model)(**batch | {"labels": labels}, use_cache=False).loss
            for labels in (batch["labels"], other)
        ]
    shift = int(torch.equal(*losses))
    return lambda batch: (batch["labels"][:, shift:] != -100).sum()


def train_whole(model, batches):
    model = copy.deepcopy(model).train()
    count = labels_of_loss(model, batches[0])
    optimizer, losses = torch.optim.SGD(model.parameters(), lr=RATE), []
    for begin in range(0, len(batches), MICRO_BATCHES):
        step = batches[begin : begin + MICRO_BATCHES]
        optimizer.zero_grad()
        total = 0.0
        for batch in step:
            loss = model(**batch, use_cache=False).loss * count(batch)
            loss.backward()
            total += loss.item()
        labels = sum(map(count, step)).item()
        for weight in model.parameters():
            if weight.grad is not None:
                weight.grad /= labels
        optimizer.step()
        losses.append(total / labels)
    return losses, {name: weight.detach() for name, weight in model.named_parameters()}


def build_and_train(model_type, batches):
    """Gives a small model and what it trains to, or else None and the reasons."""
    reasons = []
    for exceptions, fills_in in itertools.product(EXCEPTIONS, [False, True]):
        try:
            kind = transformers.CONFIG_MAPPING[model_type]
            config = kind(**small_settings(kind(), exceptions, fills_in))
            with torch.device("meta"):
                hollow = transformers.AutoModelForCausalLM.from_config(copy.deepcopy(config))
            if hollow.num_parameters() > MOST_WEIGHTS:
                raise ValueError("it is too large")
            torch.manual_seed(0)
            model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float32)
            losses, weights = train_whole(model, batches)
        except Exception as error:  # noqa: BLE001 (A config may be refused in any way.)
            reasons.append(str(error))
            continue
        if all(weight.isfinite().all() for weight in weights.values()):
            return model, (losses, weights)
    return None, "; ".join(reason[:100] for reason in dict.fromkeys(reasons))


def judge(model_type):
    batches = made_up_batches()
    model, expected = build_and_train(model_type, batches)
    if model is None:
        return "not built", expected

    def rank(world):
        engine = start(world, modules[world.rank], STAGES)
        return train(engine, batches), engine.gather_parameters()

    try:
        modules = [split(copy.deepcopy(model), partition_method="uniform") for _ in range(STAGES)]
        losses, weights = on_ranks(STAGES, rank)[0]
    except SplitError as error:
        return "refused", str(error)
    except Exception as error:  # noqa: BLE001
        return "fails", f"{type(error).__name__}: {error}"
    try:
        found = losses, {name: weights[name] for name in expected[1]}
        torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-5)
    except AssertionError as error:
        return "WRONG", str(error)
    return "works", ""


def main():
    warnings.simplefilter("ignore")
    verdicts = Counter()
    for model_type in sys.argv[1:] or MODEL_FOR_CAUSAL_LM_MAPPING_NAMES:
        # In a process of its own, since a config may ask for any amount of memory or time.
        with multiprocessing.get_context("fork").Pool(1) as pool:
            try:
                verdict, reason = pool.apply_async(judge, [model_type]).get(SECONDS)
            except multiprocessing.TimeoutError:
                verdict, reason = "fails", f"it took over {SECONDS} s"
        verdicts[verdict] += 1
        print(f"{model_type:32} {verdict:10} {' '.join(reason.split())[:300]}", flush=True)
    built = verdicts.total() - verdicts["not built"]
    print(f"transformers {transformers.__version__}: {built} built, {dict(verdicts)}")
    return verdicts["WRONG"] > 0 or verdicts["works"] < 0.8 * built


if __name__ == "__main__":
    transformers.LlamaForCausalLM, transformers.AutoModelForCausalLM  # noqa: B018 (Imported once.)
    sys.exit(main())
