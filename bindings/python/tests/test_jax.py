"""headrace.jax against JAX in one process, and against itself on other layouts."""

from functools import partial

import headrace
from support import Test, has, needs

if has("jax", "optax"):
    import jax
    import jax.numpy as jnp
    import numpy as np
    import optax
    from headrace.jax import Layer, Loss, Tied
    from jax_support import (
        FUNCTIONS,
        assert_close,
        assert_same,
        batch,
        block,
        first_parameters,
        loss,
        loss_and_gradient,
        make_engine,
        train_alone,
        training_on,
        whole_model,
        with_engines,
    )

SGD = {"optimizer": {"type": "SGD", "params": {"lr": 0.5, "momentum": 0.5}}}


def sgd():
    return optax.sgd(0.5, momentum=0.5)


def batches():
    """The last is short: a replica has a micro-batch of one row, or none."""
    return [batch(0), batch(1), batch(2, rows=1)]


@needs("jax", "optax")
class LayoutTest(Test):
    def test_every_schedule_gives_the_bits_of_one_stage_and_the_numbers_of_jax(self):
        alone = with_engines(1, training_on(batches()), settings=SGD)
        assert_close(alone, train_alone(sgd(), batches()))
        schedules = "gpipe", "1f1b", "interleaved", "zb-h1", "zb-v", "dualpipe-v", "auto"
        layouts = [(2, {"headrace.schedule": schedule}) for schedule in schedules]
        layouts += [(3, {"pipeline.activation_checkpoint_interval": 1})]
        for ranks, settings in layouts:
            with self.subTest(**settings):
                assert_same(
                    with_engines(ranks, training_on(batches()), None, SGD | settings), alone
                )

    def test_replicas_share_out_a_batch(self):
        expected = train_alone(sgd(), batches())
        for optimizer, settings in ((sgd(), {}), (None, SGD | {"zero_optimization.stage": 1})):
            settings = {**settings, "headrace.replicas": 2}
            assert_close(with_engines(4, training_on(batches()), optimizer, settings), expected)

    def test_zero_3_trains_as_jax_does_alone(self):
        settings = SGD | {"headrace.replicas": 2, "zero_optimization.stage": 3}
        trained = with_engines(4, training_on(batches()), None, settings)
        assert_close(trained, train_alone(sgd(), batches()))

    def test_offload_changes_no_bit_and_is_refused_with_optax(self):
        on_disk = {"device": "nvme", "nvme_path": str(self.folder)}
        in_memory = with_engines(2, training_on(batches()), None, SGD)
        for part in ("offload_optimizer", "offload_param"):
            settings = {"zero_optimization": {"stage": 3, part: on_disk}}
            assert_same(with_engines(2, training_on(batches()), None, SGD | settings), in_memory)
            with self.assertRaisesRegex(headrace.ConfigError, f"optax needs.*{part}"):
                make_engine(headrace.World.join(), sgd(), settings)

    def test_the_input_half_leaves_the_weights_products_to_the_other(self):
        def products(engine):
            engine.train_batch(*batch(0))
            [passes] = [
                each for key, each in engine._stage._passes.items() if key[0].function is block
            ]
            parts = passes.forward, passes.input_half, passes.weight_half
            names = [[each.name for each in part.operations] for part in parts]
            return [each.count("dot_general") for each in names]

        self.assertEqual(with_engines(1, products, settings=SGD), [1, 1, 1])

    def test_nothing_is_compiled_after_the_first_step(self):
        events = []

        def count(engine):
            counts = []
            for step in range(3):
                engine.train_batch(*batch(step))
                engine.eval_batch(*batch(step))
                counts.append(sum("/jax/core/compile" in event for event in events))
            return counts

        def listen(event, _seconds, **_):
            events.append(event)

        jax.monitoring.register_event_duration_secs_listener(listen)
        self.addCleanup(jax.monitoring.unregister_event_duration_listener, listen)
        first, *later = with_engines(1, count, optax.sgd(optax.linear_schedule(0.1, 0, 9)))
        self.assertGreater(first, 0)
        self.assertEqual(later, [first, first])

    def test_evaluation_gives_the_loss_and_metrics_of_any_rows(self):
        inputs, targets = batch(5, rows=37)

        def metrics(logits, labels):
            return {"largest": logits.max(-1).mean(), "again": loss(logits, labels)}

        def evaluate(engine):
            result = engine.eval_batch(*((inputs, targets) if engine.owns_layer(0) else ()))
            return result.loss, result.metrics["again"].value, result.metrics["largest"].value

        got = with_engines(4, evaluate, sgd(), {"headrace.replicas": 2}, metrics=metrics)
        expected, _ = loss_and_gradient(first_parameters(), inputs, targets)
        largest = whole_model(first_parameters(), inputs).max(-1).mean()
        assert_close(got, (expected, expected, largest))


@needs("jax", "optax")
class LayerTest(Test):
    def test_random_keys_follow_the_seed_the_step_the_layer_and_the_rows(self):
        def noise(scale, x, *, key, training):
            return x + training * scale * jax.random.uniform(key, x.shape)

        def losses(ranks, **settings):
            def body(engine):
                zeros = np.zeros(16), None
                trained = [engine.train_batch(*zeros).loss for _ in range(2)]
                return [*trained, engine.eval_batch(*zeros).loss], engine.fetch_parameters()

            options = {"loss": lambda y, _: y.mean(), "example": (np.zeros(1), None)}
            return with_engines(ranks, body, optax.sgd(1), settings, [(noise, 1.0)] * 2, **options)

        (first, second, evaluated), scales = expected = losses(1)
        self.assertEqual(evaluated, 0)
        self.assertNotEqual(scales[0], scales[1])
        assert_same(losses(2, **{"pipeline.activation_checkpoint_interval": 1}), expected)
        assert_close(losses(2, **{"headrace.replicas": 2}), expected)
        self.assertNotEqual(losses(1, **{"headrace.seed": 7})[0][0], first)
        # With the first step's noise again, the second's gradient would be the first's.
        self.assertNotAlmostEqual(2 - float(sum(scales)), 2 * first, places=3)
        self.assertTrue(0.7 < first < 1.3 and second < first)

    def test_a_keyword_that_is_bound_already_is_left_alone(self):
        def scale(weight, x, training):
            return weight * x * (2 if training else 1)

        layers, ones = [(partial(scale, training=False), 3.0), (scale, 5.0)], (np.ones(2), None)
        options = {"loss": lambda y, _: y.mean(), "example": ones}
        losses, _ = with_engines(1, training_on([ones]), None, SGD, layers, **options)
        self.assertEqual(losses, [30])

    def test_control_flow_and_custom_rules(self):
        @jax.custom_vjp
        def reverse(x):
            return x

        reverse.defvjp(lambda x: (x, None), lambda _, gradient: (-2 * gradient,))

        def scanned(parameters, x):
            step = jax.checkpoint(lambda hidden, w: (jnp.sin(hidden @ w), None))
            return jax.lax.scan(step, x[:, order], parameters)[0], x > 0, None

        def branch(parameters, x):
            y = jax.lax.cond(parameters[0] > 0, jax.nn.relu, jnp.cos, reverse(x[0]))
            return jnp.where(x[1], y * parameters[0], parameters[1])

        def mean_square(y, targets):
            return jnp.mean((y - targets) ** 2)

        random = np.random.default_rng(0)
        order, w = np.array([2, 0, 1]), random.normal(size=(2, 3, 3))
        x, targets = random.normal(size=(2, 15, 3))
        layers = [(lambda _, x: 2 * x,), (scanned, w), (branch, (0.7, 0.2))]

        def alone(w, pair):
            return mean_square(branch(pair, scanned(w, 2 * jnp.array(x))), targets)

        value, gradient = jax.value_and_grad(alone, (0, 1))(w, (0.7, 0.2))
        stepped = jax.tree.map(jnp.subtract, (w, (0.7, 0.2)), gradient)
        options = {"loss": mean_square, "example": (x, targets)}
        settings = {"headrace.schedule": "zb-h1"}
        got = with_engines(
            3, training_on([(x, targets)]), optax.sgd(1), settings, layers, **options
        )
        assert_close(got, ([value], [None, *stepped]))

    def test_products_of_any_axes(self):
        random = np.random.default_rng(0)
        sizes = dict(zip("rabcd", (2, 3, 4, 5, 6), strict=True))
        formulas = (
            "rab,bc->rac",
            "rac,dca->rd",
            "rd,dab->bra",
            "bra,ab->rba",
            "rba,cad->rcbd",
            "rcbd,b->rcd",
        )

        def chain(weights, x):
            for formula, weight in zip(formulas, weights, strict=True):
                x = jnp.einsum(formula, x, weight)
            return jnp.sin(x @ x.mT) @ x

        names = ["rab", *(formula.split("->")[0].split(",")[1] for formula in formulas)]
        x, *weights = (random.normal(0, 0.5, [sizes[axis] for axis in name]) for name in names)
        value, gradient = jax.jit(jax.value_and_grad(lambda own: chain(own, x).mean()))(weights)
        options = {"loss": lambda y, _: y.mean(), "example": (x, None)}
        got = with_engines(1, training_on([(x,)]), optax.sgd(1), (), [(chain, weights)], **options)
        assert_close(got, ([value], [jax.tree.map(jnp.subtract, weights, gradient)]))

    def test_only_the_ranks_that_hold_a_layer_make_its_parameters(self):
        made = []

        def make(index):
            def initialize():
                if not isinstance(jnp.zeros(()) + 1, jax.core.Tracer):
                    made.append(index)
                return first_parameters()[index]

            return initialize

        layers = [Layer(function, make(index)) for index, function in enumerate(FUNCTIONS)]
        got = with_engines(2, lambda engine: engine.fetch_parameters(), sgd(), layers=layers)
        assert_same(got, first_parameters())
        self.assertEqual(sorted(made), [0, 1, 2, 3, 4])

    def test_small_updates_add_up_in_bf16(self):
        def body(engine):
            for _ in range(8):
                engine.train_batch(np.ones(2, jnp.bfloat16))
            return engine.fetch_parameters()

        layers = [(jnp.multiply, jnp.ones((), jnp.bfloat16)), (lambda _, x: x,)]
        options = {"loss": lambda y, _: y.mean(), "example": (np.ones(2, jnp.bfloat16), None)}
        [weight, _] = with_engines(2, body, optax.sgd(2**-10), (), layers, **options)
        self.assertEqual((weight.dtype, float(weight)), (jnp.bfloat16, 1 - 2**-7))

    def test_mistakes_are_named(self):
        def refused(words, optimizer=None, settings=(), **options):
            with self.subTest(words), self.assertRaisesRegex((TypeError, ValueError), words):
                make_engine(headrace.World.join(), optimizer, settings, **options)

        refused("either an optimizer")
        refused("either an optimizer", sgd(), SGD)
        refused("has its own", sgd(), {"optimizer.params.lr": 0.1})
        refused("Loss\\(total, weight\\)", sgd(), loss=lambda y, t: tuple(loss(y, t)))
        refused("a scalar", sgd(), loss=lambda y, _: Loss(y, 1))
        refused("no earlier layer", sgd(), layers=[(block, Tied(0))])
        refused("no 'tabel'", sgd(), layers=[(block, {"table": 1.0}), (block, Tied(0, "tabel"))])
        refused("0.act is of type .*function", sgd(), layers=[(block, {"act": refused})])
        refused("0.ids is of type int32", sgd(), layers=[(block, {"ids": np.arange(3)})])
        refused("first axis", sgd(), example=(np.zeros(3), np.zeros(4)))
        refused("random key", sgd(), layers=[(lambda _, x, key: key,), (block,)])
        with self.assertRaisesRegex(headrace.ConfigError, "ZeRO"):
            with_engines(2, id, sgd(), {"headrace.replicas": 2, "zero_optimization.stage": 1})

        with make_engine(headrace.World.join(), sgd()) as engine:
            with self.assertRaisesRegex(ValueError, "17 rows, but train_batch_size is 16"):
                engine.train_batch(*batch(0, rows=17))
            with self.assertRaisesRegex(TypeError, "the example's"):
                engine.eval_batch(batch(0)[1], batch(0)[1])
            self.assertEqual(engine.train_batch(*batch(0)).step, 1)
