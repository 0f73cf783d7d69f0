"""Trains the head first. At each plateau, halves the rate and unfreezes the next layer down.

headrace launch -n 2 -- python plateau.py OUT STEPS
"""

import math
import sys

import headrace.torch
import torch
from torch import nn
from torch.utils.data import TensorDataset

RATE, LEAST_GAIN = 0.05, 0.1


def make_layers() -> list[nn.Module]:
    torch.manual_seed(0)
    return [nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 1)]


def make_data(rows: int, seed: int) -> TensorDataset:
    points = torch.randn(rows, 4, generator=torch.Generator().manual_seed(seed))
    return TensorDataset(points, points[:, :1] * points[:, 1:2] + points[:, 2:3])


def main(out: str, steps: int) -> None:
    net = headrace.torch.PipelineModule(make_layers(), loss_fn=nn.MSELoss())
    config = {
        "train_batch_size": 32,
        "train_micro_batch_size_per_gpu": 8,
        "gradient_clipping": 0,
        "optimizer": {"type": "Adam", "params": {"lr": RATE}},
    }
    engine, *_ = headrace.torch.initialize(model=net, config=config)
    frozen = ["0.*", "2.*"]
    for pattern in frozen:
        engine.set_frozen(pattern, True)

    # A job that resumes has this state, the rate and the frozen set as its checkpoint had them.
    with headrace.torch.Job(
        engine,
        out,
        make_data(96, seed=1),
        make_data(32, seed=2),
        client_state={"best": math.inf, "rate": RATE, "frozen": frozen},
        steps=steps,
        shuffle=False,
        evaluate_every=3,
    ) as job:
        for task in job:
            loss, state = job.run(task), job.client_state
            if not task.is_evaluation or loss is None:
                continue
            if loss > (1 - LEAST_GAIN) * state["best"]:
                state["rate"] /= 2
                engine.set_learning_rate(state["rate"])
                if state["frozen"]:
                    engine.set_frozen(state["frozen"].pop(), False)
            state["best"] = min(state["best"], loss.item())
            if engine.global_rank == 0:
                print(f"step {engine.global_steps} loss {loss:.4f} rate {state['rate']}")


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
