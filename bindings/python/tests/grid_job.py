"""Tells of each rank's place, of sums over the grid's groups, and of where it listens."""

import os

import headrace.torch as deepspeed
import psutil
import torch
import torch.distributed as dist

deepspeed.init_distributed("nccl")
deepspeed.init_distributed()
net = deepspeed.pipe.PipelineModule([torch.nn.Linear(2, 2), torch.nn.Linear(2, 2)], 2)
place = [int(os.environ["LOCAL_RANK"]), net.stage_id, net.mpu().get_data_parallel_rank()]
config = {"train_batch_size": 2, "optimizer": {"type": "SGD"}}
grid = deepspeed.initialize(model=net, config=config)[0].grid

for group in (grid.get_pipe_parallel_group(), grid.get_data_parallel_group(), None):
    total = torch.tensor([dist.get_rank()])
    deepspeed.comm.all_reduce(total, op=deepspeed.comm.ReduceOp.SUM, group=group)
    place.append(total.item())
report = f"place {' '.join(map(str, place))};"
for each in psutil.Process().net_connections("tcp"):
    if each.status == psutil.CONN_LISTEN:
        report += f" listening at {each.laddr.ip};"
os.write(1, f"{report}\n".encode())
dist.barrier()
