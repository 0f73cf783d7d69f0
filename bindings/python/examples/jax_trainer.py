"""Learns to predict the next byte of its own text. Ctrl-C saves, and a new start resumes.

headrace launch -n 2 -- python jax_trainer.py OUT STEPS
"""

import sys
from functools import partial
from pathlib import Path
from typing import Any

import headrace
import jax
import numpy as np
import optax
from headrace.jax import Layer, PipelineEngine, Tied

CONTEXT, WIDTH = 4, 32


def embed(parameters: Any, tokens: jax.Array) -> jax.Array:
    return (parameters["table"][tokens] * parameters["places"]).sum(axis=1)


def block(parameters: Any, x: jax.Array, *, key: jax.Array, training: bool) -> jax.Array:
    hidden = jax.nn.relu(x @ parameters["in"])
    if training:
        hidden *= jax.random.bernoulli(key, 0.9, hidden.shape) / 0.9
    return x + hidden @ parameters["out"]


def head(table: jax.Array, x: jax.Array) -> jax.Array:
    return x @ table.T


def loss(logits: jax.Array, targets: jax.Array) -> jax.Array:
    return optax.softmax_cross_entropy_with_integer_labels(logits, targets).mean()


def main(out: str, steps: str) -> None:
    normal = np.random.default_rng(0).normal
    tables = {"table": normal(0, 0.2, (256, WIDTH)), "places": normal(0, 1, (CONTEXT, WIDTH))}
    layers = [Layer(embed, tables)]
    for _ in range(2):
        weights = {"in": normal(0, 0.2, (WIDTH, 64)), "out": normal(0, 0.1, (64, WIDTH))}
        layers.append(Layer(block, weights))
    layers.append(Layer(head, Tied(0, "table")))

    text = np.frombuffer(Path(__file__).read_bytes(), np.uint8)
    windows = np.lib.stride_tricks.sliding_window_view(text, CONTEXT + 1)
    held_out, training = windows[:128], windows[128 : 128 + 2048]
    example = training[:, :-1], training[:, -1]

    def micro_batch(data: Any, rows: list[int]) -> headrace.Batch:
        return engine.micro_batch(data[rows, :-1], data[rows, -1])

    config = {"train_batch_size": 128, "train_micro_batch_size_per_gpu": 32}
    optimizer = optax.chain(optax.clip_by_global_norm(1), optax.adamw(0.01))
    with (
        PipelineEngine(layers, loss, example, config, optimizer=optimizer) as engine,
        headrace.Job(
            engine,
            out,
            steps=int(steps),
            rows=len(training),
            evaluation_rows=len(held_out),
            evaluate_every=10,
            save_every=20,
        ) as job,
    ):
        for task in job:
            data = training if task.is_training else held_out
            result = job.run(task, partial(micro_batch, data), engine.compute)
            if task.is_evaluation and engine.world.rank == 0:
                print(f"step {job.step}: held-out loss {result.loss:.4f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
