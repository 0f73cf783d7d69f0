"""A small language model, trained by headrace.jax and by JAX alone."""

import os
import tempfile

import jax
import jax.numpy as jnp
import numpy as np
import optax
from headrace.jax import Layer, Loss, PipelineEngine, Tied, tie
from support import on_ranks

# Compiling is most of these tests' time, and their many engines have the same few functions.
os.environ["XLA_FLAGS"] = "--xla_cpu_use_fusion_emitters=false --xla_backend_optimization_level=0"
_CACHE = tempfile.TemporaryDirectory()
jax.config.update("jax_compilation_cache_dir", _CACHE.name)
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)

VOCABULARY, WIDTH, TOKENS = 19, 20, 3
ROWS, STEP_ROWS = 2, 16


def embed(parameters, x):
    return {"hidden": parameters["table"][x["ids"]], "scale": x["scale"]}


@jax.jit
def block(parameters, x):
    hidden = jnp.tanh(x["hidden"] @ parameters["w"] + parameters["b"])
    return {**x, "hidden": x["hidden"] + parameters["gain"] * hidden * x["scale"][:, None, None]}


def head(parameters, x):
    return x["hidden"] @ parameters.T


FUNCTIONS = [embed, block, block, block, head]


def first_parameters():
    random = np.random.default_rng(0)

    def normal(*shape):
        return random.normal(0, 0.3, shape).astype(np.float32)

    blocks = [{"w": normal(WIDTH, WIDTH), "b": normal(WIDTH), "gain": 1 + normal()} for _ in "abc"]
    return [{"table": normal(VOCABULARY, WIDTH)}, *blocks, Tied(0, "table")]


def loss(logits, targets):
    """Over the labelled tokens, of which micro-batches have different numbers."""
    losses = optax.softmax_cross_entropy_with_integer_labels(logits, jnp.maximum(targets, 0))
    return Loss(jnp.sum(losses * (targets >= 0)), jnp.sum(targets >= 0))


def batch(step, rows=STEP_ROWS):
    random = np.random.default_rng(step + 1)
    ids = random.integers(VOCABULARY, size=(rows, TOKENS))
    targets = np.where(random.random(ids.shape) < 0.3, -1, (3 * ids + 1) % VOCABULARY)
    return {"ids": ids, "scale": random.uniform(0.5, 1, rows)}, targets


def whole_model(parameters, x, functions=FUNCTIONS):
    for function, own in zip(functions, tie(parameters), strict=True):
        x = function(own, x)
    return x


@jax.jit
@jax.value_and_grad
def loss_and_gradient(parameters, inputs, targets):
    total, weight = loss(whole_model(parameters, inputs), targets)
    return total / weight


def train_alone(optimizer, batches, parameters=None):
    """The losses and the last parameters, in one process."""
    parameters = jax.tree.map(jnp.asarray, parameters or first_parameters())
    state, update, losses = optimizer.init(parameters), jax.jit(optimizer.update), []
    for inputs, targets in batches:
        value, gradient = loss_and_gradient(parameters, inputs, targets)
        updates, state = update(gradient, state, parameters)
        parameters = optax.apply_updates(parameters, updates)
        losses.append(float(value))
    return losses, parameters


def make_engine(world, optimizer=None, settings=(), layers=None, **options):
    config = {"train_micro_batch_size_per_gpu": ROWS, "train_batch_size": STEP_ROWS}
    layers = layers or map(Layer, FUNCTIONS, first_parameters())
    options = {"loss": loss, "example": batch(0), **options}
    config |= dict(settings)
    return PipelineEngine(layers, config=config, optimizer=optimizer, world=world, **options)


def with_engines(ranks, body, *arguments, **options):
    """Gives rank 0's body(engine)."""

    def rank(world):
        with make_engine(world, *arguments, **options) as engine:
            return body(engine)

    return on_ranks(ranks, rank)[0]


def training_on(batches):
    return lambda engine: (
        [engine.train_batch(*each).loss for each in batches],
        engine.fetch_parameters(),
    )


def assert_close(got, expected):
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=0, atol=1e-5), got, expected)


def assert_same(got, expected):
    jax.tree.map(np.testing.assert_array_equal, got, expected)
