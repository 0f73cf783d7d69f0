"""The weights that --quantize leaves, in plain PyTorch, as docs/models.md describes them."""

import torch
from transformers.pytorch_utils import Conv1D


def normal_float_levels():
    """Quantiles of a normal distribution, by QLoRA's construction."""
    normal = torch.distributions.Normal(torch.tensor(0.0, dtype=torch.float64), 1.0)

    def half(count):
        return normal.icdf(torch.linspace(0.9677083, 0.5, count + 1)[:-1].double()).float()

    levels = torch.cat([-half(7), torch.zeros(1), half(8).flip(0)])
    return levels / levels.max()


def rounded(weight, form):
    """Of a matrix [outputs, inputs] in fp32."""
    count = weight.numel()
    blocks = weight
    if form == "nf4":
        blocks = torch.nn.functional.pad(weight.flatten(), (0, -count % 64)).view(-1, 64)
    largest = blocks.abs().amax(dim=1, keepdim=True)
    reciprocal = largest.clamp(min=1e-36).reciprocal()
    if form == "int8":
        return (blocks * (reciprocal * 127)).round() * (largest / 127)
    levels = normal_float_levels()
    codes = torch.bucketize(blocks * reciprocal, (levels[:-1] + levels[1:]) / 2)
    return (levels[codes] * largest).flatten()[:count].view(weight.shape)


def round_projections(model, form):
    for module in model.modules():
        if isinstance(module, torch.nn.Linear | Conv1D) and module is not model.lm_head:
            weight = module.weight.data.T if isinstance(module, Conv1D) else module.weight.data
            weight.copy_(rounded(weight.float(), form))
    return model
