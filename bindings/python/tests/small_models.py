"""Small random models of `transformers`, batches for them, and plain training to judge by."""

import copy

import torch
import transformers
from headrace.torch import initialize

transformers.utils.logging.set_verbosity_error()
transformers.utils.logging.disable_progress_bar()
torch.set_num_threads(1)

VOCABULARY, RATE, MICRO_BATCHES = 48, 0.1, 4

_ENCODER = {
    "vocab_size": VOCABULARY,
    "hidden_size": 16,
    "intermediate_size": 24,
    "num_hidden_layers": 3,
    "num_attention_heads": 2,
    "initializer_range": 0.2,
}
_DECODER = _ENCODER | {"num_key_value_heads": 1, "head_dim": 8}
_GEMMA = _DECODER | {
    "sliding_window": 3,
    "layer_types": ["sliding_attention", "full_attention", "sliding_attention"],
    "final_logit_softcapping": 2.0,
}
_NO_DROPOUT = {"hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0}

CONFIGS = {
    "LlamaForCausalLM": _DECODER | {"tie_word_embeddings": True},
    "Qwen3ForCausalLM": _DECODER,
    "Gemma2ForCausalLM": _GEMMA | {"attn_implementation": "eager", "attn_logit_softcapping": 1.0},
    "Gemma3ForCausalLM": _GEMMA,
    "MixtralForCausalLM": _DECODER
    | {"num_local_experts": 4, "output_router_logits": True, "router_aux_loss_coef": 0.5},
    "GPT2LMHeadModel": {"vocab_size": VOCABULARY, "n_embd": 16, "n_layer": 3, "n_head": 2}
    | dict.fromkeys(["embd_pdrop", "attn_pdrop", "resid_pdrop"], 0.0),
    "BloomForCausalLM": {"vocab_size": VOCABULARY, "hidden_size": 16, "n_layer": 3, "n_head": 2},
    "BertForSequenceClassification": _ENCODER | _NO_DROPOUT | {"num_labels": 3},
    "ViTForImageClassification": _ENCODER | {"image_size": 8, "patch_size": 4, "num_labels": 3},
    "T5ForConditionalGeneration": {
        "vocab_size": VOCABULARY,
        "d_model": 16,
        "d_kv": 8,
        "d_ff": 24,
        "num_layers": 2,
        "num_heads": 2,
        "dropout_rate": 0.0,
        "decoder_start_token_id": 0,
    },
}


def small_model(name, **changes):
    kind = getattr(transformers, name)
    torch.manual_seed(0)
    return kind(kind.config_class(**CONFIGS[name] | changes))


def batches_for(name, count=2 * MICRO_BATCHES):
    """In changing shapes. Texts are in turn padded on the right, on the left, and packed."""
    random = torch.Generator().manual_seed(1)
    batches = []
    for index in range(count):
        rows, length = 1 + index % 3, 5 + index % 4
        classes = torch.randint(3, (rows,), generator=random)
        if name.startswith("ViT"):
            pixels = torch.randn(rows, 3, 8, 8, generator=random)
            batches.append({"pixel_values": pixels, "labels": classes})
            continue
        ids = torch.randint(1, VOCABULARY, (rows, length), generator=random)
        mask = torch.ones_like(ids)
        mask[0, slice(-2, None) if index % 3 == 0 else slice(2)] = 0
        batch = {
            "input_ids": ids,
            "attention_mask": mask,
            "labels": ids.masked_fill(mask == 0, -100),
        }
        if name.startswith("Bert"):
            batch["labels"] = classes
        elif name.startswith("T5"):
            batch["labels"] = batch["labels"][:, 1:-1].contiguous()
        elif index % 3 == 2 and not name.startswith("Bloom"):
            positions = (torch.arange(length) % 3).expand(rows, -1)
            labels = ids.masked_fill(positions == 0, -100)
            batch = {"input_ids": ids, "position_ids": positions, "labels": labels}
        batches.append(batch)
    return batches


def plain(model, batches, is_causal=True):
    """Gives each step's loss and the trained model. Every labelled token weighs the same."""
    model = copy.deepcopy(model).train()
    optimizer = torch.optim.SGD([p for p in model.parameters() if p.requires_grad], lr=RATE)
    uncached = {"use_cache": False} if is_causal else {}
    losses = []
    for begin in range(0, len(batches), MICRO_BATCHES):
        step = batches[begin : begin + MICRO_BATCHES]
        counts = [(batch["labels"][..., int(is_causal) :] != -100).sum() for batch in step]
        sums = [model(**batch, **uncached).loss * n for batch, n in zip(step, counts) if n > 0]
        loss = sum(sums) / sum(counts)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses, model


def start(world, module, stages, settings=None, **options):
    config = {
        "train_micro_batch_size_per_gpu": 1,
        "gradient_accumulation_steps": MICRO_BATCHES * stages // world.size,
        "gradient_clipping": 0,
        "optimizer": {"type": "SGD", "params": {"lr": RATE}},
        "pipeline.stages": stages,
        "headrace.device": "cpu",
    }
    return initialize(model=module, config=config | (settings or {}), world=world, **options)[0]


def train(engine, batches):
    """On this replica's share. Gives each step's loss."""
    core = engine.core
    share = batches[core.axis_index("replica") :: core.axis_size("replica")]
    data = iter(share)
    return [engine.train_batch(data).item() for _ in range(0, len(share), engine.micro_batches)]
