"""Layers' buffers, under casts, recomputation and checkpoints."""

import copy
from functools import partial

import headrace
from support import Test, has, needs, on_ranks

if has("torch"):
    import torch
    from torch import nn
    from torch.nn.functional import mse_loss
    from torch_support import (
        MICRO_BATCHES,
        WIDTH,
        Applying,
        Counting,
        assert_close,
        assert_same_bits,
        finish,
        language_model,
        linear_layers,
        pipelined,
        plain,
        point_batches,
        start,
        token_batches,
    )

    class Averaging(nn.Module):
        """Its gradient depends on a buffer that each forward changes."""

        def __init__(self):
            super().__init__()
            self.register_buffer("size", torch.ones(()))

        def forward(self, x):
            self.size.data.lerp_(x.detach().abs().max(), 0.5)
            return x / self.size.clone()

    class Remembering(nn.Module):
        """Has every kind of state that does not keep its form."""

        def __init__(self):
            super().__init__()
            self.total = 0.0
            self.register_buffer("growing", torch.zeros(0))
            self.register_buffer("late", None)
            self.register_buffer("sparse", torch.eye(3).to_sparse())

        def forward(self, x):
            self.total += x.mean().item()
            self.growing = torch.cat([self.growing, x.detach().mean()[None]])
            self.late, self.sparse = x.detach().sum(0), self.sparse * 2
            return x + self.total + self.growing.sum() + torch.sparse.mm(self.sparse, x) / 1e5

        def get_extra_state(self):
            return {"total": self.total}

        def set_extra_state(self, state):
            self.total = state["total"]

    class Rotary(nn.Module):
        def __init__(self, persistent=False, base=10_000):
            super().__init__()
            rates = base ** -torch.linspace(0.01, 0.9, WIDTH)
            self.register_buffer("rates", rates, persistent=persistent)

        def forward(self, x):
            return x * (2000 * self.rates).cos().to(x.dtype)

    class AveragingLoss(Averaging):
        def forward(self, output, target):
            return mse_loss(super().forward(output), target)


RECOMPUTING = {"pipeline.activation_checkpoint_interval": 1}
BF16 = {"bf16.enabled": True}
REPLICAS = {"pipeline.stages": 1}


def turns(angle):
    return torch.polar(torch.ones(WIDTH), angle * torch.arange(WIDTH))


@needs("torch")
class BufferTest(Test):
    def test_a_buffer_that_is_replaced_counts_a_recomputed_micro_batch_once(self):
        model, batches = language_model(1), token_batches(2)
        model.insert(1, Counting())
        engine = start(headrace.World.join(), model, RECOMPUTING)
        finish(engine, batches)
        self.assertEqual(engine.module.get_buffer("1.calls"), len(batches))

    def test_a_repeated_forward_sees_the_buffers_that_the_first_saw(self):
        model, batches = language_model(3), token_batches(3)
        model.insert(2, Averaging())
        for schedule in ("1f1b", "zb-v"):
            with self.subTest(schedule):
                settings = RECOMPUTING | {"headrace.schedule": schedule}
                assert_close(pipelined(2, model, batches, settings), plain(model, batches))

    def test_a_complex_buffer_outlives_a_cast_and_a_checkpoint(self):
        def engine_with(angle):
            model = language_model(1)
            model[1].register_buffer("turns", turns(angle))
            return start(headrace.World.join(), model, {"bf16.enabled": True})

        engine_with(0.5).save_checkpoint(self.folder)
        resumed = engine_with(0.25)
        resumed.load_checkpoint(self.folder)
        self.assertTrue(torch.equal(resumed.module.get_buffer("1.turns"), turns(0.5)))

    def test_a_buffer_that_layers_share_loads_under_other_cuts(self):
        model, shared = language_model(4), Counting()
        for block in model[1:5]:
            block.shared = shared
        shared.calls += 7
        start(headrace.World.join(), model).save_checkpoint(self.folder)
        shared.calls.zero_()

        def rank(world):
            engine = start(world, model)
            engine.load_checkpoint(self.folder)
            return [buffer.item() for buffer in engine.module.buffers()]

        self.assertEqual(on_ranks(2, rank), [[7], [7]])

    def test_state_of_any_form_resumes_with_the_same_bits(self):
        model, batches = linear_layers(2), point_batches(6)
        model.insert(1, Remembering())
        model.append(Remembering())

        def resume(world, stages):
            folder, settings = self.folder / f"{world.size}", {"pipeline.stages": stages}
            first = start(world, model, settings, AveragingLoss())
            finish(first, batches[:8])
            first.save_checkpoint(folder)
            unbroken = finish(first, batches[8:16])
            second = start(world, model, settings, AveragingLoss())
            for engine in (second, first):
                engine.load_checkpoint(folder)
                assert_same_bits(finish(engine, batches[8:16]), unbroken)

        on_ranks(2, lambda world: resume(world, 2))
        on_ranks(4, lambda world: resume(world, 2))

    def test_state_that_is_not_plain_is_refused_by_name_on_every_rank(self):
        model = linear_layers(1).append(Remembering())
        model[1].total = object()

        def rank(world):
            with self.assertRaisesRegex(TypeError, "cannot hold 1._extra_state"):
                start(world, model).save_checkpoint(self.folder)

        on_ranks(2, rank)

    def test_the_gathered_state_is_that_of_plain_pytorch_and_loads_back(self):
        model, batches = linear_layers(2), point_batches(1)
        model[1].weight = model[0].weight
        model.insert(1, nn.BatchNorm1d(WIDTH))
        model.extend([Rotary(), Remembering()])
        whole = copy.deepcopy(model)
        optimizer = torch.optim.SGD(whole.parameters(), lr=0.25)
        for x, y in batches:
            (mse_loss(whole(x), y) / MICRO_BATCHES).backward()
        optimizer.step()

        def rank(world):
            engine = start(world, model, loss_fn=mse_loss)
            return finish(engine, batches)[1], engine.gather_state_dict()

        (gathered, state), others = on_ranks(2, rank)
        assert_close(state, dict(whole.state_dict()))
        self.assertEqual(state.keys() - gathered.keys(), {"2.weight", "4.sparse", "4._extra_state"})
        self.assertEqual(others, ({}, {}))

        def load(world):
            engine = start(world, model, loss_fn=mse_loss)
            engine.load_parameters(state)
            return engine.gather_state_dict()

        assert_same_bits(on_ranks(3, load)[0], state)

    def test_a_shared_buffer_that_changes_is_refused_across_a_cut(self):
        model, shared = linear_layers(1), Averaging()
        model.extend([shared, nn.Tanh(), shared])
        batches = point_batches(1)
        expected = plain(model, batches, loss_fn=mse_loss)[0]
        assert_close(pipelined(1, model, batches, loss_fn=mse_loss)[0], expected)
        with self.assertRaisesRegex(RuntimeError, "buffer [13].size has changed.*cut"):
            pipelined(2, model, batches, loss_fn=mse_loss)


@needs("torch")
class NarrowTest(Test):
    def test_buffers_keep_their_precision_unless_the_config_casts_them(self):
        model, x = linear_layers(1).append(Rotary()), torch.ones(3, WIDTH, dtype=torch.bfloat16)
        expected = model[1](copy.deepcopy(model[0]).bfloat16()(x)).detach()

        def output(settings):
            engine = start(headrace.World.join(), model, settings)
            return engine.eval_batch(iter([(x, x)]), compute_loss=False)[0]

        assert_same_bits(output(BF16), expected)
        cast = output(BF16 | {"data_types": {"buffer_dtype": "bf16"}})
        assert_same_bits(cast, model.bfloat16()(x).detach())
        self.assertGreater((cast - expected).abs().max(), 0.1)

    def test_batch_norm_keeps_fp32_statistics_beside_bf16_weights(self):
        batches = [(x.bfloat16() + 100, y.bfloat16()) for x, y in point_batches(2)]
        model, wide = nn.Sequential(nn.BatchNorm1d(WIDTH)), nn.BatchNorm1d(WIDTH)
        for x, _ in batches:
            wide(x.float())
        _, state = pipelined(1, model, batches, BF16, loss_fn=mse_loss)
        assert_close(state["0.running_mean"], wide.running_mean)
        self.assertEqual(state["0.weight"].dtype, torch.bfloat16)
        self.assertLess(state["0.weight"].max(), 0.99)

    def test_pytorchs_own_buffers_fit_bf16_weights(self):
        orthogonal = partial(nn.utils.parametrizations.orthogonal, orthogonal_map="matrix_exp")
        batches = [(x.bfloat16(), y.argmax(1)) for x, y in point_batches(1)]
        loss_fn = nn.CrossEntropyLoss(weight=torch.linspace(0.1, 2, WIDTH))
        for wrap in (nn.utils.spectral_norm, nn.utils.parametrizations.spectral_norm, orthogonal):
            model = nn.Sequential(wrap(nn.Linear(WIDTH, WIDTH)))
            got = pipelined(1, model, batches, BF16, loss_fn=copy.deepcopy(loss_fn))[0]
            narrow_loss = copy.deepcopy(loss_fn).bfloat16()
            losses = [narrow_loss(model.bfloat16()(x), y).item() for x, y in batches]
            assert_close(got, [sum(losses) / len(losses)])

    def test_a_clash_of_types_names_the_buffer_and_the_key(self):
        model = linear_layers(1).insert(0, Applying(lambda part, x: x + part.rates, Rotary()))
        batches = [(x.bfloat16(), y.bfloat16()) for x, y in point_batches(1)]
        with self.assertRaisesRegex(RuntimeError, "0.part.rates.*data_types.buffer_dtype"):
            pipelined(1, model, batches, BF16, loss_fn=mse_loss)

    def test_a_checkpoint_has_them_whole_and_one_that_has_them_cast_opens(self):
        def engine_with(base, settings):
            return start(
                headrace.World.join(), linear_layers(1).append(Rotary(True, base)), settings
            )

        rates = Rotary(base=500).rates
        engine_with(500, BF16).save_checkpoint(self.folder / "whole")
        engine_with(500, BF16 | {"data_types.buffer_dtype": "bf16"}).save_checkpoint(
            self.folder / "cast"
        )
        same = engine_with(500, BF16)
        same.load_checkpoint(self.folder / "cast")
        self.assertTrue(torch.equal(same.module.get_buffer("1.rates"), rates))
        for name, expected in (("whole", rates), ("cast", rates.bfloat16().float())):
            for base in (20, 30):  # The second loads what the first has saved.
                engine = engine_with(base, BF16)
                engine.load_checkpoint(self.folder / name)
                self.assertTrue(torch.equal(engine.module.get_buffer("1.rates"), expected))
                engine.save_checkpoint(self.folder / name)


@needs("torch")
class ReplicaTest(Test):
    def test_all_have_replica_0s_at_the_start_and_after_each_step(self):
        batches, alone = point_batches(4), nn.Sequential(nn.BatchNorm1d(WIDTH), Averaging())
        for x, _ in batches[::2]:
            alone(x)

        def rank(world):
            model = nn.Sequential(nn.BatchNorm1d(WIDTH, affine=False), Averaging())
            model.extend([Rotary(base=100 + world.rank), *linear_layers(1)])
            engine = start(world, model, {"pipeline.stages": 2}, mse_loss)
            if engine.is_last_stage():
                assert_same_bits(engine.module.get_buffer("2.rates"), Rotary(base=102).rates)
            finish(engine, batches)
            if engine.is_first_stage():
                assert_close(dict(engine.module.named_buffers()), dict(alone.named_buffers()))

        on_ranks(4, rank)

    def test_what_replica_0_loads_counts_on_all_from_the_next_run(self):
        model, batches = linear_layers(1).append(Rotary(True)), point_batches(2)
        loaded = linear_layers(1).append(Rotary(True, base=50))
        expected = plain(loaded, batches, loss_fn=mse_loss, each=len(batches))[0][0]

        def rank(world, is_training):
            engine = start(world, model, REPLICAS, mse_loss)
            if world.rank == 0:
                part = engine.module if is_training else engine.module.get_submodule("1")
                part.load_state_dict((loaded if is_training else loaded[1]).state_dict())
            run = engine.train_batch if is_training else engine.eval_batch
            return run(iter(batches[world.rank :: 2])).item()

        for is_training in (True, False):
            assert_close(on_ranks(2, partial(rank, is_training=is_training))[0], expected)

    def test_only_changes_travel_and_a_cache_stays_with_its_replica(self):
        def caching(layer, x):
            layer.cache = torch.ones(len(x))
            layer.own.data += len(x) > 3
            return layer(x)

        model = nn.Sequential(Applying(caching, nn.Linear(WIDTH, WIDTH)))
        model[0].part.register_buffer("constant", torch.rand(100_000))
        model[0].part.register_buffer("own", torch.tensor(5))
        model[0].part.register_buffer("cache", torch.ones(1), persistent=False)

        def rank(world):
            engine = start(world, model, REPLICAS, mse_loss)
            batches = [(torch.ones(3 + world.rank, WIDTH),) * 2] * MICRO_BATCHES
            before = engine.core.counter("sent_bytes")
            for _ in range(3):
                engine.train_batch(iter(batches))
            self.assertLess(engine.core.counter("sent_bytes") - before, 100_000)
            layer = engine.module.get_submodule("0.part")
            return len(layer.cache), layer.own.item()

        self.assertEqual(on_ranks(2, rank), [(3, 5), (4, 5)])
