"""One of two ranks: trains Hugging Face's models. Rank 0 also trains them whole, to compare."""

import copy
import json
from pathlib import Path

import torch
import transformers
from headrace.torch import Combination, initialize, report_metric, split

STEPS, MICRO_BATCHES, ROWS, LENGTH, VOCABULARY = 3, 4, 2, 12, 61
IGNORED = -100
CONFIG = {
    "train_batch_size": MICRO_BATCHES * ROWS,
    "train_micro_batch_size_per_gpu": ROWS,
    "optimizer": {"type": "SGD", "params": {"lr": 0.5, "momentum": 0.9}},
}

torch.manual_seed(0)
ids = torch.randint(VOCABULARY, (STEPS, MICRO_BATCHES * ROWS, LENGTH))
lengths = torch.randint(2, LENGTH + 1, (STEPS, MICRO_BATCHES * ROWS, 1))
mask = torch.arange(LENGTH) < lengths
labels = ids.masked_fill(~mask, IGNORED)


def sgd(parameters):
    return torch.optim.SGD(parameters, **CONFIG["optimizer"]["params"])


def train_whole(model):
    """By the model's own forward and loss, on each step's rows at once."""
    optimizer, losses = sgd(model.parameters()), []
    for step in range(STEPS):
        loss = model(
            input_ids=ids[step], attention_mask=mask[step].long(), labels=labels[step]
        ).loss
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        losses.append(loss.item())
    return losses


def micro_batches():
    for x, y in zip(ids.flatten(0, 1).split(ROWS), labels.flatten(0, 1).split(ROWS), strict=True):
        yield {"input_ids": x, "labels": y}


def language_loss(outputs, batch):
    tokens = (batch["labels"][:, 1:] != IGNORED).sum()
    total = outputs.loss * tokens
    report_metric("CrossEntropy", total, tokens)
    report_metric("Perplexity", total, tokens, Combination.EXP_OF_MEAN)
    return total, tokens


def compare(name, original, settings, reentrant, optimizer=None):
    model, whole, forwards = copy.deepcopy(original), copy.deepcopy(original), []
    if reentrant is not None:
        model.gradient_checkpointing_enable({"use_reentrant": reentrant})
    net = split(model, num_stages=2, loss_fn=language_loss, partition_method="uniform")
    engine, *_ = initialize(model=net, config=CONFIG | settings, optimizer=optimizer)
    model.transformer.h[0].mlp.register_forward_pre_hook(lambda *_: forwards.append(name))
    data = micro_batches()
    losses = [engine.train_batch(data).item() for _ in range(STEPS)]
    forwards_a_micro_batch = len(forwards) / (STEPS * MICRO_BATCHES)
    engine.eval_batch(micro_batches())
    weights = engine.gather_parameters()
    if engine.global_rank != 0:
        return

    def differences(other):
        return [(weights[n] - weight).abs().max().item() for n, weight in other.named_parameters()]

    findings = {
        "losses": losses,
        "plain_losses": train_whole(whole),
        "largest_miss": max(differences(whole)),
        "smallest_change": min(differences(original)),
        "forwards_a_micro_batch": forwards_a_micro_batch,
    }
    Path(f"{name}.json").write_text(json.dumps(findings))


sizes = {"vocab_size": VOCABULARY, "n_layer": 4, "n_head": 4, "initializer_range": 0.1}
sizes |= {"use_cache": False, "bos_token_id": 0, "eos_token_id": 0}
no_dropout = {"attn_pdrop": 0, "embd_pdrop": 0, "resid_pdrop": 0}
gpt2 = transformers.GPT2LMHeadModel(transformers.GPT2Config(n_embd=32, **sizes, **no_dropout))
bloom = transformers.BloomForCausalLM(transformers.BloomConfig(hidden_size=32, **sizes))

wandb = {"enabled": True, "project": "pipes", "group": "tests"}
compare("gpt2", gpt2, {"wandb": wandb, "headrace": {"schedule": "zb-v"}}, reentrant=False)
compare("gpt2-reentrant", gpt2, {"headrace": {"schedule": "zb-h1"}}, reentrant=True, optimizer=sgd)
compare("bloom", bloom, {"headrace": {"schedule": "dualpipe-v"}}, reentrant=False, optimizer=sgd)
compare("bloom-by-interval", bloom, {"pipeline": {"activation_checkpoint_interval": 2}}, None)
