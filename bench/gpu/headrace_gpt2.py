"""Times and profiles GPT-2 in bf16 with the built-in layers, on one stage.

They are driven from Python, since PyTorch's profiler sees only the kernels of its own process.
"""

import tempfile
from pathlib import Path

import headrace
from command_gpt2 import TOKENS, write_inputs
from gpu_workloads import SPEED, settings_for
from protocol import wait_for_turn
from timing import PROFILED_STEPS, profile_steps, time_steps


def queue_of(data: headrace.Dataset, steps: int) -> headrace.Queue:
    data.deal(SPEED.rows)
    queue = headrace.Queue(steps * SPEED.micro_batches)
    for step in range(steps):
        data.seek(step)
        for batch in data:
            queue.push(batch)
    return queue


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_inputs(folder, SPEED)
        model = headrace.Model.open(folder)
        data = headrace.Dataset(folder / TOKENS, model.vocabulary, model.positions)
        queue = queue_of(data, SPEED.warm_up + SPEED.steps + PROFILED_STEPS)

    config = headrace.Config(settings_for(SPEED.micro_batches, SPEED.rows, bf16=True))
    with (
        headrace.World.local(1)[0] as world,
        headrace.Engine(world, config, model.graph()) as engine,
    ):
        model.attach(engine, config)

        def step() -> float:
            loss = engine.train(queue, model.compute).loss
            assert loss is not None
            return loss

        wait_for_turn()
        profile_steps(step, time_steps(step, SPEED))


if __name__ == "__main__":
    main()
