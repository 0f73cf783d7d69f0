"""GPT-2 in JAX, as pure functions with their parameters. It is peer_models.py's model."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from workloads import Gpt2, Workload

Array = Any
Parameters = dict[str, Any]
Layer = tuple[Callable[[Parameters, Array], Array], Parameters]


def norm(parameters: Parameters, hidden: Array) -> Array:
    centred = hidden - hidden.mean(-1, keepdims=True)
    scale = jax.lax.rsqrt(jnp.square(centred).mean(-1, keepdims=True) + 1e-5)
    return centred * scale * parameters["scale"] + parameters["bias"]


def linear(parameters: Parameters, hidden: Array) -> Array:
    rows = hidden.reshape(-1, hidden.shape[-1]) @ parameters["weight"] + parameters.get("bias", 0)
    return rows.reshape(*hidden.shape[:-1], -1)


def embedding(parameters: Parameters, ids: Array) -> Array:
    return parameters["tokens"][ids] + parameters["positions"][: ids.shape[1]]


def attention(heads: int, parameters: Parameters, hidden: Array) -> Array:
    rows, tokens, width = hidden.shape
    expanded = linear(parameters["expand"], norm(parameters["norm"], hidden))
    query, key, value = expanded.reshape(rows, tokens, 3, heads, -1).transpose(2, 0, 3, 1, 4)
    scores = query @ key.mT * (width // heads) ** -0.5
    mixed = jax.nn.softmax(jnp.where(jnp.tri(tokens, dtype=bool), scores, -1e30)) @ value
    return hidden + linear(parameters["project"], mixed.swapaxes(1, 2).reshape(hidden.shape))


def feed_forward(parameters: Parameters, hidden: Array) -> Array:
    expanded = jax.nn.gelu(linear(parameters["expand"], norm(parameters["norm"], hidden)))
    return hidden + linear(parameters["project"], expanded)


def head(parameters: Parameters, hidden: Array) -> Array:
    return linear(parameters["project"], norm(parameters["norm"], hidden))


def cross_entropy(logits: Array, targets: Array) -> Array:
    return optax.softmax_cross_entropy_with_integer_labels(logits, targets).mean()


def make_layers(model: Gpt2) -> list[Layer]:
    random, width = np.random.default_rng(0), model.width

    def normal(*shape: int) -> Array:
        return 0.02 * random.standard_normal(shape, np.float32)

    def new_linear(inputs: int, outputs: int) -> Parameters:
        return {"weight": normal(inputs, outputs), "bias": np.zeros(outputs, np.float32)}

    def new_norm() -> Parameters:
        return {"scale": np.ones(width, np.float32), "bias": np.zeros(width, np.float32)}

    def branch(expanded: int, projected: int) -> Parameters:
        expand, project = new_linear(width, expanded), new_linear(projected, width)
        return {"norm": new_norm(), "expand": expand, "project": project}

    tables = {
        "tokens": normal(model.vocabulary, width),
        "positions": normal(model.positions, width),
    }
    layers: list[Layer] = [(embedding, tables)]
    attend = functools.partial(attention, model.heads)
    for _ in range(model.blocks):
        layers += [(attend, branch(3 * width, width)), (feed_forward, branch(4 * width, 4 * width))]
    project = {"weight": normal(width, model.vocabulary)}
    return [*layers, (head, {"norm": new_norm(), "project": project})]


def make_batch(workload: Workload, model: Gpt2) -> tuple[Array, Array]:
    shape = workload.micro_batches * workload.rows, model.row_tokens + 1
    ids = np.random.default_rng(1).integers(model.vocabulary, size=shape, dtype=np.int32)
    return ids[:, :-1].copy(), ids[:, 1:].copy()
