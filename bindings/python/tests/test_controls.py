"""Live controls, named checkpoints, an optimizer's state, and trials."""

import headrace
from headrace import DType, WorkKind
from support import Test, on_ranks
from test_engine import chain, first, multiplying, queue_of


def frozen_or_multiplying(work):
    """For two layers. A frozen one takes no gradient."""
    if work.kind == WorkKind.FORWARD or not work.parameter_is_frozen(f"w{work.layer}"):
        multiplying(2)(work)


def weights(engine):
    return [first(engine.parameter(name)) for name in ("w0", "w1")]


class ControlsTest(Test):
    def test_the_rate_and_the_frozen_set_come_back_with_a_named_checkpoint(self):
        engine = chain(headrace.World.join(), [2, 3])
        engine.set_learning_rate(0.5)
        engine.set_frozen("w0", True)
        engine.train(queue_of(1), frozen_or_multiplying)
        self.assertEqual(weights(engine), [2, 2])
        engine.save(self.folder, b"best", name="best")

        engine.set_learning_rate(None)
        engine.set_frozen("w*", False)
        engine.train(queue_of(3), frozen_or_multiplying)
        self.assertEqual(weights(engine), [-4, -4])
        engine.save(self.folder)

        self.assertEqual(engine.load(self.folder, name="best").blob, b"best")
        self.assertEqual(weights(engine), [2, 2])
        self.assertEqual((engine.learning_rate, engine.is_frozen("w0")), (0.5, True))

    def test_a_weight_that_a_new_config_freezes_keeps_its_moments(self):
        adam = {"optimizer": {"type": "Adam", "params": {"lr": 0.1}}}
        plain = chain(headrace.World.join(), [2, 3], **adam)
        for value in range(1, 5):
            plain.train(queue_of(value), multiplying(2))
        plain.save(self.folder)
        plain.await_save()

        groups = {"parameter_groups": {"early": {"match": "w0", "frozen": True}}}
        resumed = chain(headrace.World.join(), [0, 0], headrace=groups, **adam)
        resumed.load(self.folder)
        self.assertTrue(resumed.is_frozen("w0"))
        resumed.set_frozen("w0", False)
        for engine in plain, resumed:
            engine.train(queue_of(1), multiplying(2))
        self.assertEqual(weights(resumed), weights(plain))

    def test_a_longer_schedule_decays_more_slowly(self):
        lengths = {"warmup_num_steps": 2, "total_num_steps": 6, "warmup_max_lr": 1}
        scheduler = {"type": "WarmupDecayLR", "params": lengths}
        engine = chain(headrace.World.join(), [2], scheduler=scheduler)
        while engine.learning_rate != 0.5 or engine.counter("steps") < 3:
            self.assertLess(engine.train(queue_of(1), multiplying(1)).step, 6)
        engine.set_scheduler_length(10)
        self.assertEqual(engine.learning_rate, 0.75)

    def test_an_update_keeps_state_of_any_form_and_reports_it(self):
        def compute(work):
            if work.kind != WorkKind.UPDATE:
                return multiplying(1)(work)
            [shard] = work.shards
            count = shard.state("count", DType.I64).memory()
            table = shard.parameter_state("table", [2, 3], DType.F64).memory()
            count[0] += 2**40 + 1
            table[5] += 0.25
            work.report_metric("kept", count[0] + table[5])

        for expected in 2**40 + 1.25, 2**41 + 2.5:
            engine = chain(headrace.World.join(), [2], **{"optimizer.type": "host"})
            engine.load(self.folder, if_present=True)
            self.assertEqual(engine.train(queue_of(1), compute).metrics["kept"].value, expected)
            engine.save(self.folder)
            engine.await_save()

    def test_a_trial_gives_a_graph_its_times_and_trains_nothing(self):
        def rank(world):
            engine, graph = chain(world, [2, 3]), headrace.Graph()
            graph.add_layer("layer0")
            graph.add_layer("layer1")
            engine.time_layers(graph, queue_of(1, 2, 3), multiplying(2))
            self.assertEqual((engine.counter("steps"), engine.expected_seconds), (0, None))
            self.assertEqual(first(engine.parameter(f"w{world.rank}")), 2 + world.rank)
            self.assertGreater(headrace.Engine(world, headrace.Config(), graph).expected_seconds, 0)

        on_ranks(2, rank)
