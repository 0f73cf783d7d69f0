"""What the benchmark trains, and how the peers' layers are shared out."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from made_up_records import Record, make_records

RANKS = 2
LEARNING_RATE = 1e-4

# With this variable in their environment, the peers and their trials multiply in bf16.
AUTOCAST = "BENCH_AUTOCAST"

# The rank of each chunk, in the model's order.
PLACEMENTS = {
    "torch-1f1b": (0, 1),
    "torch-interleaved": (0, 1, 0, 1),
    "torch-zb-v": (0, 1, 1, 0),
    "torch-dualpipe-v": (0, 1, 1, 0),
    "deepspeed": (0, 1),
}

# The peers' own PyTorch model under headrace.torch, and the schedule of each such side.
HOSTED = "headrace.torch-"
HOSTED_PLACEMENTS = {
    f"{HOSTED}gpipe": (0, 1),
    f"{HOSTED}1f1b": (0, 1),
    f"{HOSTED}interleaved": (0, 1, 0, 1),
    f"{HOSTED}zb-v": (0, 1, 1, 0),
    f"{HOSTED}dualpipe-v": (0, 1, 1, 0),
}

HEADRACE = "headrace"
PRETRAINED = "from_pretrained"
# The peers' model too, with no schedule or cuts given, and the partition_method of each such side.
UNTUNED = {"headrace.torch": None, f"{HOSTED}profile": "profile"}
SIDES = (HEADRACE, PRETRAINED, *UNTUNED, *HOSTED_PLACEMENTS, *PLACEMENTS)


@dataclass(frozen=True)
class Mlp:
    layers: int
    width: int


@dataclass(frozen=True)
class Gpt2:
    blocks: int
    width: int
    heads: int
    vocabulary: int
    positions: int
    row_tokens: int
    is_tied: bool = True  # The head, under the built-in layers. The peers' never is.

    def flop_per_token(self) -> int:
        """Forward and backward, counting only the causal half of attention."""
        weights = 12 * self.blocks * self.width**2 + self.vocabulary * self.width
        attention = self.blocks * self.row_tokens * self.width
        return 6 * (weights + attention)


@dataclass(frozen=True)
class Llama:
    """A trained model, and the made-up records on which it is fine-tuned."""

    name: str  # On the Hugging Face hub.
    lora_rank: int | None  # Without one, all weights are trained.
    shortest: int  # A record's tokens, of which the last is only predicted.
    longest: int
    is_chat: bool = False  # Only every other turn is labelled.
    megaflop_per_token: int | None = None


@dataclass(frozen=True)
class Workload:
    name: str
    model: Mlp | Gpt2 | Llama
    micro_batches: int
    rows: int  # In each micro-batch.
    rounds: int  # Each side is started this many times,
    warm_up: int  # takes this many steps that do not count,
    steps: int  # and then this many that do.
    finalists: int = len(PLACEMENTS)  # The fastest of each kind go on after the first round.
    sides: tuple[str, ...] = SIDES  # Of which it runs those that suit its model.

    def suits(self, side: str) -> bool:
        if isinstance(self.model, Llama):
            is_hosted = side in UNTUNED or side in HOSTED_PLACEMENTS
            return not (is_hosted or (side == PRETRAINED and self.model.is_chat))
        return side != PRETRAINED

    def records(self) -> list[Record]:
        """Those of one step, which are the same for every side."""
        assert isinstance(self.model, Llama)
        model, count = self.model, self.micro_batches * self.rows
        return make_records(count, model.shortest, model.longest, model.is_chat)

    def tokens(self) -> int | None:
        """Those that a step reads, without padding."""
        if isinstance(self.model, Llama):
            return sum(len(record.input_ids) - 1 for record in self.records())
        if isinstance(self.model, Gpt2):
            return self.micro_batches * self.rows * self.model.row_tokens
        return None

    def flop_per_token(self) -> float | None:
        if isinstance(self.model, Llama) and self.model.megaflop_per_token:
            return 1e6 * self.model.megaflop_per_token
        return self.model.flop_per_token() if isinstance(self.model, Gpt2) else None


NULL = Mlp(layers=4, width=16)
MINI = Gpt2(blocks=8, width=256, heads=4, vocabulary=256, positions=128, row_tokens=128)
GPT2 = Gpt2(blocks=12, width=768, heads=12, vocabulary=50257, positions=1024, row_tokens=128)

SMOL_NAME = "HuggingFaceTB/SmolLM2-135M"
SMOL = Llama(SMOL_NAME, lora_rank=None, shortest=257, longest=257, megaflop_per_token=834)
SMOL_LORA = Llama(SMOL_NAME, lora_rank=16, shortest=257, longest=257, megaflop_per_token=594)
CHAT = Llama(SMOL_NAME, lora_rank=16, shortest=30, longest=500, is_chat=True)


def fine_tuning(name: str, model: Llama, rows: int) -> Workload:
    return Workload(
        name,
        model,
        micro_batches=8,
        rows=rows,
        rounds=2,
        warm_up=1,
        steps=1,
        finalists=1,
    )


WORKLOADS = {
    workload.name: workload
    for workload in (
        Workload("null", NULL, micro_batches=64, rows=1, rounds=2, warm_up=10, steps=30),
        Workload("mini", MINI, micro_batches=8, rows=4, rounds=3, warm_up=2, steps=3),
        Workload(
            "gpt2",
            GPT2,
            micro_batches=8,
            rows=2,
            rounds=3,
            warm_up=1,
            steps=2,
            finalists=2,
            sides=(HEADRACE, *PLACEMENTS),
        ),
        fine_tuning("smol", SMOL, rows=1),
        fine_tuning("smol-lora", SMOL_LORA, rows=1),
        fine_tuning("chat", CHAT, rows=2),
    )
}

# For the study `zero`: 57M weights with tiny activations. Its replicas share the micro-batches.
WIDE = Gpt2(
    blocks=8, width=768, heads=12, vocabulary=256, positions=32, row_tokens=32, is_tied=False
)
ZERO = Workload("zero", WIDE, micro_batches=8, rows=1, rounds=1, warm_up=1, steps=2)
ZERO_REPLICAS = 4


def balance(costs: Sequence[float], placement: Sequence[int]) -> list[int]:
    """Where each chunk begins, and the last one ends, for the most even ranks and chunks."""

    def imbalance(bounds: list[int]) -> float:
        chunks = [sum(costs[begin:end]) for begin, end in itertools.pairwise(bounds)]
        ranks = [0.0] * RANKS
        for rank, cost in zip(placement, chunks, strict=True):
            ranks[rank] += cost
        return max(ranks) + max(chunks)

    cuts = itertools.combinations(range(1, len(costs)), len(placement) - 1)
    return min(([0, *inner, len(costs)] for inner in cuts), key=imbalance)
