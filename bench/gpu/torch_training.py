"""GPT-2's training step in PyTorch, on the batch and with the optimizer that Headrace gets."""

import array
import enum
import tempfile
from collections.abc import Callable
from pathlib import Path

import torch
from bundle import TORCH_DEVICE
from gpu_workloads import CLIPPING, WEIGHT_DECAY, gpt2_of, step_rows
from peer_models import cross_entropy, layer_types
from sides import write_tokens
from torch import Tensor, nn
from workloads import LEARNING_RATE, Gpt2, Workload

# Gives the gradient's norm before clipping.
Update = Callable[[], Tensor]


class Precision(enum.Enum):
    FP32 = "fp32"
    AUTOCAST = "autocast"
    BF16_WEIGHTS = "bf16-weights"  # With fp32 masters.


def make_model(shape: Gpt2) -> nn.Sequential:
    """The same random weights on every call."""
    torch.manual_seed(0)
    with torch.device(TORCH_DEVICE):
        model = nn.Sequential(*(layer(shape) for layer in layer_types(shape)))
    model[-1].project.weight = model[0].tokens.weight
    return model


def micro_batches(workload: Workload) -> list[tuple[Tensor, Tensor]]:
    """The ids and the targets that `headrace train` reads from the same token file."""
    shape = gpt2_of(workload)
    with tempfile.NamedTemporaryFile() as file:
        write_tokens(Path(file.name), shape, step_rows(workload))
        tokens = torch.tensor(array.array("H", file.read()).tolist(), device=TORCH_DEVICE)
    rows = tokens.unfold(0, shape.row_tokens + 1, shape.row_tokens)
    return [
        (some[:, :-1].contiguous(), some[:, 1:].contiguous()) for some in rows.split(workload.rows)
    ]


def plain_update(parameters: list[Tensor]) -> Update:
    optimizer = torch.optim.AdamW(parameters, LEARNING_RATE, weight_decay=WEIGHT_DECAY, fused=True)

    def update() -> Tensor:
        norm = nn.utils.clip_grad_norm_(parameters, CLIPPING)
        optimizer.step()
        return norm

    return update


def update_through_masters(parameters: list[Tensor]) -> Update:
    masters = [parameter.detach().float() for parameter in parameters]
    gradients = [torch.empty_like(master) for master in masters]
    for master, gradient in zip(masters, gradients, strict=True):
        master.grad = gradient
    update_masters = plain_update(masters)

    def update() -> Tensor:
        with torch.no_grad():
            torch._foreach_copy_(gradients, [parameter.grad for parameter in parameters])
            norm = update_masters()
            torch._foreach_copy_(parameters, masters)
        return norm

    return update


class Training:
    def __init__(self, model: nn.Module, workload: Workload, precision: Precision) -> None:
        self.batches = micro_batches(workload)
        self.model = model
        if precision is Precision.BF16_WEIGHTS:
            model.to(torch.bfloat16)
            self.update = update_through_masters(list(model.parameters()))
        else:
            self.update = plain_update(list(model.parameters()))
        autocast, count = precision is Precision.AUTOCAST, workload.micro_batches

        def share_of_loss(ids: Tensor, targets: Tensor) -> Tensor:
            with torch.autocast(TORCH_DEVICE, torch.bfloat16, enabled=autocast):
                return cross_entropy(model(ids), targets) / count

        # A caller may replace it with its compiled form.
        self.share_of_loss: Callable[[Tensor, Tensor], Tensor] = share_of_loss

    def step(self) -> tuple[Tensor, Tensor]:
        """Gives the loss and the gradient's norm, without waiting for them."""
        total = torch.zeros((), device=TORCH_DEVICE)
        for ids, targets in self.batches:
            loss = self.share_of_loss(ids, targets)
            loss.backward()
            total += loss.detach()
        norm = self.update()
        self.model.zero_grad()
        return total, norm
