"""Small jobs on GPU 0, each with what plain PyTorch makes of it there.

As a program, this is one rank of them all, and rank 0 saves their outcomes in the folder named.
"""

import copy
import sys
from functools import partial
from pathlib import Path

import headrace
import torch
from torch import nn
from torch_support import (
    MICRO_BATCHES,
    VOCABULARY,
    WIDTH,
    cross_entropy,
    finish,
    language_model,
    plain,
    start,
    token_batches,
)

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
PLACE = {"headrace.device": DEVICE, "headrace.wait_limit_seconds": 20}
if DEVICE == "cuda":
    PLACE["headrace.device_index"] = 0

ADAM = {"lr": 0.01, "eps": 1e-4, "weight_decay": 0.1}
ENGINES_ADAM = {"optimizer": {"type": "AdamW", "params": ADAM}}
TORCHS_ADAM = partial(torch.optim.AdamW, **ADAM)


class Delay(nn.Module):
    """Holds its stream up both ways, so that whatever fails to wait for it reads stale values."""

    def forward(self, x):
        y = self.hold(x)
        if y.requires_grad:
            y.register_hook(self.hold)
        return y

    @staticmethod
    def hold(x):
        if x.is_cuda:
            torch.cuda._sleep(2_000_000)
        return x.mT.contiguous().mT  # Not contiguous, for the engine to gather.


class Masks(nn.Module):
    """Dropout that takes its masks from a list."""

    def __init__(self, masks):
        super().__init__()
        self.masks = list(masks)

    def forward(self, x):
        return 2 * x * self.masks.pop(0)


class Autocasting(nn.Sequential):
    def forward(self, x):
        with torch.autocast(DEVICE, torch.bfloat16):
            return super().forward(x)


def delayed_model():
    table, first, second, head = language_model(2)
    return nn.Sequential(table, first, Delay(), Delay(), second, head)


def dropping_model():
    model = delayed_model()
    model[2], model[3] = nn.Dropout(0.5), nn.Dropout(0.5)
    return model


def untied_model():
    torch.manual_seed(0)
    return nn.Sequential(nn.Embedding(VOCABULARY, WIDTH), nn.Linear(WIDTH, VOCABULARY))


MODEL, DROPPING, UNTIED = delayed_model(), dropping_model(), untied_model()
BATCHES = token_batches(4)


def on_device(batches):
    return [(x.to(DEVICE), y.to(DEVICE)) for x, y in batches]


def reference(model=MODEL, batches=BATCHES, optimizer=None, **options):
    make = optimizer and (lambda net: optimizer(net.parameters()))
    losses, weights = plain(copy.deepcopy(model).to(DEVICE), on_device(batches), make, **options)
    return losses, {name: weight.cpu() for name, weight in weights.items()}


def train(world, folder, settings=None, model=MODEL, batches=BATCHES, **options):
    engine = start(world, model, PLACE | (settings or {}), **options)
    assert engine.device.type == DEVICE
    return finish(engine, batches)


def train_on_another_stream(world, folder):
    backend = torch.get_device_module(DEVICE)
    with backend.stream(backend.Stream()):
        settings = {"headrace.schedule": "zb-h1"}
        return train(world, folder, settings, batches=on_device(BATCHES), optimizer=TORCHS_ADAM)


def autocast_reference():
    return reference(Autocasting(*MODEL), BATCHES[:MICRO_BATCHES])


def narrow_reference():
    """One step of SGD on bf16 weights, whose gradients are summed in fp32."""
    model = copy.deepcopy(UNTIED).to(DEVICE, torch.bfloat16)
    losses = [cross_entropy(model(x), y) for x, y in on_device(BATCHES[:MICRO_BATCHES])]
    weights = {}
    for name, weight in model.named_parameters():
        gradients = [torch.autograd.grad(loss, weight, retain_graph=True)[0] for loss in losses]
        mean = sum(gradient.float() for gradient in gradients) / len(losses)
        weights[name] = (weight.detach().float() - mean / 4).bfloat16().cpu()
    return [torch.stack(losses).mean().item()], weights


def train_with_dropout(world, folder):
    return train(world, folder, {"pipeline.activation_checkpoint_interval": 1}, DROPPING)


def dropout_reference():
    """One rank that repeats nothing tells which masks the seeds give."""
    model, masks = copy.deepcopy(DROPPING), {2: [], 3: []}
    for index, seen in masks.items():
        model[index].register_forward_hook(lambda _, __, y, seen=seen: seen.append(y != 0))
    train(headrace.World.local(1)[0], None, model=model)
    for index, seen in masks.items():
        assert 0.2 < torch.cat([mask.flatten() for mask in seen]).float().mean() < 0.6
        model[index] = Masks(seen)
    return reference(model)


def resume(world, folder, settings=None, **options):
    first = start(world, MODEL, PLACE | (settings or {}), **options)
    early, _ = finish(first, BATCHES[:8])
    first.save_checkpoint(folder)
    first.close()
    second = start(world, MODEL, PLACE | (settings or {}), **options)
    second.load_checkpoint(folder)
    late, weights = finish(second, BATCHES[8:])
    return early + late, weights


def evaluate(world, folder):
    return start(world, MODEL, PLACE).eval_batch(iter(BATCHES)).item()


def evaluation_reference():
    model, batches = copy.deepcopy(MODEL).to(DEVICE), on_device(BATCHES[:MICRO_BATCHES])
    return torch.stack([cross_entropy(model(x), y) for x, y in batches]).mean().item()


adam_reference = partial(reference, optimizer=TORCHS_ADAM)
AUTOCAST = {"torch_autocast": {"enabled": True, "dtype": "bfloat16"}}
NARROW = {"bf16.enabled": True}
SHARDED = {"pipeline.stages": 1, "zero_optimization.stage": 1}

# A function of a world and a folder, and one that gives what rank 0 must get from it.
JOBS = {
    "engines_optimizer": (partial(train, settings=ENGINES_ADAM), adam_reference),
    "torchs_optimizer": (partial(train, optimizer=TORCHS_ADAM), adam_reference),
    "split_backward": (partial(train, settings={"headrace.schedule": "zb-v"}), reference),
    "autocast": (
        # One step, since the last bit of a weight can change how it rounds in the next.
        partial(train, settings=AUTOCAST, batches=BATCHES[:MICRO_BATCHES]),
        autocast_reference,
    ),
    "narrow_weights": (
        partial(train, settings=NARROW, model=UNTIED, batches=BATCHES[:MICRO_BATCHES]),
        narrow_reference,
    ),
    "another_stream": (train_on_another_stream, adam_reference),
    "dropout": (train_with_dropout, dropout_reference),
    "engines_checkpoint": (partial(resume, settings=ENGINES_ADAM), adam_reference),
    "torchs_checkpoint": (partial(resume, optimizer=TORCHS_ADAM), adam_reference),
    "sparse_rows": (
        partial(train, settings={"sparse_gradients": True}, model=UNTIED),
        partial(reference, UNTIED),
    ),
    "sharded_replicas": (
        partial(train, settings=SHARDED, optimizer=TORCHS_ADAM),
        partial(adam_reference, each=2 * MICRO_BATCHES),
    ),
    "evaluation": (evaluate, evaluation_reference),
}


def main():
    folder = Path(sys.argv[1])
    with headrace.World.join() as world:
        for name, (job, _) in JOBS.items():
            outcome = job(world, folder / name)
            if world.rank == 0:
                torch.save(outcome, folder / f"{name}.pt")


if __name__ == "__main__":
    main()
