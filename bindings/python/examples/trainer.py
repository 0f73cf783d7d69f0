"""Usage: trainer.py OUT STEPS. After Ctrl-C, the same command goes on."""

import sys
from functools import partial

import headrace
import numpy as np

LAYERS, WIDTH = 2, 4


def compute(work: headrace.Work) -> None:
    """Each layer is a matrix, and the last one has the loss."""
    name, is_last = f"w{work.layer}", work.layer == LAYERS - 1
    x, weight = np.asarray(work.input()), np.asarray(work.parameter(name))
    if is_last:
        miss = x @ weight - np.asarray(work.input("targets"))

    if work.kind == headrace.WorkKind.FORWARD:
        if is_last:
            work.report_loss(float((miss**2).sum()), weight=miss.size)
        else:
            work.set_output(x @ weight)
        return

    slope = 2 * miss * work.loss_factor if is_last else np.asarray(work.output_gradient())
    work.add_parameter_gradient(name, x.T @ slope)
    if work.input_is_differentiable():
        work.set_input_gradient(slope @ weight.T)


def make_batch(data: np.ndarray, rows: list[int]) -> headrace.Batch:
    x, noise = data[rows, 0], data[rows, 1]
    return headrace.Batch({None: x, "targets": 2 * x + noise / 10})


def main(out: str, steps: int) -> None:
    data = np.random.default_rng(0).standard_normal((120, 2, WIDTH), dtype=np.float32)
    training, held_out = data[:100], data[100:]
    config = headrace.Config({"train_batch_size": 32, "train_micro_batch_size_per_gpu": 8})
    config["optimizer"] = {"type": "Adam", "params": {"lr": 0.02}}
    graph = headrace.Graph()
    for layer in range(LAYERS):
        graph.add_layer(f"linear{layer}", inputs=["targets"] if layer == LAYERS - 1 else [])
        graph.add_parameter(layer, f"w{layer}", [WIDTH, WIDTH])

    with headrace.World.join() as world, headrace.Engine(world, config, graph) as engine:
        for layer in filter(engine.owns_layer, range(LAYERS)):
            engine.bind_parameter(f"w{layer}", np.eye(WIDTH, dtype=np.float32))
        with headrace.Job(
            engine,
            out,
            steps=steps,
            rows=len(training),
            evaluation_rows=len(held_out),
            evaluate_every=5,
            save_every=20,
        ) as job:
            for task in job:
                source = training if task.is_training else held_out
                result = job.run(task, partial(make_batch, source), compute)
                if task.is_evaluation and world.rank == 0:
                    print("step", job.step, "loss", result.loss)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
