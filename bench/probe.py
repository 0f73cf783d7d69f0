"""Measurements that need PyTorch. Each prints one line of JSON."""

import argparse
import functools
import importlib.metadata
import importlib.util
import json
import time
import timeit
from typing import Any

import torch
from machine import PEER_PACKAGES
from made_up_records import LAYOUTS, PADDED
from peer_models import PRODUCT_DTYPE, Recipe, autocast
from recipes import recipe_of
from torch import Tensor, nn
from workloads import WORKLOADS, Llama, Workload

MATRIX_SIZE = 2048


def product_rate() -> float:
    """One thread's FLOP/s. The median of a few seconds, so that copies run side by side."""
    left, right, product = torch.randn(3, MATRIX_SIZE, MATRIX_SIZE, dtype=PRODUCT_DTYPE)
    seconds = []
    end = time.perf_counter() + 3
    while time.perf_counter() < end:
        seconds.append(timeit.timeit(lambda: torch.mm(left, right, out=product), number=1))
    return 2 * MATRIX_SIZE**3 / sorted(seconds)[len(seconds) // 2]


def hidden_in(output: Any) -> Tensor:
    return output[0] if isinstance(output, tuple) else output


def passed_on(output: Any) -> Any:
    """A layer's output, as the next stage would receive it."""
    hidden = hidden_in(output).detach().requires_grad_()
    return (hidden, *output[1:]) if isinstance(output, tuple) else hidden


def layer_costs(recipe: Recipe, micro_batches: int, repeats: int) -> list[float]:
    """The seconds that each layer takes over the first micro-batches, forward and backward."""
    sources, targets = zip(*recipe.micro_batches()[:micro_batches], strict=True)

    def forward_and_backward(layer: nn.Module) -> None:
        for source, target in zip(sources, targets, strict=True):
            output = hidden_in(layer(source))
            if type(layer) is recipe.layers[-1].func:
                recipe.loss(output, target).backward()
            elif output.requires_grad:
                output.backward(output.detach())

    costs = {}
    for kind, make in {make.func: make for make in recipe.layers}.items():
        layer = make()
        run = functools.partial(forward_and_backward, layer)
        costs[kind] = min(timeit.repeat(run, number=1, repeat=repeats))
        sources = tuple(passed_on(layer(source)) for source in sources)
    return [costs[make.func] for make in recipe.layers]


def trial(workload: Workload) -> dict[str, Any]:
    """The faster layout, the layers' costs in it, and the folder of a model that is downloaded."""
    model = workload.model
    if isinstance(model, Llama) and model.is_chat:
        count = workload.micro_batches  # They differ in length.
        costs = {each: layer_costs(recipe_of(workload, each), count, 2) for each in LAYOUTS}
    else:
        costs = {PADDED: layer_costs(recipe_of(workload, PADDED), micro_batches=1, repeats=4)}
    layout = min(costs, key=lambda layout: sum(costs[layout]))
    found: dict[str, Any] = {"layout": layout, "costs": costs[layout]}
    if isinstance(model, Llama):
        from peer_llama import folder_of

        found["folder"] = str(folder_of(model))
    return found


def versions() -> dict[str, str]:
    installed = [name for name in ("torch", *PEER_PACKAGES) if importlib.util.find_spec(name)]
    return {name: importlib.metadata.version(name) for name in installed}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["versions", "limit", *WORKLOADS])
    what = parser.parse_args().what
    torch.set_num_threads(1)
    if what == "versions":
        print(json.dumps(versions()))
    elif what == "limit":
        print(json.dumps(product_rate()))
    else:
        with autocast():
            print(json.dumps(trial(WORKLOADS[what])))


if __name__ == "__main__":
    main()
