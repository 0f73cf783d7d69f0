"""What fails on one rank alone leaves no other waiting."""

import threading

import headrace
from support import Test, has, needs, on_ranks

if has("torch"):
    from headrace.torch import LayerSpec, PipelineModule
    from torch import nn
    from torch.nn.functional import mse_loss
    from torch_support import (
        WIDTH,
        assert_close,
        finish,
        linear_layers,
        plain,
        point_batches,
        start,
        start_net,
    )

    class Stateful(nn.Identity):
        def __init__(self, state):
            super().__init__()
            self.state = state

        def get_extra_state(self):
            return self.state

        def set_extra_state(self, state):
            raise KeyError("an unknown state")


LIMIT = {"headrace.wait_limit_seconds": 60}


@needs("torch")
class FailureTest(Test):
    def test_a_call_that_one_rank_refuses_fails_on_all_and_training_goes_on(self):
        model, batches = linear_layers(2), point_batches(2)
        expected = plain(model, batches, loss_fn=mse_loss, each=len(batches))
        model.append(Stateful(1))

        def rank(world):
            engine = start(world, model, LIMIT | {"pipeline.stages": 2}, mse_loss)
            engine.save_checkpoint(self.folder)
            with self.assertRaisesRegex(KeyError, "an unknown state"):
                engine.load_checkpoint(self.folder)
            with self.assertRaisesRegex(ValueError, "no parameter 0.weight.*every rank"):
                engine.load_parameters(engine.gather_parameters())
            with self.assertRaisesRegex(TypeError, "client_state"):
                state = {"lock": threading.Lock()} if world.rank == 3 else {}
                engine.save_checkpoint(self.folder, client_state=state)
            if engine.is_last_stage():
                engine.module.get_submodule("2").state = self.folder
            with self.assertRaisesRegex(TypeError, "2._extra_state cannot be sent"):
                engine.gather_state_dict()
            return finish(engine, batches)

        assert_close(on_ranks(4, rank)[0], expected)

    def test_a_layer_that_cannot_be_built_ends_the_job(self):
        both_have_failed = threading.Barrier(2)

        def too_large():
            layer = nn.Linear(WIDTH, WIDTH)
            if not layer.weight.is_meta:
                raise MemoryError("no room")
            return layer

        def rank(world):
            net = PipelineModule([*linear_layers(1), LayerSpec(too_large)], loss_fn=mse_loss)
            try:
                with self.assertRaisesRegex((MemoryError, headrace.Error), "no room"):
                    finish(start_net(world, net, LIMIT), point_batches(1))
            finally:
                both_have_failed.wait()  # To leave the world would tell the other too.

        on_ranks(2, rank)
