"""Layers' buffers, under casts, recomputation and checkpoints."""

import headrace
from support import Test, has, needs, on_ranks

if has("torch"):
    import torch
    from torch import nn
    from torch_support import (
        WIDTH,
        Counting,
        assert_close,
        assert_same_bits,
        finish,
        language_model,
        pipelined,
        plain,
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

    class Remembering(nn.Identity):
        def get_extra_state(self):
            return 5


RECOMPUTING = {"pipeline.activation_checkpoint_interval": 1}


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

    def test_state_that_a_checkpoint_leaves_out_is_named(self):
        model = language_model(1)
        model[1].register_buffer("growing", torch.ones(1))
        model[1].register_buffer("late", None)
        model[1].memory = Remembering()
        engine = start(headrace.World.join(), model)
        _, weights = finish(engine, token_batches(1))
        block = engine.module.get_submodule("1")
        block.growing, block.late = torch.zeros(3), torch.zeros(3)
        with self.assertWarnsRegex(UserWarning, "1.growing, 1.late, 1.memory._extra_state"):
            engine.save_checkpoint(self.folder)
        resumed = start(headrace.World.join(), model)
        with self.assertWarns(UserWarning):
            resumed.load_checkpoint(self.folder)
        assert_same_bits(resumed.gather_parameters(), weights)
        self.assertEqual(resumed.module.get_buffer("1.growing").tolist(), [1])
