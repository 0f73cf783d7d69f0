"""An optax optimizer gives the answer of one process on any layout, or is refused."""

import headrace
from support import Test, has, needs

if has("jax", "optax"):
    import jax
    import optax
    from jax_support import (
        assert_close,
        assert_same,
        batch,
        first_parameters,
        make_engine,
        train_alone,
        training_on,
        with_engines,
    )


def batches():
    return [batch(step) for step in range(3)]


def clipped_adamw():
    def is_matrix(parameters):
        return jax.tree.map(lambda leaf: leaf.ndim == 2, parameters)

    adamw = optax.adamw(
        optax.linear_schedule(0.02, 0, 4), eps=1e-3, weight_decay=0.5, mask=is_matrix
    )
    return optax.chain(optax.clip_by_global_norm(0.1), adamw)


@needs("jax", "optax")
class OptimizerTest(Test):
    def test_a_global_norm_is_that_of_the_whole_model(self):
        alone = with_engines(1, training_on(batches()), clipped_adamw())
        assert_close(alone, train_alone(clipped_adamw(), batches()))
        assert_same(with_engines(3, training_on(batches()), clipped_adamw()), alone)
        settings = {"headrace.replicas": 2, "headrace.schedule": "zb-v"}
        assert_close(with_engines(4, training_on(batches()), clipped_adamw(), settings), alone)

    def test_state_of_any_kind(self):
        clip = optax.clip_by_global_norm
        optimizers = {
            "factored": optax.adafactor(0.05, min_dim_size_to_factor=4),
            "keys, and norms twice": optax.chain(
                clip(0.5),
                optax.add_noise(0.01, 0.5, key=3),
                optax.trace(0.9),
                clip(0.4),
                optax.sgd(1),
            ),
            "weights, and sums over the model": optax.contrib.dog(1, ("distance", 0.1)),
            "a copy of the weights": optax.contrib.schedule_free_sgd(0.3),
        }
        for name, optimizer in optimizers.items():
            with self.subTest(name):
                got = with_engines(2, training_on(batches()), optimizer)
                assert_close(got, train_alone(optimizer, batches()))

    def test_what_needs_whole_parameters_together_is_refused_by_name(self):
        refused = {
            "flatten": optax.flatten(optax.sgd(1)),
            "apply_if_finite": optax.apply_if_finite(optax.sgd(1), 3),
            "MultiSteps": optax.MultiSteps(optax.sgd(1), 2),
        }
        for name, optimizer in refused.items():
            with (
                self.subTest(name),
                self.assertRaisesRegex(ValueError, f"cannot be divided.*{name}"),
            ):
                make_engine(headrace.World.join(), optimizer)

    def test_a_function_of_the_rate_follows_the_engines(self):
        scheduler = {
            "warmup_min_lr": 0.1,
            "warmup_max_lr": 0.4,
            "warmup_num_steps": 4,
            "warmup_type": "linear",
        }
        settings = {"scheduler": {"type": "WarmupLR", "params": scheduler}}
        rates = []

        def body(engine):
            rates.extend(engine.train_batch(*each).learning_rate for each in batches())
            return engine.fetch_parameters()

        got = with_engines(1, body, optax.sgd, settings)
        self.assertGreater(rates[2], rates[0])
        schedule = jax.numpy.array(rates).__getitem__
        assert_close(got, train_alone(optax.sgd(schedule), batches())[1])

    def test_frozen_parameters_stay_out_of_the_update_and_the_norm(self):
        settings = {
            "headrace.parameter_groups.kept": {"match": ["0.*", "1.*", "2.w"], "frozen": True}
        }
        mask = jax.tree.map(lambda _: False, first_parameters())
        mask[0], mask[1], mask[2]["w"] = True, True, True
        frozen = optax.masked(optax.set_to_zero(), mask)
        expected = train_alone(optax.chain(frozen, clipped_adamw(), frozen), batches())
        assert_close(with_engines(3, training_on(batches()), clipped_adamw(), settings), expected)

    def test_live_controls(self):
        def body(engine):
            engine.set_learning_rate(0.5)
            engine.set_frozen("[023].*", True)
            engine.train_batch(*batch(0))
            engine.set_learning_rate(0.25)
            engine.set_frozen("*", False)
            engine.train_batch(*batch(1))
            return engine.fetch_parameters()

        _, first = train_alone(optax.sgd(0.5), [batch(0)])
        parameters = first_parameters()
        parameters[1] = first[1]
        _, expected = train_alone(optax.sgd(0.25), [batch(1)], parameters)
        assert_close(with_engines(2, body, optax.sgd), expected)
        with self.assertRaisesRegex(headrace.ConfigError, "has its own"):
            with_engines(1, body, optax.sgd(1))

    def test_a_checkpoint_has_the_state_for_any_layout(self):
        first, *rest = batches()

        def save(engine):
            engine.train_batch(*first)
            engine.save(self.folder)
            return training_on(rest)(engine)

        def resume(**options):
            def body(engine):
                engine.load(self.folder, **options)
                return engine.fetch_parameters(), training_on(rest)(engine)

            return body

        undisturbed = with_engines(2, save, clipped_adamw())
        saved, resumed = with_engines(3, resume(), clipped_adamw())
        assert_same(resumed, undisturbed)
        _, resumed = with_engines(2, resume(), clipped_adamw(), {"headrace.replicas": 2})
        assert_close(resumed, undisturbed)

        other = optax.sgd(0.5, momentum=0.5)
        with self.assertRaisesRegex(headrace.Error, "optimizer.state.0.trace"):
            with_engines(1, resume(), other)
        _, anew = with_engines(1, resume(weights_only=True), other)
        assert_close(anew, train_alone(other, rest, saved))
