"""What a host says of its memory, and what the planner makes of it."""

import headrace
from headrace import Plan
from support import Test


class ForecastTest(Test):
    def test_a_job_that_is_too_large_fits_once_it_may_recompute(self):
        graph = headrace.Graph()
        for name in ("first", "last"):
            layer = graph.add_layer(name)
            graph.add_parameter(layer, name, [2])
            graph.set_layer_memory(layer, kept=100 << 20, scratch=3 << 20)
            graph.set_layer_copy_bytes(layer, 1 << 20)
            graph.set_layer_costs(layer, 1, 2, 0, 0)
        config = headrace.Config({"optimizer.type": "SGD", "headrace.device_memory": 190 << 20})
        base = Plan.forecast(graph, config).bytes("base")
        graph.set_program_memory(cpu=7 << 20)
        refused = Plan.forecast(graph, config)
        self.assertTrue(not refused.fits and refused.choice)
        self.assertEqual(refused.bytes("base") - base, 7 << 20)
        names = "weights", "activations", "scratch", "room"
        self.assertEqual([refused.bytes(name) >> 20 for name in names], [2, 200, 3, 190])

        graph.allow(headrace.Allowance.RECOMPUTATION)
        plan = Plan.of_engine(headrace.Engine(headrace.World.join(), config, graph))
        self.assertEqual([plan.fits, plan.recomputes(0), plan.recomputes(1)], [True, True, False])
        self.assertEqual(round(plan.step_seconds), 7)
