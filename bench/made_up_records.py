"""Made-up records for fine-tuning, and the ways in which a peer can lay them out in rows."""

import random
from dataclasses import dataclass

IGNORED = -100
TURNS = 4
# Ordinary tokens of SmolLM2, whose first few are special.
TOKENS = range(100, 49_000)

PADDED, PACKED = LAYOUTS = ("padded", "packed")


@dataclass(frozen=True)
class Record:
    input_ids: list[int]
    labels: list[int]  # Unshifted.


def make_records(count: int, shortest: int, longest: int, is_chat: bool) -> list[Record]:
    """A conversation has turns of equal length, of which every other one is labelled."""
    source = random.Random(0)
    records = []
    for _ in range(count):
        ids = source.choices(TOKENS, k=source.randint(shortest, longest))
        labels = [
            IGNORED if is_chat and (TURNS * place // len(ids)) % 2 == 0 else token
            for place, token in enumerate(ids)
        ]
        records.append(Record(ids, labels))
    return records


def lay_out(records: list[Record], layout: str, micro_batches: int) -> list[list[Record]]:
    """The records of each row. Padded, those of like length share a micro-batch. Packed, a
    micro-batch is one row, and the rows are nearly even."""
    longest_first = sorted(records, key=lambda record: -len(record.input_ids))
    if layout == PADDED:
        return [[record] for record in longest_first]
    rows: list[list[Record]] = [[] for _ in range(micro_batches)]
    for record in longest_first:
        min(rows, key=lambda row: sum(len(each.input_ids) for each in row)).append(record)
    return rows
