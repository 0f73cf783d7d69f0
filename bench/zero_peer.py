"""One rank of a peer that shards its parameters. Its last line holds what it measured, as JSON."""

import argparse
import functools
import itertools
import json
import resource
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path

import torch
import torch.distributed
from peer import fused_adamw, join_gloo
from peer_models import cross_entropy
from torch import Tensor, nn
from workloads import ZERO, ZERO_REPLICAS
from zero_model import LAYERS, make_layer, micro_batches_of

ACCUMULATION = ZERO.micro_batches // ZERO_REPLICAS

MicroBatches = list[tuple[Tensor, Tensor]]
Step = Callable[[MicroBatches], float]  # Gives this rank's mean loss.

# These save memory and copies, and cost no time.
DEEPSPEED_ZERO = {
    "stage": 3,
    "stage3_allgather_sequential": True,
    "contiguous_gradients": False,
    "sub_group_size": 10**6,
}
DEEPSPEED_FAST = {
    "stage3_param_persistence_threshold": 10**9,  # Each weight is gathered once a step.
    "reduce_bucket_size": 5 * 10**6,
}
DEEPSPEED_LEAN = {
    "stage3_max_live_parameters": 0,
    "stage3_max_reuse_distance": 0,
    "stage3_prefetch_bucket_size": 0,
    "reduce_bucket_size": 10**6,
}


def accumulate(
    model: nn.Module, micro_batches: MicroBatches, backward: Callable[[Tensor], object]
) -> float:
    """Gives their share of the mean loss."""
    total = 0.0
    for inputs, targets in micro_batches:
        loss = cross_entropy(model(inputs), targets)
        backward(loss)
        total += loss.item()
    return total / ACCUMULATION


def deepspeed_step(is_lean: bool) -> Step:
    import deepspeed

    deepspeed.init_distributed("gloo")
    config = {
        "train_micro_batch_size_per_gpu": ZERO.rows,
        "gradient_accumulation_steps": ACCUMULATION,
        "gradient_clipping": 0,
        "zero_optimization": DEEPSPEED_ZERO | (DEEPSPEED_LEAN if is_lean else DEEPSPEED_FAST),
    }
    model = nn.Sequential()
    for index in range(LAYERS):
        model.append(make_layer(index))
        deepspeed.zero.Init(module=model[index], config_dict_or_path=config, dtype=torch.float32)
    engine, *_ = deepspeed.initialize(model=model, optimizer=fused_adamw(model), config=config)

    def backward_and_step(loss: Tensor) -> None:
        engine.backward(loss)
        engine.step()

    def reducing_once(micro_batches: MicroBatches) -> float:
        with engine.coalesce_grad_reduction():
            loss = accumulate(engine, micro_batches, engine.backward)
        engine.set_gradient_accumulation_boundary(True)
        engine.step()
        return loss

    return (lambda each: accumulate(engine, each, backward_and_step)) if is_lean else reducing_once


def plain_step(
    model: nn.Module, all_but_last: Callable[[], AbstractContextManager[object]]
) -> Step:
    """A step's micro-batches but the last run in that context."""
    optimizer = fused_adamw(model)

    def backward(loss: Tensor) -> None:
        (loss / ACCUMULATION).backward()

    def step(micro_batches: MicroBatches) -> float:
        with all_but_last():
            loss = accumulate(model, micro_batches[:-1], backward)
        loss += accumulate(model, micro_batches[-1:], backward)
        optimizer.step()
        optimizer.zero_grad()
        return loss

    return step


def fsdp2_step(is_lean: bool) -> Step:
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    mesh = init_device_mesh("cpu", (ZERO_REPLICAS,))
    shard = functools.partial(fully_shard, mesh=mesh, reshard_after_forward=is_lean)
    model = shard(nn.Sequential(*(shard(make_layer(index)) for index in range(LAYERS))))
    if is_lean:
        for layer in model:
            # In place of the layer before it, so that nothing is gathered ahead.
            layer.set_modules_to_backward_prefetch([layer])

    @contextmanager
    def no_sync() -> Iterator[None]:
        model.set_requires_gradient_sync(False)
        model.set_reshard_after_backward(False)
        yield
        model.set_requires_gradient_sync(True)
        model.set_reshard_after_backward(True)

    return plain_step(model, nullcontext if is_lean else no_sync)


def fsdp1_step(is_lean: bool) -> Step:
    from torch.distributed.fsdp import BackwardPrefetch, FullyShardedDataParallel, ShardingStrategy

    strategy = ShardingStrategy.FULL_SHARD if is_lean else ShardingStrategy.SHARD_GRAD_OP
    shard = functools.partial(
        FullyShardedDataParallel,
        device_id=torch.device("cpu"),
        sharding_strategy=strategy,
        backward_prefetch=None if is_lean else BackwardPrefetch.BACKWARD_PRE,
    )
    model = shard(nn.Sequential(*(shard(make_layer(index)) for index in range(LAYERS))))
    return plain_step(model, nullcontext if is_lean else model.no_sync)


PEERS = {"deepspeed": deepspeed_step, "fsdp2": fsdp2_step, "fsdp1": fsdp1_step}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=PEERS)
    parser.add_argument("aim", choices=["fast", "lean"])
    parser.add_argument("data", type=Path)
    parser.add_argument("--steps", type=int, required=True)
    parser.add_argument("--store", required=True, help="a file through which the ranks meet")
    options = parser.parse_args()

    micro_batches = micro_batches_of(join_gloo(options.store), options.data)
    step = PEERS[options.peer](options.aim == "lean")
    moments, losses = [time.perf_counter()], []
    for _ in range(options.steps):
        losses.append(step(micro_batches))
        moments.append(time.perf_counter())
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()

    seconds = [end - begin for begin, end in itertools.pairwise(moments)]
    # Not counting child processes, such as the compiler that DeepSpeed starts on its first run.
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    print(json.dumps({"seconds": seconds, "losses": losses, "peak_bytes": peak}))


if __name__ == "__main__":
    main()
