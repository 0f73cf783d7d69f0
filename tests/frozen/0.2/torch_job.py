"""A job of headrace.torch 0.2. As a program, it saves its first two steps in the folder named: as
a Job in job/, and under a tag in tagged/."""

import sys
from pathlib import Path

import torch
from headrace.torch import Job, PipelineModule, init_distributed, initialize
from torch import nn

ROWS, MICRO_BATCHES = 5, 2


def wave(rate, *shape):
    """Values that do not depend on PyTorch's random numbers."""
    return torch.sin(rate * torch.arange(1, torch.Size(shape).numel() + 1)).view(shape)


BATCHES = [(wave(0.7 + index, ROWS, 3), wave(0.3 + index, ROWS, 2)) for index in range(8)]
SAMPLES = [sample for batch in BATCHES for sample in zip(*batch, strict=True)]


class Growing(nn.Module):
    """Scales by the number of its calls, which is extra state."""

    def __init__(self):
        super().__init__()
        self.calls = 0

    def forward(self, x):
        self.calls += 1
        return x * (1 + self.calls / 8)

    def get_extra_state(self):
        return {"calls": self.calls}

    def set_extra_state(self, state):
        self.calls = state["calls"]


def make_model():
    model = nn.Sequential(nn.Linear(3, 4, False), nn.BatchNorm1d(4), Growing(), nn.Linear(4, 2))
    for index, parameter in enumerate(model.parameters()):
        parameter.data = wave(1.1 + index, *parameter.shape)
    return model


def make_optimizers(parameters):
    """Adafactor has state for a whole matrix, and Adam for each element."""
    parameters = list(parameters)
    return [
        torch.optim.Adafactor([each for each in parameters if each.dim() == 2], lr=0.05),
        torch.optim.Adam([each for each in parameters if each.dim() != 2], lr=0.01, eps=1e-4),
    ]


def make_scheduler(optimizer):
    return torch.optim.lr_scheduler.StepLR(optimizer, step_size=3, gamma=0.5)


def start(world):
    config = {
        "train_micro_batch_size_per_gpu": ROWS,
        "gradient_accumulation_steps": MICRO_BATCHES,
        "gradient_clipping": 0,
        "headrace.device": "cpu",
    }
    engine, *_ = initialize(
        model=PipelineModule(make_model(), loss_fn=nn.functional.mse_loss),
        optimizer=make_optimizers,
        lr_scheduler=make_scheduler,
        training_data=SAMPLES,
        config=config,
        world=world,
    )
    return engine


if __name__ == "__main__":
    engine, folder = start(init_distributed()), Path(sys.argv[1])
    with Job(engine, folder / "job", steps=2, client_state={"best": 0.5}) as job:
        for task in job:
            job.run(task)
    engine.save_checkpoint(folder / "tagged", "chosen", {"epoch": 7}, save_latest=False)
