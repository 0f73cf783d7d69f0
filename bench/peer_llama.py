"""A Llama of `transformers`' own layers and PEFT's adapters, as a list that can be cut anywhere."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import huggingface_hub
import safetensors
import torch
from made_up_records import IGNORED, Record, lay_out
from peer_models import PRODUCT_DTYPE, Recipe
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence
from transformers import AttentionInterface, LlamaConfig
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.models.llama import modeling_llama
from workloads import Llama, Workload

# What passes from layer to layer: token ids or hidden states, and their micro-batch's number.
State = tuple[Tensor, Tensor]


@dataclass(frozen=True)
class Step:
    """One step's data, which every rank has in memory."""

    ids: Tensor  # Filled up to one length, since PyTorch's stages need one shape.
    targets: Tensor
    lengths: list[
        list[int]
    ]  # Of the records in each micro-batch's first row, which is its longest.

    def index(self, number: Tensor) -> int:
        # PyTorch first runs each stage on memory that it has not initialised, to learn the shapes.
        return int(number) % len(self.lengths)


@functools.cache
def folder_of(model: Llama) -> Path:
    files = ["config.json", "model.safetensors"]
    return Path(huggingface_hub.snapshot_download(model.name, allow_patterns=files))


def attend_within_records(
    module: nn.Module, *tensors: Tensor, lengths: list[int], **options: Any
) -> Any:
    """One causal call for each record of a packed row, which costs less than one with a mask."""
    if len(lengths) == 1:
        return sdpa_attention_forward(module, *tensors, **options)
    queries, keys, values, _ = tensors
    records = zip(*(tensor.split(lengths, 2) for tensor in (queries, keys, values)), strict=True)
    mixed = [sdpa_attention_forward(module, *record, None, **options)[0] for record in records]
    return torch.cat(mixed, dim=1), None


@functools.cache
def config_of(model: Llama) -> LlamaConfig:
    AttentionInterface.register("within_records", attend_within_records)
    return LlamaConfig.from_pretrained(folder_of(model), attn_implementation="within_records")


@functools.cache
def rotation(model: Llama, *lengths: int) -> Any:
    """The cosines and sines for a row of such records, which all blocks share."""
    positions = torch.cat([torch.arange(length) for length in lengths])
    return modeling_llama.LlamaRotaryEmbedding(config_of(model))(torch.empty(0), positions[None])


def load(module: nn.Module, name: str, model: Llama) -> nn.Module:
    """Reads one module's weights alone. Under LoRA it is frozen, and its projections adapted."""
    with safetensors.safe_open(folder_of(model) / "model.safetensors", "pt") as file:
        weights = {key: file.get_tensor(f"model.{name}.{key}") for key in module.state_dict()}
        module.load_state_dict({key: each.float() for key, each in weights.items()}, assign=True)
    if model.lora_rank is None:
        return module
    module.requires_grad_(False)
    # Autocast would cast a frozen weight for every product.
    for part in module.modules():
        if isinstance(part, nn.Linear):
            part.to(PRODUCT_DTYPE)
    if targets := [name for name, _ in module.named_children() if name.endswith("_proj")]:
        import peft  # Only here, since it takes memory.

        lora = peft.LoraConfig(
            r=model.lora_rank, lora_alpha=2 * model.lora_rank, target_modules=targets
        )
        peft.inject_adapter_in_model(lora, module)
        for parameter in module.parameters():
            if parameter.requires_grad:
                parameter.data = parameter.data.float()  # PEFT gives it the base's dtype.
    return module


def load_norm(name: str, model: Llama) -> nn.Module:
    config = config_of(model)
    return load(modeling_llama.LlamaRMSNorm(config.hidden_size, config.rms_norm_eps), name, model)


def add_residual(branch: Callable[[Tensor, list[int]], Tensor], state: State, step: Step) -> State:
    """Computes nothing beyond the end of the micro-batch's longest row."""
    hidden, number = state
    lengths = step.lengths[step.index(number)]
    spare = hidden.shape[1] - sum(lengths)
    if spare == 0:
        return hidden + branch(hidden, lengths), number
    return hidden + functional.pad(branch(hidden[:, :-spare], lengths), (0, 0, 0, spare)), number


class Embedding(nn.Module):
    def __init__(self, model: Llama) -> None:
        super().__init__()
        config = config_of(model)
        table = nn.Embedding(config.vocab_size, config.hidden_size, device="meta")
        self.table = load(table, "embed_tokens", model)

    def forward(self, state: State) -> State:
        ids, number = state
        return self.table(ids), number


class Attention(nn.Module):
    def __init__(self, model: Llama, step: Step, block: int) -> None:
        super().__init__()
        self.step = step
        self.norm = load_norm(f"layers.{block}.input_layernorm", model)
        with torch.device("meta"):
            attention = modeling_llama.LlamaAttention(config_of(model), block)
        self.attention = load(attention, f"layers.{block}.self_attn", model)
        self.rotation = functools.partial(rotation, model)

    def attend(self, hidden: Tensor, lengths: list[int]) -> Tensor:
        return self.attention(self.norm(hidden), self.rotation(*lengths), None, lengths=lengths)[0]

    def forward(self, state: State) -> State:
        return add_residual(self.attend, state, self.step)


class FeedForward(nn.Module):
    def __init__(self, model: Llama, step: Step, block: int) -> None:
        super().__init__()
        self.step = step
        self.norm = load_norm(f"layers.{block}.post_attention_layernorm", model)
        with torch.device("meta"):
            mlp = modeling_llama.LlamaMLP(config_of(model))
        self.mlp = load(mlp, f"layers.{block}.mlp", model)

    def forward(self, state: State) -> State:
        return add_residual(lambda hidden, _: self.mlp(self.norm(hidden)), state, self.step)


class Head(nn.Module):
    """An untied copy of the embedding. It computes labelled positions only, and gives the loss."""

    def __init__(self, model: Llama, step: Step) -> None:
        super().__init__()
        config = config_of(model)
        self.step, self.targets = step, step.targets.chunk(len(step.lengths))
        # With this divisor, the mean over the micro-batches is the mean over the step's labels.
        self.usual_labels = int((step.targets != IGNORED).sum()) / len(step.lengths)
        self.norm = load_norm("norm", model)
        project = nn.Linear(config.hidden_size, config.vocab_size, bias=False, device="meta")
        self.project = load(project, "embed_tokens", model)

    def forward(self, state: State) -> Tensor:
        hidden, number = state
        targets = self.targets[self.step.index(number)]
        is_labelled = targets != IGNORED
        logits = self.project(self.norm(hidden[is_labelled]))
        total = functional.cross_entropy(logits, targets[is_labelled], reduction="sum")
        return total[None] / self.usual_labels


def make_step(rows: list[list[Record]], micro_batches: int) -> Step:
    ids = [[token for record in row for token in record.input_ids[:-1]] for row in rows]
    targets = [[label for record in row for label in record.labels[1:]] for row in rows]
    first_rows = rows[:: len(rows) // micro_batches]
    return Step(
        pad_sequence([torch.tensor(row) for row in ids], batch_first=True),
        pad_sequence([torch.tensor(row) for row in targets], True, padding_value=IGNORED),
        [[len(record.input_ids) - 1 for record in row] for row in first_rows],
    )


def llama_recipe(workload: Workload, model: Llama, layout: str) -> Recipe:
    count = workload.micro_batches
    step = make_step(lay_out(workload.records(), layout, count), count)
    layers = [functools.partial(Embedding, model)]
    for block in range(config_of(model).num_hidden_layers):
        layers += [functools.partial(half, model, step, block) for half in (Attention, FeedForward)]
    layers.append(functools.partial(Head, model, step))
    inputs = step.ids, torch.arange(count)
    return Recipe(layers, lambda loss, _: loss.sum(), inputs, step.targets, count)
