"""One rank of gloo's all-reduce. It prints the reductions' times as JSON."""

import argparse
import json
import time

import torch
import torch.distributed
from peer import join_gloo
from workloads import RANKS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("elements", type=int)
    parser.add_argument("steps", type=int)
    parser.add_argument("--store", required=True, help="a file through which the ranks meet")
    options = parser.parse_args()

    rank = join_gloo(options.store)
    gradient = torch.empty(options.elements)
    seconds = []
    for _ in range(options.steps):
        gradient.fill_(rank + 1)
        torch.distributed.barrier()
        began = time.perf_counter()
        torch.distributed.all_reduce(gradient)
        seconds.append(time.perf_counter() - began)
        # Or the next fill would take a core from a rank that has not finished.
        torch.distributed.barrier()
    if not gradient.eq(RANKS * (RANKS + 1) // 2).all():
        raise SystemExit("gloo's sum is wrong")
    torch.distributed.destroy_process_group()
    print(json.dumps(seconds))


if __name__ == "__main__":
    main()
