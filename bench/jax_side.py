"""One process of `mini` in JAX, with or without Headrace. It prints what it measured, as JSON."""

import argparse
import itertools
import json
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax.sharding import NamedSharding, PartitionSpec
from jax_model import Array, cross_entropy, make_batch, make_layers
from workloads import LEARNING_RATE, MINI, RANKS, WORKLOADS

WORKLOAD = WORKLOADS["mini"]
OPTIMIZER = optax.adamw(LEARNING_RATE, weight_decay=0)

Step = Callable[[], float | None]


def hosted(settings: list[str]) -> Step:
    from headrace.jax import PipelineEngine

    config: dict[str, object] = {
        "train_micro_batch_size_per_gpu": WORKLOAD.rows,
        "gradient_accumulation_steps": WORKLOAD.micro_batches,
    }
    config.update(setting.partition("=")[::2] for setting in settings)
    batch = make_batch(WORKLOAD, MINI)
    optimizer = None if "optimizer.type" in config else OPTIMIZER
    engine = PipelineEngine(make_layers(MINI), cross_entropy, batch, config, optimizer=optimizer)
    return lambda: engine.train_batch(*batch).loss


def plain(devices: int, accumulates: bool) -> Step:
    """The whole step is one jitted function, which reuses the memory of what it replaces."""
    jax.config.update("jax_num_cpu_devices", devices)
    mesh, rows = jax.make_mesh((devices,), ("rows",)), PartitionSpec("rows")
    functions, parameters = zip(*make_layers(MINI), strict=True)

    def mean_loss(weights: Any, batch: tuple[Array, Array]) -> Array:
        x, targets = batch
        for function, own in zip(functions, weights, strict=True):
            x = function(own, x)
        return cross_entropy(x, targets)

    loss_and_gradient = jax.value_and_grad(mean_loss)

    def accumulate(weights: Any, batch: tuple[Array, Array]) -> Any:
        def add(total: Any, micro_batch: tuple[Array, Array]) -> tuple[Any, None]:
            return jax.tree.map(jnp.add, total, loss_and_gradient(weights, micro_batch)), None

        pieces = jax.tree.map(lambda each: each.reshape(-1, WORKLOAD.rows, MINI.row_tokens), batch)
        total, _ = jax.lax.scan(add, jax.tree.map(jnp.zeros_like, (0.0, weights)), pieces)
        return jax.tree.map(lambda each: each / len(pieces[0]), total)

    def mean_over_devices(weights: Any, batch: tuple[Array, Array]) -> Any:
        own = (accumulate if accumulates else loss_and_gradient)(weights, batch)
        return jax.lax.pmean(own, "rows") if devices > 1 else own

    whole = PartitionSpec()
    on_devices = jax.shard_map(
        mean_over_devices, mesh=mesh, in_specs=(whole, rows), out_specs=whole, check_vma=False
    )

    def update(state: Any, batch: tuple[Array, Array]) -> tuple[Any, Array]:
        weights, moments = state
        loss, gradient = on_devices(weights, batch)
        updates, moments = OPTIMIZER.update(gradient, moments, weights)
        return (optax.apply_updates(weights, updates), moments), loss

    state = jax.device_put((parameters, OPTIMIZER.init(parameters)), NamedSharding(mesh, whole))
    batch = jax.device_put(make_batch(WORKLOAD, MINI), NamedSharding(mesh, rows))

    compiled = jax.jit(update, donate_argnums=0)

    def step() -> float:
        nonlocal state
        state, loss = jax.block_until_ready(compiled(state, batch))
        return float(loss)

    return step


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, required=True)
    parser.add_argument("--devices", type=int, choices=(1, RANKS), help="plain JAX, on so many")
    parser.add_argument("--accumulate", action="store_true", help="over micro-batches, in a scan")
    parser.add_argument("settings", nargs="*", metavar="KEY=VALUE")
    options = parser.parse_args()

    step = (
        plain(options.devices, options.accumulate) if options.devices else hosted(options.settings)
    )
    moments, losses = [time.perf_counter()], []
    for _ in range(options.steps):
        losses.append(step())
        moments.append(time.perf_counter())
    seconds = [end - begin for begin, end in itertools.pairwise(moments)]
    print(json.dumps({"seconds": seconds, "losses": losses}))


if __name__ == "__main__":
    main()
