"""What runs on a GPU, and the small copy of each that a rehearsal runs."""

import dataclasses

from bundle import IS_REHEARSAL
from workloads import GPT2, LEARNING_RATE, Gpt2, Workload

CLIPPING = 1.0
WEIGHT_DECAY = 0.1

FULL = dataclasses.replace(GPT2, row_tokens=1024)
TINY = Gpt2(blocks=2, width=64, heads=1, vocabulary=101, positions=16, row_tokens=16)
MODEL = TINY if IS_REHEARSAL else FULL


def sized(name: str, model: Gpt2, micro_batches: int, rows: int, steps: int) -> Workload:
    if IS_REHEARSAL:
        return Workload(name, model, micro_batches=2, rows=2, rounds=1, warm_up=1, steps=3)
    return Workload(name, model, micro_batches, rows, rounds=1, warm_up=4, steps=steps)


SPEED = sized("speed", MODEL, micro_batches=4, rows=8, steps=21)

# GPT-2's activations, with little computing between them.
SHALLOW = dataclasses.replace(MODEL, blocks=2, vocabulary=256)
TRANSFERS = sized("transfers", SHALLOW, micro_batches=16, rows=8, steps=11)

# GPT-2's blocks. Its vocabulary would make one layer's weights and logits most of the memory.
OFFLOAD = sized(
    "offload", dataclasses.replace(MODEL, vocabulary=256), micro_batches=2, rows=8, steps=3
)

# Few rows, since it shares the GPU's memory with the other checks.
REAL_SIZE = Workload("real-size", MODEL, micro_batches=4, rows=2, rounds=1, warm_up=0, steps=4)

# GPT-2's parameters, which are far more than a GPU's cache holds.
UPDATE_ELEMENTS = 5000 if IS_REHEARSAL else 124_439_808

# The side of the square matrices whose product gives the GPU's peak.
PEAK_SIDE = 64 if IS_REHEARSAL else 8192


def gpt2_of(workload: Workload) -> Gpt2:
    assert isinstance(workload.model, Gpt2)
    return workload.model


def step_rows(workload: Workload) -> int:
    return workload.micro_batches * workload.rows


def settings_for(micro_batches: int, rows: int, bf16: bool) -> dict[str, object]:
    """Headrace's config, with every rank on the first GPU."""
    return {
        "train_micro_batch_size_per_gpu": rows,
        "gradient_accumulation_steps": micro_batches,
        "gradient_clipping": CLIPPING,
        "optimizer.type": "AdamW",
        "optimizer.params.lr": LEARNING_RATE,
        "optimizer.params.weight_decay": WEIGHT_DECAY,
        "bf16.enabled": bf16,
        "headrace.device": "cuda",
        "headrace.device_index": 0,
        "headrace.wait_warning_seconds": 15,
    }
