"""What a loss function may give, and how it and the layers' own gradients are weighed."""

from functools import partial

import headrace
from support import Test, has, needs

if has("torch"):
    import torch
    from headrace.torch import WeightedLoss
    from torch import nn
    from torch.nn.functional import mse_loss
    from torch.utils.checkpoint import checkpoint
    from torch_support import (
        MICRO_BATCHES,
        Applying,
        assert_close,
        finish,
        language_model,
        linear_layers,
        pipelined,
        plain,
        point_batches,
        start,
        token_batches,
    )

    class Inject(torch.autograd.Function):
        """Gives a term the gradient that it would have in a micro-batch's mean loss."""

        @staticmethod
        def forward(context, carrier, term, factor):
            context.save_for_backward(term)
            context.factor = factor
            return carrier.clone()

        @staticmethod
        def backward(context, gradient):
            return gradient, torch.full_like(context.saved_tensors[0], context.factor), None

    class Doubling(torch.autograd.Function):
        """Like a fused kernel, it makes its gradient in the memory that it has saved."""

        @staticmethod
        def forward(context, x):
            context.slope = torch.full_like(x, 2)
            return 2 * x

        @staticmethod
        def backward(context, gradient):
            return context.slope.mul_(gradient)


def routing(factor):
    def route(layer, x):
        y = layer(x)
        return Inject.apply(y, y.softmax(-1).square().sum(), factor)

    return route


def summed(output, target):
    return mse_loss(output, target, reduction="sum"), target.numel()


@needs("torch")
class WeightTest(Test):
    def test_a_real_weight_needs_the_named_form(self):
        def weighted(output, target):
            return WeightedLoss((target.abs() * (output - target) ** 2).sum(), target.abs().sum())

        model, batches = linear_layers(2), point_batches(1)
        whole = [tuple(map(torch.cat, zip(*batches, strict=True)))]
        expected = plain(model, whole, loss_fn=lambda *pair: torch.div(*weighted(*pair)))
        assert_close(pipelined(2, model, batches, loss_fn=weighted), expected)

    def test_a_bare_pair_takes_only_a_count(self):
        model, batches = linear_layers(1), point_batches(1)
        expected = plain(model, batches, loss_fn=lambda y, t: mse_loss(y, t) / 3)

        def train(second):
            return pipelined(1, model, batches, loss_fn=lambda y, t: (mse_loss(y, t), second))

        for count in (3, torch.tensor(3)):
            assert_close(train(count), expected)
        for other in (0.5, torch.tensor(3.0), True, {"accuracy": 1}, torch.ones(2, dtype=int)):
            self.assertRaisesRegex(TypeError, "WeightedLoss.*report_metric", train, other)
        with self.assertRaisesRegex(TypeError, "weight that requires a gradient"):
            pipelined(1, model, batches, loss_fn=lambda y, _: WeightedLoss(y.sum(), y.abs().sum()))

    def test_a_micro_batch_without_labels_leaves_the_others_their_step(self):
        model, batches = language_model(1), token_batches(2)
        batches[1][1].fill_(-100)
        assert_close(pipelined(2, model, batches)[1], plain(model, batches)[1])

    def test_fp16_autocast_without_a_loss_scale_is_refused(self):
        engine, batches = start(headrace.World.join(), language_model(1)), token_batches(1)
        with torch.autocast("cpu", torch.float16):
            self.assertGreater(engine.eval_batch(iter(batches)), 0)
            self.assertRaisesRegex(RuntimeError, "scaled.*torch_autocast", finish, engine, batches)


@needs("torch")
class InjectionTest(Test):
    def routed(self, function):
        model = linear_layers(2)
        model[0] = Applying(function, model[0])
        return model

    def test_an_injected_gradient_weighs_as_under_deepspeed(self):
        batches = point_batches(3)
        for ranks, stages in ((1, 1), (2, 1), (4, 2)):
            each = 3 * ranks // stages
            expected = plain(self.routed(routing(1 / each)), batches, loss_fn=mse_loss, each=each)
            settings = {"pipeline.stages": stages, "gradient_accumulation_steps": 3}
            got = pipelined(ranks, self.routed(routing(1 / 3)), batches, settings, loss_fn=mse_loss)
            assert_close(got, expected)

    def test_it_is_refused_beside_a_weighted_loss(self):
        route = routing(1 / MICRO_BATCHES)

        def recomputed(layer, x, reentrant=False):
            x = x.requires_grad_()
            return checkpoint(partial(route, layer), x, use_reentrant=reentrant)

        reentrant = partial(recomputed, reentrant=True)
        for ranks, function in ((1, route), (2, route), (1, recomputed), (1, reentrant)):
            with self.assertRaisesRegex(RuntimeError, "Inject injects.*add_loss_term"):
                pipelined(ranks, self.routed(function), point_batches(1), loss_fn=summed)

    def test_the_refusal_comes_before_the_update_or_under_a_loss_scale_after_it(self):
        model, batches = self.routed(routing(1 / MICRO_BATCHES)), point_batches(1)
        engine = start(headrace.World.join(), model, loss_fn=summed)
        self.assertRaisesRegex(RuntimeError, "Inject injects", finish, engine, batches)
        assert_close(engine.module.state_dict(), model.state_dict(), tolerance=0)
        scaled = {"torch_autocast": {"enabled": True, "dtype": "float16"}}
        with self.assertRaisesRegex(RuntimeError, "Inject injects"):
            pipelined(1, model, batches, scaled, loss_fn=summed)
        self.assertGreater(pipelined(1, model, batches, scaled, loss_fn=mse_loss)[0][0], 0)

    def test_an_honest_function_is_neither_refused_nor_disturbed(self):
        model, batches = self.routed(lambda layer, x: Doubling.apply(layer(x))), point_batches(2)
        expected = plain(model, batches, loss_fn=mse_loss)
        assert_close(pipelined(2, model, batches, loss_fn=summed), expected)

    def test_a_backward_inside_a_forward_is_refused(self):
        def penalised(layer, x):
            layer.weight.square().sum().backward()
            return layer(x)

        model = nn.Sequential(Applying(penalised, linear_layers(1)[0]))
        with self.assertRaisesRegex(RuntimeError, "0.part.weight got a gradient.*add_loss_term"):
            pipelined(1, model, point_batches(1), loss_fn=mse_loss)
