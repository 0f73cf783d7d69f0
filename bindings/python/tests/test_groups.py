"""A host's own collectives."""

import runpy

import headrace
from headrace import Reduction
from support import BINDING, Test, launch, needs, on_ranks
from test_engine import chain, multiplying, queue_of, vector


class GroupsTest(Test):
    @needs("numpy")
    def test_each_collective_of_a_world(self):
        import numpy as np

        tables = np.random.default_rng(0).integers(1, 100, (3, 6, 2))

        def rank(world):
            group, own = world.group(), tables[world.rank]
            total, most, last = own.copy(), own.copy(), own.copy()
            world.all_reduce(total)
            world.all_reduce(most, Reduction.MAX)
            world.broadcast(last, root=2)
            made = group.all_gather(own), group.reduce_scatter(own), group.all_to_all(own)
            return total, most, last, *made

        for index, got in enumerate(on_ranks(3, rank)):
            part = tables[:, 2 * index : 2 * index + 2]
            in_place = tables.sum(0), tables.max(0), tables[2]
            made = np.concatenate(tables), part.sum(0), np.concatenate(part)
            np.testing.assert_equal(got, (*in_place, *made))

    def test_an_engines_axes(self):
        def rank(world):
            engine = chain(world, [1, 1], **{"headrace.replicas": 2})
            groups = map(engine.group, ("replica", "stage", None))
            return [list(group.all_gather(vector(world.rank)).memory()) for group in groups]

        self.assertEqual(on_ranks(4, rank)[3], [[2, 3], [1, 3], [0, 1, 2, 3]])

    def test_one_ranks_wrong_argument_raises_on_all_and_changes_nothing(self):
        def rank(world):
            values = vector(world.rank + 1)
            for wrong in vector(1, 2), memoryview(vector(1)).toreadonly(), "text":
                with self.assertRaises((headrace.Error, TypeError)) as raised:
                    world.all_reduce(wrong if world.rank == 1 else values)
                self.assertNotIsInstance(raised.exception, headrace.DeadlineError)
            world.all_reduce(values)
            return values[0]

        self.assertEqual(on_ranks(2, rank), [3, 3])

    def test_a_group_ends_with_its_owner(self):
        world, groups = headrace.World.join(), []
        engine = chain(world, [2])
        engine.train(queue_of(1), lambda work: (groups.append(work.group()), multiplying(1)(work)))
        groups += engine.group(), world.group()
        engine.free()
        world.free()
        for group in groups:
            self.assertRaises(headrace.OrderError, group.all_reduce, vector(1))

    @needs("numpy", "torch")
    def test_the_contrastive_sample_is_pytorchs_on_the_whole_batch(self):
        import torch

        script = BINDING / "examples/contrastive.py"
        sample, lines = runpy.run_path(script), launch(2, script).splitlines()
        weight = torch.tensor(sample["FIRST_WEIGHT"], requires_grad=True)
        optimizer = torch.optim.SGD([weight], lr=0.1)
        for views, line in zip(torch.tensor(sample["VIEWS"]), lines, strict=True):
            queries, keys = (views @ weight).unbind(1)
            loss = torch.nn.functional.cross_entropy(queries @ keys.T, torch.arange(len(keys)))
            self.assertAlmostEqual(float(line.split()[-1]), loss.item(), delta=1e-5)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
