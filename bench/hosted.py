"""One rank of the peers' PyTorch model under headrace.torch. It prints what it measured, as JSON."""

import argparse
import itertools
import json
import time
import zlib
from collections.abc import Iterator
from typing import Any

import torch
from headrace.torch import LayerSpec, PipelineEngine, PipelineModule, initialize
from peer_models import layer_types, loss_function, make_batch
from torch.utils.data import TensorDataset
from workloads import LEARNING_RATE, RANKS, WORKLOADS, Llama, Workload


def checksums(module: torch.nn.Module) -> dict[str, int]:
    named = module.named_parameters()
    return {name: zlib.crc32(each.detach().numpy()) for name, each in named if each.requires_grad}


def config_for(workload: Workload) -> dict[str, Any]:
    return {
        "train_micro_batch_size_per_gpu": workload.rows,
        "gradient_accumulation_steps": workload.micro_batches,
        "gradient_clipping": 0,
        "optimizer": {"type": "AdamW", "params": {"lr": LEARNING_RATE}},
        "pipeline": {"stages": RANKS},
    }


def time_steps(engine: PipelineEngine, micro_batches: Iterator[Any] | None, steps: int) -> None:
    moments, losses = [time.perf_counter()], []
    for _ in range(steps):
        losses.append(engine.train_batch(micro_batches))
        moments.append(time.perf_counter())
    seconds = [end - begin for begin, end in itertools.pairwise(moments)]
    measured = {"seconds": seconds, "losses": torch.stack(losses).tolist()}
    print(json.dumps(measured | {"schedule": engine.core.schedule}))


def train(engine: PipelineEngine, micro_batches: Iterator[Any] | None, steps: int) -> None:
    before = checksums(engine.module)
    time_steps(engine, micro_batches, steps)
    # A falling loss alone would not show that gradients reach the first stage.
    if untrained := [name for name, _ in checksums(engine.module).items() & before.items()]:
        raise SystemExit(f"these parameters were not trained: {untrained}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("--steps", type=int, required=True)
    parser.add_argument("--schedule")
    parser.add_argument("--bounds", type=int, nargs="+")
    parser.add_argument("--partition-method")
    options = parser.parse_args()

    workload = WORKLOADS[options.workload]
    assert not isinstance(workload.model, Llama)
    torch.set_num_threads(1)
    method = {"partition_method": options.partition_method} if options.partition_method else {}
    module = PipelineModule(
        [LayerSpec(layer, workload.model) for layer in layer_types(workload.model)],
        num_stages=RANKS,
        loss_fn=loss_function(workload.model),
        seed_layers=True,
        **method,
    )
    config = config_for(workload)
    if options.schedule:
        config["headrace.schedule"] = options.schedule
    if options.bounds:
        ends = itertools.pairwise(options.bounds)
        config["headrace.partition"] = [end - begin for begin, end in ends]
    batch = make_batch(workload)
    # "profile" times the layers on these rows. The steps get whole micro-batches, as the peers' do.
    engine, *_ = initialize(model=module, config=config, training_data=TensorDataset(*batch))
    inputs, targets = (tensor.split(workload.rows) for tensor in batch)
    micro_batches = itertools.cycle(zip(inputs, targets, strict=True))
    train(engine, micro_batches, options.steps)


if __name__ == "__main__":
    main()
