"""A job of headrace.jax 0.2. As a program, it saves its first two steps in the folder named."""

import sys

import numpy as np
import optax
from headrace.jax import Layer, PipelineEngine


def wave(rate, *shape):
    return np.sin(rate * np.arange(1, np.prod(shape) + 1)).reshape(shape).astype(np.float32)


BATCHES = [(wave(0.7 + index, 4, 3), wave(0.3 + index, 4, 3)) for index in range(4)]
PARAMETERS = [{"w": wave(1.1 + index, 3, 3)} for index in range(2)]


def linear(parameters, x):
    return x @ parameters["w"]


def loss(output, targets):
    return ((output - targets) ** 2).mean()


def make_optimizer():
    return optax.adam(0.05, eps=1e-4)


def start(world=None):
    layers = [Layer(linear, parameters) for parameters in PARAMETERS]
    config = {"train_batch_size": 4, "train_micro_batch_size_per_gpu": 4, "gradient_clipping": 0}
    optimizer = make_optimizer()
    return PipelineEngine(layers, loss, BATCHES[0], config, optimizer=optimizer, world=world)


if __name__ == "__main__":
    with start() as engine:
        for batch in BATCHES[:2]:
            engine.train_batch(*batch)
        engine.save(sys.argv[1])
        engine.await_save()
