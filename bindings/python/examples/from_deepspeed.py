"""A DeepSpeed script of which only the imports have changed. It prints the same under both.

torchrun --nproc-per-node 2 from_deepspeed.py FOLDER
"""

import sys
from collections.abc import Callable, Iterator
from typing import Any

import headrace.torch as deepspeed
import headrace.torch.comm as dist
import torch
from headrace.torch.accelerator import get_accelerator
from headrace.torch.pipe import LayerSpec, PipelineModule, TiedLayerSpec
from headrace.torch.runtime.pipe.topology import PipeDataParallelTopology
from headrace.torch.utils import RepeatingLoader
from torch import nn

WORDS, WIDTH, STAGES = 13, 16, 2

ADAM = {"type": "AdamW", "params": {"lr": 0.02, "weight_decay": 0.1, "torch_adam": True}}
SGD = {"type": "SGD", "params": {"lr": 0.1, "momentum": 0.5}}
ONE_CYCLE = {
    "cycle_min_lr": 0.002,
    "cycle_max_lr": 0.03,
    "cycle_first_step_size": 3,
    "cycle_second_step_size": 2,
    "cycle_min_mom": 0.5,
    "decay_step_size": 2,
    "decay_lr_rate": 0.5,
    "decay_mom_rate": 0.02,
}
RANGE_TEST = {"lr_range_test_min_lr": 0.02, "lr_range_test_step_size": 2}


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm, self.linear = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, WIDTH)

    def forward(self, hidden: torch.Tensor) -> torch.Tensor:
        return hidden + torch.tanh(self.linear(self.norm(hidden)))


def unembed(table: Any, hidden: torch.Tensor) -> torch.Tensor:
    return hidden @ table.weight.T / WIDTH


def seed_everything(seed: int) -> None:
    deepspeed.runtime.utils.set_random_seed(7 * seed)


def recompute(function: Callable[..., Any], *inputs: Any) -> Any:
    return torch.utils.checkpoint.checkpoint(function, *inputs, use_reentrant=False)


class Model(PipelineModule):
    def __init__(self, **options: Any) -> None:
        layers = [
            TiedLayerSpec("table", nn.Embedding, WORDS, WIDTH),
            *(LayerSpec(Block) for _ in range(4)),
            TiedLayerSpec("table", nn.Embedding, WORDS, WIDTH, forward_fn=unembed),
        ]
        super().__init__(
            layers=layers,
            topology=PipeDataParallelTopology(STAGES, dist.get_world_size() // STAGES),
            loss_fn=self.loss,
            seed_layers=True,
            seed_fn=seed_everything,
            partition_method="uniform",
            dynamic_shape=True,
            **options,
        )
        self.penalty = torch.zeros(())

    def loss(self, logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        penalty = logits.logsumexp(-1).square().mean() / 100
        self.penalty = penalty.detach()
        return nn.functional.cross_entropy(logits.flatten(0, 1), labels.flatten()) + penalty

    def get_additional_losses(self) -> dict[str, torch.Tensor]:
        return {"penalty": self.penalty}


def batches(replica: int) -> Iterator[Any]:
    """A step's worth, of several lengths, again and again."""
    generator = torch.Generator().manual_seed(replica)
    rows = [torch.randint(WORDS, (3, length), generator=generator) for length in (4, 6, 5, 7)]
    return RepeatingLoader([(tokens, (tokens + 1) % WORDS) for tokens in rows])


def say(*words: object) -> None:
    if dist.get_rank() == 0:
        shown = (f"{word:.7f}" if isinstance(word, float) else word for word in words)
        print(">", *shown, flush=True)


def start(optimizer: Any, scheduler: str, parameters: Any, **options: Any) -> Any:
    config = {
        "train_micro_batch_size_per_gpu": 3,
        "gradient_accumulation_steps": 4,
        "gradient_clipping": 0,
        "optimizer": optimizer,
        "scheduler": {"type": scheduler, "params": parameters},
    }
    model = Model(**options)
    engine, *_ = deepspeed.initialize(
        model=model, model_parameters=model.parameters(), config_params=config
    )
    engine.set_batch_fn(fn=tuple)
    engine.set_dataiterator(batches(engine.grid.get_data_parallel_rank()))
    return engine


def train(engine: Any, title: str, steps: int) -> None:
    for _ in range(steps):
        loss = engine.train_batch().item()
        penalty = engine.get_additional_losses()["penalty"].item()
        rates = engine.get_lr()[0], engine.lr_scheduler.get_last_lr()[0]
        say(title, engine.global_steps, "loss", loss, "penalty", penalty, "rates", *rates)


def describe(engine: Any) -> None:
    grid, model = engine.grid, engine.module
    table = model.tied_modules["table"].weight.detach()
    total = torch.tensor([table.sum(), model.stage_id], device=get_accelerator().device_name())
    dist.all_reduce(total, group=grid.get_pipe_parallel_group())
    say("parts", model.parts, "last rank", grid.stage_to_global(STAGES - 1), *total.tolist())


def main(folder: str) -> None:
    deepspeed.init_distributed(dist_backend=get_accelerator().communication_backend_name())

    engine = start(ADAM, "OneCycle", ONE_CYCLE)
    train(engine, "cycle", 3)
    engine.save_checkpoint(folder, client_state={"note": "peak"})
    train(engine, "cycle", 1)
    engine.save_checkpoint(folder, "falling", {"note": "falling"})
    train(engine, "cycle", 4)
    engine.save_checkpoint(folder, tag="aside", client_state={"note": "end"}, save_latest=False)
    describe(engine)

    for tag in (None, "global_step3", "aside"):
        engine = start(ADAM, "OneCycle", ONE_CYCLE)
        _, client_state = engine.load_checkpoint(folder, tag)
        train(engine, client_state["note"], 2)

    engine = start(SGD, "LRRangeTest", RANGE_TEST)
    engine.load_checkpoint(folder, load_optimizer_states=False, load_lr_scheduler_states=False)
    train(engine, "range", 3)

    engine = start(
        ADAM,
        "MultiStepLR",
        {"milestones": [1, 3], "gamma": 0.5},
        activation_checkpoint_interval=1,
        activation_checkpoint_func=recompute,
        checkpointable_layers=["Block"],
    )
    engine.set_train_batch_size(train_batch_size=engine.train_batch_size() // 2)
    train(engine, "milestones", 4)
    say("evaluation", engine.eval_batch(batches(9)).item())
    dist.barrier()


if __name__ == "__main__":
    main(sys.argv[1])
