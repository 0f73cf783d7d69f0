"""One rank of the peers' model under headrace.torch and ZeRO 3. It prints what it measured."""

import argparse
import itertools
from pathlib import Path

import torch
from headrace.torch import LayerSpec, PipelineModule, initialize
from hosted import config_for, time_steps
from peer_models import cross_entropy
from workloads import ZERO, ZERO_REPLICAS
from zero_model import LAYERS, make_layer, micro_batches_of


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--steps", type=int, required=True)
    options = parser.parse_args()

    torch.set_num_threads(1)
    layers = [LayerSpec(make_layer, index) for index in range(LAYERS)]
    module = PipelineModule(layers, num_stages=1, loss_fn=cross_entropy)
    config = config_for(ZERO) | {
        "gradient_accumulation_steps": ZERO.micro_batches // ZERO_REPLICAS,
        "pipeline": {"stages": 1},
        "zero_optimization": {"stage": 3},
    }
    engine, *_ = initialize(model=module, config=config)
    micro_batches = itertools.cycle(micro_batches_of(engine.global_rank, options.data))
    time_steps(engine, micro_batches, options.steps)


if __name__ == "__main__":
    main()
