"""Pipelines on threads, and plain PyTorch to judge them by."""

import copy

import torch
from headrace.torch import PipelineModule, initialize
from support import on_ranks
from torch import nn

torch.set_num_threads(1)

MICRO_BATCHES, ROWS, WIDTH, VOCABULARY = 4, 3, 8, 11
SGD = {"type": "SGD", "params": {"lr": 0.25}}


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.up = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 2 * WIDTH)
        self.down = nn.Linear(2 * WIDTH, WIDTH)

    def forward(self, x):
        return x + self.down(torch.tanh(self.up(self.norm(x))))


class Counting(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("calls", torch.tensor(0))

    def forward(self, x):
        self.calls = self.calls + 1
        return x


class Applying(nn.Module):
    def __init__(self, function, part=None):
        super().__init__()
        self.function, self.part = function, part

    def forward(self, x):
        return self.function(x) if self.part is None else self.function(self.part, x)


def language_model(blocks=4):
    torch.manual_seed(1)
    table, head = nn.Embedding(VOCABULARY, WIDTH), nn.Linear(WIDTH, VOCABULARY, bias=False)
    head.weight = table.weight
    return nn.Sequential(table, *(Residual() for _ in range(blocks)), head)


def cross_entropy(logits, targets):
    return nn.functional.cross_entropy(logits.flatten(0, 1).float(), targets.flatten())


def token_batches(steps):
    """No two in a row have the same shape."""
    random = torch.Generator().manual_seed(2)
    shapes = ((2, ROWS, 2 + index % 3) for index in range(steps * MICRO_BATCHES))
    return [tuple(torch.randint(VOCABULARY, shape, generator=random)) for shape in shapes]


def point_batches(steps):
    random = torch.Generator().manual_seed(3)
    return [
        tuple(torch.randn(2, ROWS, WIDTH, generator=random)) for _ in range(steps * MICRO_BATCHES)
    ]


def linear_layers(count):
    torch.manual_seed(4)
    return nn.Sequential(*(nn.Linear(WIDTH, WIDTH) for _ in range(count)))


def start(world, model, settings=None, loss_fn=cross_entropy, **options):
    """Gives an engine for a copy of the model."""
    net = PipelineModule(copy.deepcopy(model), loss_fn=loss_fn, partition_method="uniform")
    return start_net(world, net, settings, **options)


def start_net(world, net, settings=None, **options):
    config = {
        "train_micro_batch_size_per_gpu": ROWS,
        "gradient_accumulation_steps": MICRO_BATCHES,
        "gradient_clipping": 0,
        "optimizer": SGD,
        "headrace.device": "cpu",
    }
    if "model_parameters" in options:
        options["model_parameters"] = options["model_parameters"](net)
    return initialize(model=net, config=config | (settings or {}), world=world, **options)[0]


def finish(engine, batches):
    """Trains on this replica's share of the batches. Gives the losses and all the weights."""
    core, losses = engine.core, []
    share = batches[core.axis_index("replica") :: core.axis_size("replica")]
    data = iter(share)
    for _ in range(0, len(share), engine.micro_batches):
        losses.append(engine.train_batch(data).item())
    return losses, engine.gather_parameters()


def pipelined(ranks, model, batches, settings=None, **options):
    def rank(world):
        return finish(start(world, model, settings, **options), batches)

    return on_ranks(ranks, rank)[0]


def plain(
    model, batches, optimizer=None, lr_scheduler=None, loss_fn=cross_entropy, each=MICRO_BATCHES
):
    model = copy.deepcopy(model)
    optimizer = optimizer(model) if optimizer else torch.optim.SGD(model.parameters(), lr=0.25)
    scheduler, losses = lr_scheduler and lr_scheduler(optimizer), []
    for begin in range(0, len(batches), each):
        parts = [loss_fn(model(x), y) for x, y in batches[begin : begin + each]]
        loss = torch.stack(parts).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if scheduler:
            scheduler.step()
        losses.append(loss.item())
    saved = model.state_dict()
    buffers = {n: b for n, b in model.named_buffers() if n in saved and not b.is_sparse}
    return losses, {name: weight.detach() for name, weight in model.named_parameters()} | buffers


def assert_close(got, expected, tolerance=1e-5):
    torch.testing.assert_close(got, expected, rtol=tolerance, atol=tolerance, check_dtype=False)


def assert_same_bits(got, expected):
    torch.testing.assert_close(got, expected, rtol=0, atol=0)
