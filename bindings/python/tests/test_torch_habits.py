"""What PyTorch scripts do around an engine either works or is refused."""

from unittest import mock

import headrace
from support import Test, has, needs, on_ranks

if has("torch"):
    import torch
    from headrace.torch import _stage
    from torch_support import (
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


RECOMPUTING = {"pipeline.activation_checkpoint_interval": 1}


@needs("torch")
class HabitTest(Test):
    def test_training_follows_an_evaluation_in_inference_mode(self):
        model, batches = language_model(2), token_batches(2)

        def rank(world):
            engine = start(world, model)
            with torch.inference_mode():
                engine.eval_batch(iter(batches))
            return finish(engine, batches)

        assert_close(on_ranks(2, rank)[0], plain(model, batches))

    def test_a_gradient_that_a_hook_keeps_stays_as_it_was(self):
        model, batches, kept, copies = language_model(2), token_batches(3), [], []

        def keep(gradient):
            kept.append(gradient)
            copies.append(gradient.clone())

        def watch(_layer, _inputs, output):
            output.register_hook(keep)

        def rank(world):
            engine = start(world, model)
            if engine.is_first_stage():
                engine.module.get_submodule("1").register_forward_hook(watch)
            finish(engine, batches)
            assert_same_bits(kept, copies)

        on_ranks(2, rank)
        self.assertEqual(len(kept), len(batches))

    def test_on_a_gpu_recomputation_repeats_the_cpus_random_numbers_too(self):
        on_gpu, draws = torch.Generator(), []

        def draw(*_):
            draws.append((torch.rand(()).item(), torch.rand((), generator=on_gpu).item()))

        with mock.patch("torch.cuda.default_generators", (None, on_gpu)):
            generators = _stage.generators_of(torch.device("cuda", 1))
        model, batches = language_model(1), token_batches(1)
        model[1].register_forward_hook(draw)
        with mock.patch.object(_stage, "generators_of", return_value=generators):
            finish(start(headrace.World.join(), model, RECOMPUTING), batches)
        self.assertEqual((len(set(draws)), len(draws)), (len(batches), 2 * len(batches)))
        self.assertFalse(any(cpu == gpu for cpu, gpu in draws))

    def test_another_default_device_does_not_reach_what_must_be_on_the_cpu(self):
        model = language_model(1)
        model.insert(1, Counting())
        with torch.device("meta"):
            engine = start(headrace.World.join(), model)
            weights = engine.gather_parameters()
        assert_same_bits(weights, dict(model.named_parameters()) | dict(model.named_buffers()))

    def test_a_change_of_requires_grad_is_refused_on_every_rank(self):
        for was_trained in (True, False):
            model = language_model(2)
            model[1].requires_grad_(was_trained)

            def rank(world, model=model, was_trained=was_trained):
                engine = start(world, model, {"headrace.wait_limit_seconds": 60})
                finish(engine, token_batches(1))
                if engine.is_first_stage():
                    engine.module.get_submodule("1").requires_grad_(not was_trained)
                with self.assertRaisesRegex(Exception, "1.norm.weight.*set_frozen"):
                    engine.train_batch(iter(token_batches(1)))

            on_ranks(2, rank)

    def test_parameters_that_the_config_freezes_are_not_taken_for_such_a_change(self):
        model, batches = language_model(2), token_batches(2)
        frozen = {"headrace.parameter_groups.early": {"match": ["1.*"], "frozen": True}}
        got = finish(start(headrace.World.join(), model, frozen), batches)
        model[1].requires_grad_(False)
        assert_close(got, plain(model, batches))

    def test_each_evaluation_draws_its_own_random_numbers_on_any_stages(self):
        model, batches = language_model(2), token_batches(1)
        model[2].register_forward_hook(lambda _layer, _inputs, y: y + torch.randn_like(y))

        def losses(settings):
            engine = start(headrace.World.join(), model, settings)
            return [engine.eval_batch(iter(batches)).item() for _ in range(3)]

        self.assertEqual(len(set(losses({}))), 3)
        self.assertEqual(losses({}), losses({"headrace.schedule": "zb-v"}))

    def test_a_sign_that_pytorch_keeps_as_a_flag_crosses_a_cut(self):
        model, batches = language_model(2), token_batches(2)
        model[1].register_forward_hook(lambda _layer, _inputs, y: torch.fft.fft(y).conj().imag)
        assert_close(pipelined(2, model, batches), plain(model, batches))

    def test_a_complex_gradient_is_refused_at_a_cut_with_advice(self):
        model = language_model(2)
        model[1].register_forward_hook(lambda _layer, _inputs, y: torch.fft.fft(y))
        self.assertRaisesRegex(TypeError, "view_as_real", pipelined, 2, model, token_batches(1))

    def test_an_optimizers_function_gets_the_parameters(self):
        model, batches = language_model(1), token_batches(2)

        def optimizer(parameters):
            return torch.optim.SGD([p for p in parameters if p.requires_grad], lr=0.25)

        assert_close(pipelined(1, model, batches, optimizer=optimizer), plain(model, batches))

    def test_a_group_may_be_one_tensor(self):
        model, batches = language_model(1), token_batches(2)
        got = pipelined(
            1, model, batches, model_parameters=lambda net: [{"params": next(net.parameters())}]
        )
        model[1].requires_grad_(False)
        assert_close(got, plain(model, batches))

    def test_what_could_not_train_is_refused_by_initialize(self):
        world, model = headrace.World.join(), language_model(1)
        with self.assertRaisesRegex(ValueError, "used up"):
            start(world, model, model_parameters=lambda _: iter(()))
        plateau = torch.optim.lr_scheduler.ReduceLROnPlateau
        with self.assertRaisesRegex(TypeError, "needs a metric"):
            start(world, model, optimizer=torch.optim.Adam, lr_scheduler=plateau)

    def test_deepspeeds_calls_around_the_loop(self):
        engine = start(headrace.World.join(), language_model(1))
        self.assertEqual(engine.get_lr(), [0.25])
        engine.eval()
        self.assertFalse(engine.module.training)
        engine.train()
        self.assertTrue(engine.module.training)
        assert_same_bits(dict(engine.named_parameters()), engine.gather_parameters())
        self.assertEqual(len(list(engine.parameters())), 7)
