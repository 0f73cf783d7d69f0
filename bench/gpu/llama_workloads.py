"""A Llama of SmolLM2-135M's size and its records, and the small copy that a rehearsal runs."""

import dataclasses
import random
from dataclasses import dataclass

from bundle import IS_REHEARSAL

IGNORED = -100
METHODS = ("full", "lora")


@dataclass(frozen=True)
class Llama:
    """The fields are keys of config.json."""

    vocab_size: int = 49152
    hidden_size: int = 576
    intermediate_size: int = 1536
    num_hidden_layers: int = 30
    num_attention_heads: int = 9
    num_key_value_heads: int = 3
    head_dim: int = 64
    max_position_embeddings: int = 8192
    rope_theta: float = 100_000.0
    rms_norm_eps: float = 1e-5

    def config(self) -> dict[str, object]:
        return dataclasses.asdict(self) | {"model_type": "llama", "tie_word_embeddings": True}


LLAMA = Llama(101, 48, 72, 2, 4, 2, 16) if IS_REHEARSAL else Llama()
LORA_RANK, LORA_ALPHA = 16, 32


@dataclass(frozen=True)
class Batch:
    """The records that every step trains on."""

    micro_batches: int
    records: int  # In each.
    longest: int
    warm_up: int
    steps: int

    def lengths(self) -> list[int]:
        draw = random.Random(0)
        count = self.micro_batches * self.records
        return [draw.randint(self.longest // 4, self.longest) for _ in range(count)]

    def step_tokens(self) -> int:
        return sum(self.lengths())

    def contents(self) -> list[dict[str, list[int]]]:
        """The second half of each is labelled, as an answer is."""
        draw, records = random.Random(1), []
        for length in self.lengths():
            ids = [draw.randrange(LLAMA.vocab_size) for _ in range(length)]
            labels = [IGNORED] * (length // 2) + ids[length // 2 :]
            records.append({"input_ids": ids, "labels": labels})
        return records


if IS_REHEARSAL:
    CHECKED = TIMED = Batch(micro_batches=2, records=3, longest=40, warm_up=1, steps=2)
else:
    CHECKED = Batch(micro_batches=4, records=3, longest=1024, warm_up=0, steps=4)
    TIMED = Batch(micro_batches=4, records=16, longest=1024, warm_up=4, steps=21)
