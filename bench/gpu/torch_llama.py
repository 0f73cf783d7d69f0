"""Llama and LoRA in plain PyTorch, on one record at a time, under Hugging Face's names."""

import torch
from bundle import TORCH_DEVICE
from llama_workloads import IGNORED, LLAMA, LORA_ALPHA, LORA_RANK, Batch
from torch import Tensor
from torch.nn import functional
from torch_training import plain_update

Weights = dict[str, Tensor]

EMBEDDING = "model.embed_tokens.weight"


def projections() -> dict[str, tuple[int, int]]:
    """Each one's outputs and inputs."""
    width, inner = LLAMA.hidden_size, LLAMA.intermediate_size
    queries = LLAMA.num_attention_heads * LLAMA.head_dim
    keys = LLAMA.num_key_value_heads * LLAMA.head_dim
    of_block = {
        "self_attn.q_proj": (queries, width),
        "self_attn.k_proj": (keys, width),
        "self_attn.v_proj": (keys, width),
        "self_attn.o_proj": (width, queries),
        "mlp.gate_proj": (inner, width),
        "mlp.up_proj": (inner, width),
        "mlp.down_proj": (width, inner),
    }
    return {
        f"model.layers.{block}.{name}": shape
        for block in range(LLAMA.num_hidden_layers)
        for name, shape in of_block.items()
    }


def random_base() -> Weights:
    torch.manual_seed(0)
    shapes = {f"{name}.weight": shape for name, shape in projections().items()}
    shapes[EMBEDDING] = LLAMA.vocab_size, LLAMA.hidden_size
    weights = {name: 0.02 * torch.randn(shape) for name, shape in shapes.items()}
    norms = ["model.norm"]
    for block in range(LLAMA.num_hidden_layers):
        norms += [f"model.layers.{block}.{at}_layernorm" for at in ("input", "post_attention")]
    return weights | {f"{name}.weight": 1 + 0.1 * torch.randn(LLAMA.hidden_size) for name in norms}


def random_adapter() -> Weights:
    """B is not zero, so that A has a gradient from the first step on."""
    torch.manual_seed(1)
    weights = {}
    for name, (outputs, inputs) in projections().items():
        weights[f"{name}.lora_A.weight"] = 0.02 * torch.randn(LORA_RANK, inputs)
        weights[f"{name}.lora_B.weight"] = 0.02 * torch.randn(outputs, LORA_RANK)
    return weights


def random_start(method: str) -> tuple[Weights, Weights]:
    """A base and its adapter, which is empty unless the method is LoRA."""
    if method == "lora":
        return {name: weight.bfloat16() for name, weight in random_base().items()}, random_adapter()
    # Were these exact in bf16, all their first updates would be rounded the same way there.
    return random_base(), {}


def project(weights: Weights, name: str, values: Tensor) -> Tensor:
    result = functional.linear(values, weights[f"{name}.weight"])
    if f"{name}.lora_A.weight" not in weights:
        return result
    narrow = functional.linear(values, weights[f"{name}.lora_A.weight"])
    update = functional.linear(narrow, weights[f"{name}.lora_B.weight"])
    return result + LORA_ALPHA / LORA_RANK * update


def normalize(weights: Weights, name: str, values: Tensor) -> Tensor:
    weight = weights[f"{name}.weight"]
    return functional.rms_norm(values, weight.shape, weight, LLAMA.rms_norm_eps)


def rotate(heads: Tensor) -> Tensor:
    """They are [head, position, column]."""
    _, length, width = heads.shape
    frequencies = 1 / LLAMA.rope_theta ** (torch.arange(0, width, 2, device=heads.device) / width)
    angles = torch.arange(length, device=heads.device)[:, None] * frequencies
    turned = torch.complex(*heads.float().chunk(2, dim=-1)) * torch.exp(1j * angles)
    return torch.cat([turned.real, turned.imag], dim=-1).to(heads.dtype)


def attend(weights: Weights, name: str, values: Tensor) -> Tensor:
    def heads_of(part: str) -> Tensor:
        projected = project(weights, f"{name}.{part}_proj", values)
        heads = projected.view(len(values), -1, LLAMA.head_dim).transpose(0, 1)
        return heads.repeat_interleave(LLAMA.num_attention_heads // len(heads), dim=0)

    mixed = functional.scaled_dot_product_attention(
        rotate(heads_of("q")), rotate(heads_of("k")), heads_of("v"), is_causal=True
    )
    return project(weights, f"{name}.o_proj", mixed.transpose(0, 1).flatten(1))


def feed_forward(weights: Weights, name: str, values: Tensor) -> Tensor:
    gate, up = (project(weights, f"{name}.{part}_proj", values) for part in ("gate", "up"))
    return project(weights, f"{name}.down_proj", functional.silu(gate) * up)


def summed_loss(weights: Weights, record: dict[str, list[int]]) -> Tensor:
    ids, labels = (
        torch.tensor(record[key], device=TORCH_DEVICE) for key in ("input_ids", "labels")
    )
    values = functional.embedding(ids[:-1], weights[EMBEDDING])
    for block in range(LLAMA.num_hidden_layers):
        name = f"model.layers.{block}"
        normalized = normalize(weights, f"{name}.input_layernorm", values)
        values = values + attend(weights, f"{name}.self_attn", normalized)
        normalized = normalize(weights, f"{name}.post_attention_layernorm", values)
        values = values + feed_forward(weights, f"{name}.mlp", normalized)
    logits = functional.linear(normalize(weights, "model.norm", values), weights[EMBEDDING])
    return functional.cross_entropy(logits.float(), labels[1:], reduction="sum")


def train(base: Weights, adapter: Weights, batch: Batch, autocast: bool) -> dict[str, list[float]]:
    """Trains copies: of the adapter, or if that is empty of the base."""
    weights = {
        name: weight.to(TORCH_DEVICE, torch.float32, copy=True)
        for name, weight in (base | adapter).items()
    }
    trained = [weights[name].requires_grad_() for name in adapter or base]
    update = plain_update(trained)
    records = batch.contents()
    labelled = sum(label != IGNORED for record in records for label in record["labels"][1:])

    losses, norms = [], []
    for _ in range(batch.warm_up + batch.steps):
        total = 0.0
        for record in records:
            with torch.autocast(TORCH_DEVICE, torch.bfloat16, enabled=autocast):
                loss = summed_loss(weights, record) / labelled
            loss.backward()
            total += loss.item()
        losses.append(total)
        norms.append(update().item())
        for weight in trained:
            weight.grad = None
    return {"loss": losses, "norm": norms}
