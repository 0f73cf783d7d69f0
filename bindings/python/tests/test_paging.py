"""ZeRO 3, for a host of the plain package."""

import headrace
from headrace import Allowance, WorkKind
from support import Test, has, needs, on_ranks

if has("numpy"):
    import numpy as np

WIDTH = 3000  # So that each replica has a share.
NAMES = "first", "second", "third", "last"


def make_engine(world, zero, allowances):
    graph = headrace.Graph()
    for name in NAMES:
        graph.add_parameter(graph.add_layer(name), name, [WIDTH])
    graph.allow(allowances)
    config = {
        "optimizer": {"type": "SGD", "params": {"lr": 0.01}},
        "train_micro_batch_size_per_gpu": 1,
        "gradient_accumulation_steps": 2,
        "zero_optimization.stage": zero,
        "headrace.replicas": world.size,
    }
    return headrace.Engine(world, headrace.Config(config), graph)


def drawn(*seed):
    return np.random.default_rng(seed).uniform(0.5, 1.5, WIDTH).astype(np.float32)


def scale(work):
    """Each layer multiplies by its parameter, and the loss is the sum of what comes out."""
    name, is_last = NAMES[work.layer], work.layer == len(NAMES) - 1
    x, weight = np.asarray(work.input()), np.asarray(work.parameter(name))
    if work.kind == WorkKind.FORWARD and is_last:
        work.report_loss(float(x @ weight), 1)
    elif work.kind == WorkKind.FORWARD:
        work.set_output(x * weight, differentiable=True)
    else:
        gradient = np.float32(work.loss_factor) if is_last else np.asarray(work.output_gradient())
        np.asarray(work.parameter_gradient(name))[:] += gradient * x
        if work.layer > 0:
            work.set_input_gradient(gradient * weight)


def train(world, zero, compute=scale):
    with make_engine(world, zero, Allowance.PARAMETER_PAGING) as engine:
        assert engine.pages_parameters == (zero == 3)
        for layer, name in enumerate(NAMES):
            engine.set_parameter(name, drawn(layer) if world.rank == 0 else None)
        queue = headrace.Queue(6)
        for number in range(6):
            queue.push(headrace.Batch({None: drawn(number, 1 + world.rank)}))
        return [engine.train(queue, compute).loss for _ in range(3)]


@needs("numpy")
class PagingTest(Test):
    def test_zero_3_gives_the_losses_of_zero_0(self):
        plain, _ = on_ranks(2, lambda world: train(world, 0))
        paged, _ = on_ranks(2, lambda world: train(world, 3))
        self.assertLess(plain[2], 0.95 * plain[0])
        np.testing.assert_allclose(paged, plain, rtol=1e-6)

    def test_it_is_refused_unless_it_is_allowed(self):
        with self.assertRaisesRegex(headrace.ConfigError, "PARAMETER_PAGING"):
            make_engine(headrace.World.join(), 3, Allowance.RECOMPUTATION)

    def test_an_array_over_a_paged_parameter_never_shows_another(self):
        kept = []

        def compute(work):
            lent = np.asarray(work.parameter(NAMES[work.layer]))
            kept.append((lent, lent.copy()))
            scale(work)

        on_ranks(2, lambda world: train(world, 3, compute))
        for lent, copy in kept:
            np.testing.assert_array_equal(lent, copy)
