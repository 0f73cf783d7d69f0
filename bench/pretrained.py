"""One rank of `headrace.torch.from_pretrained`, with default settings. It prints what it measured."""

import argparse
from dataclasses import asdict
from typing import Any

import torch
from headrace.torch import from_pretrained, initialize
from hosted import config_for, train
from workloads import WORKLOADS, Llama


def collate(records: list[dict[str, list[int]]]) -> dict[str, torch.Tensor]:
    """As on the other sides, a record's last token is only predicted."""
    ids, labels = (torch.tensor([each[key] for each in records]) for key in ("input_ids", "labels"))
    return {"input_ids": ids[:, :-1], "labels": labels[:, :-1], "shift_labels": labels[:, 1:]}


def adapter_of(model: Llama) -> Any:
    if model.lora_rank is None:
        return None
    import peft  # Only here, since it takes memory.

    rank = model.lora_rank
    return peft.LoraConfig(r=rank, lora_alpha=2 * rank, target_modules="all-linear")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("--steps", type=int, required=True)
    options = parser.parse_args()

    workload = WORKLOADS[options.workload]
    assert isinstance(workload.model, Llama)
    torch.set_num_threads(1)
    torch.manual_seed(0)
    module = from_pretrained(options.folder, adapter_of(workload.model), dtype=torch.float32)
    records: Any = list(map(asdict, workload.records()))
    engine, *_ = initialize(
        model=module, config=config_for(workload), training_data=records, collate_fn=collate
    )
    train(engine, None, options.steps)


if __name__ == "__main__":
    main()
