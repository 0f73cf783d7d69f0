"""One rank of a peer. The last line that it prints holds what it measured, as JSON."""

import argparse
import itertools
import json
import os
import resource
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed
from made_up_records import LAYOUTS
from peer_models import Recipe, as_argument, autocast
from recipes import recipe_of
from torch import Tensor, nn
from workloads import LEARNING_RATE, PLACEMENTS, RANKS, WORKLOADS


@dataclass(frozen=True)
class Trainer:
    optimizer: torch.optim.Optimizer
    step: Callable[[], list[Tensor]]  # Gives the losses that this rank knows.


class Chunk(nn.Sequential):
    """PyTorch's stages spread a tuple over the arguments, where DeepSpeed passes it whole."""

    def forward(self, *tensors: Tensor) -> Any:
        return super().forward(as_argument(tensors))


def fused_adamw(module: nn.Module) -> torch.optim.Optimizer:
    trained = [parameter for parameter in module.parameters() if parameter.requires_grad]
    return torch.optim.AdamW(trained, lr=LEARNING_RATE, weight_decay=0, fused=True)


def torch_trainer(side: str, recipe: Recipe, bounds: list[int]) -> Trainer:
    from torch.distributed import pipelining

    # Some versions send a warm-up message to their own rank under a V schedule, which gloo refuses.
    class Stage(pipelining.PipelineStage):
        def _get_init_p2p_neighbors_ops(self) -> list[torch.distributed.P2POp]:
            return []

    placement = PLACEMENTS[side]
    stages = []
    for chunk, (begin, end) in enumerate(itertools.pairwise(bounds)):
        if placement[chunk] == torch.distributed.get_rank():
            layers = Chunk(*(layer() for layer in recipe.layers[begin:end]))
            stages.append(Stage(layers, chunk, len(placement), torch.device("cpu")))

    schedule_type = {
        "torch-1f1b": pipelining.Schedule1F1B,
        "torch-interleaved": pipelining.ScheduleInterleaved1F1B,
        "torch-zb-v": pipelining.ScheduleZBVZeroBubble,
        "torch-dualpipe-v": pipelining.ScheduleDualPipeV,
    }[side]
    schedule = schedule_type(
        stages[0] if len(stages) == 1 else stages,
        recipe.micro_batch_count,
        loss_fn=recipe.loss,
        scale_grads=False,  # Saves a pass over the gradients; AdamW does not need it.
    )
    optimizer = fused_adamw(nn.ModuleList(stage.submod for stage in stages))
    arguments = recipe.inputs if stages[0].is_first else ()

    def step() -> list[Tensor]:
        losses: list[Tensor] = []
        target = recipe.targets if stages[-1].is_last else None
        # Around the whole step, so that each weight is cast once.
        with autocast():
            schedule.step(*arguments, target=target, losses=losses, return_outputs=False)
        optimizer.step()
        optimizer.zero_grad()
        return [loss.detach() for loss in losses]

    return Trainer(optimizer, step)


def deepspeed_trainer(recipe: Recipe, bounds: list[int]) -> Trainer:
    import deepspeed
    from deepspeed.pipe import LayerSpec, PipelineModule

    # DeepSpeed can balance parameters or layer counts, but not time.
    class Balanced(PipelineModule):
        def _partition_layers(self, method: str = "") -> None:
            self.parts = bounds
            self._set_bounds(start=bounds[self.stage_id], stop=bounds[self.stage_id + 1])

    deepspeed.init_distributed("gloo")
    module = Balanced(
        [LayerSpec(layer.func, *layer.args) for layer in recipe.layers],
        num_stages=RANKS,
        loss_fn=recipe.loss,
    )
    optimizer = fused_adamw(module)
    config = {
        "train_micro_batch_size_per_gpu": len(recipe.targets) // recipe.micro_batch_count,
        "gradient_accumulation_steps": recipe.micro_batch_count,
        "gradient_clipping": 0,
    }
    engine, *_ = deepspeed.initialize(model=module, optimizer=optimizer, config=config)
    micro_batches = itertools.cycle(recipe.micro_batches())
    return Trainer(optimizer, lambda: [engine.train_batch(micro_batches).detach().clone()])


def check_trained(optimizer: torch.optim.Optimizer, steps: int) -> None:
    """A falling loss alone would not show that gradients reach the first stage."""
    for parameter in optimizer.param_groups[0]["params"]:
        state = optimizer.state[parameter]
        if not state or state["step"] != steps or not state["exp_avg"].count_nonzero():
            raise SystemExit(f"a parameter of shape {list(parameter.shape)} was not trained")


def join_gloo(store: str) -> int:
    """Gives this process's rank."""
    rank = int(os.environ["RANK"])
    torch.set_num_threads(1)
    torch.distributed.init_process_group(
        "gloo", init_method=f"file://{store}", rank=rank, world_size=int(os.environ["WORLD_SIZE"])
    )
    return rank


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("side", choices=PLACEMENTS)
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("--steps", type=int, required=True)
    parser.add_argument("--bounds", type=int, nargs="+", required=True)
    parser.add_argument("--layout", choices=LAYOUTS, required=True)
    parser.add_argument("--store", required=True, help="a file through which the ranks meet")
    options = parser.parse_args()

    torch.manual_seed(join_gloo(options.store))
    recipe = recipe_of(WORKLOADS[options.workload], options.layout)
    if options.side == "deepspeed":
        trainer = deepspeed_trainer(recipe, options.bounds)
    else:
        trainer = torch_trainer(options.side, recipe, options.bounds)

    moments, losses = [time.perf_counter()], []
    for _ in range(options.steps):
        losses.append(trainer.step())
        moments.append(time.perf_counter())
    check_trained(trainer.optimizer, options.steps)
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()

    seconds = [end - begin for begin, end in itertools.pairwise(moments)]
    means = [torch.stack(parts).mean().item() for parts in losses if parts]
    # Not counting child processes, such as the compiler that DeepSpeed starts on its first run.
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    print(json.dumps({"seconds": seconds, "losses": means, "peak_bytes": peak}))


if __name__ == "__main__":
    main()
