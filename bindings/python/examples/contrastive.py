"""A contrastive loss in which each query picks its own key from those of all replicas.

headrace launch -n 2 -- python contrastive.py
"""

import headrace
import numpy as np

STEPS, PAIRS, FEATURES, WIDTH = 10, 8, 6, 4

random = np.random.default_rng(0)
FIRST_WEIGHT = random.standard_normal((FEATURES, WIDTH), dtype=np.float32) / 2
# For each step, pairs of two noisy views of one point.
POINTS = random.standard_normal((STEPS, PAIRS, 1, FEATURES), dtype=np.float32)
VIEWS = POINTS + random.standard_normal((STEPS, PAIRS, 2, FEATURES), dtype=np.float32) / 4


def encode(work: headrace.Work) -> None:
    views = np.asarray(work.input())
    if work.kind == headrace.WorkKind.FORWARD:
        work.set_output(views @ np.asarray(work.parameter("weight")))
    else:
        slope = np.asarray(work.output_gradient())
        work.add_parameter_gradient("weight", np.einsum("pvf,pvw->fw", views, slope))


def contrast(work: headrace.Work) -> None:
    replicas = work.group()
    queries, keys = np.asarray(work.input()).swapaxes(0, 1)
    if work.kind == headrace.WorkKind.FORWARD:
        stash = work.allocate_stash([replicas.size * len(keys), WIDTH])
        replicas.all_gather(keys, out=stash)
    all_keys = np.asarray(work.stash())
    scores = queries @ all_keys.T
    chances = np.exp(scores - scores.max(axis=1, keepdims=True))
    chances /= chances.sum(axis=1, keepdims=True)
    is_own = np.eye(*chances.shape, k=replicas.index * len(keys), dtype=bool)

    if work.kind == headrace.WorkKind.FORWARD:
        work.report_loss(float(-np.log(chances[is_own]).sum()), weight=len(queries))
    else:
        slope = (chances - is_own) * work.loss_factor
        # Every replica's queries have met this one's keys.
        key_gradient = replicas.reduce_scatter(slope.T @ queries)
        work.set_input_gradient(np.stack([slope @ all_keys, key_gradient], axis=1))


def main() -> None:
    world = headrace.World.join()
    config = headrace.Config({"headrace.replicas": world.size})
    config["optimizer"] = {"type": "SGD", "params": {"lr": 0.1}}
    graph = headrace.Graph()
    graph.add_parameter(graph.add_layer("encode"), "weight", FIRST_WEIGHT.shape)
    graph.add_layer("contrast")
    engine, queue = headrace.Engine(world, config, graph), headrace.Queue(1)
    engine.bind_parameter("weight", FIRST_WEIGHT.copy())

    for views in VIEWS:
        queue.push(headrace.Batch({None: np.split(views, world.size)[world.rank]}))
        result = engine.train(queue, lambda work: (encode, contrast)[work.layer](work))
        if world.rank == 0:
            print("step", result.step, "loss", result.loss)


if __name__ == "__main__":
    main()
