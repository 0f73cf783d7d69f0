"""A job of headrace.torch 0.1. As a program, it saves its first two steps in the folder named."""

import sys

import torch
from headrace.torch import PipelineModule, init_distributed, initialize
from torch import nn


def wave(rate, *shape):
    """Values that do not depend on PyTorch's random numbers."""
    return torch.sin(rate * torch.arange(1, torch.Size(shape).numel() + 1)).view(shape)


BATCHES = [(wave(0.7 + index, 5, 3), wave(0.3 + index, 5, 2)) for index in range(16)]


def make_model():
    model = nn.Sequential(nn.Linear(3, 4, False), nn.BatchNorm1d(4), nn.Tanh(), nn.Linear(4, 2))
    for index, parameter in enumerate(model.parameters()):
        parameter.data = wave(1.1 + index, *parameter.shape)
    return model


def make_optimizer(parameters):
    return torch.optim.Adam(parameters, lr=0.01, eps=1e-4)


def make_scheduler(optimizer):
    return torch.optim.lr_scheduler.StepLR(optimizer, step_size=3, gamma=0.5)


def start(world):
    config = {
        "train_micro_batch_size_per_gpu": 5,
        "gradient_accumulation_steps": 4,
        "gradient_clipping": 0,
        "headrace.device": "cpu",
    }
    engine, *_ = initialize(
        model=PipelineModule(make_model(), loss_fn=nn.functional.mse_loss),
        optimizer=make_optimizer,
        lr_scheduler=make_scheduler,
        config=config,
        world=world,
    )
    return engine


if __name__ == "__main__":
    engine, data = start(init_distributed()), iter(BATCHES)
    for _ in range(2):
        engine.train_batch(data)
    engine.save_checkpoint(sys.argv[1], client_state={"epoch": 7})
