"""Gradients that take another way than the layers' outputs are right or refused."""

from collections import defaultdict
from functools import partial

import headrace
from support import Test, has, needs, on_ranks

if has("torch"):
    import torch
    from headrace.torch import LayerSpec, PipelineModule
    from torch import nn
    from torch.nn.functional import mse_loss
    from torch_support import (
        MICRO_BATCHES,
        WIDTH,
        Applying,
        assert_close,
        assert_same_bits,
        finish,
        linear_layers,
        pipelined,
        plain,
        point_batches,
        start,
        start_net,
    )

    class Keeping(nn.Linear):
        """Keeps a penalty in an attribute, and in a list if it is given one."""

        def __init__(self, terms=None):
            super().__init__(WIDTH, WIDTH)
            self.penalty, self.terms = 0, terms

        def forward(self, x):
            y = super().forward(x)
            self.penalty = y.square().mean()
            if self.terms is not None:
                self.terms[:] = [self.penalty]
            return y

    class Sharing(nn.Linear):
        """Adds the output of the first layer that has had the dictionary."""

        def __init__(self, shared):
            super().__init__(WIDTH, WIDTH)
            self.shared, self.is_first = shared, not shared
            shared["first"] = 0

        def forward(self, x):
            y = super().forward(x)
            if self.is_first:
                self.shared["first"] = y
            return y + self.shared["first"]

    class Sometimes(nn.Module):
        """Uses its second part only if the input begins with a large number."""

        def __init__(self):
            super().__init__()
            self.always, self.seldom, self.never = linear_layers(3)

        def forward(self, pair):
            x, marks = pair
            y = self.always(x).tanh()
            return y + self.seldom(x) if marks[0, 0] > 50 else y, marks


SCHEDULE = "headrace.schedule"
RECOMPUTING = {"pipeline.activation_checkpoint_interval": 1}
ADAM = {"lr": 0.01, "weight_decay": 0.5, "eps": 1e-4}


def train(ranks, make, settings=None):
    """`make` gives each rank its layers and its loss function, which may refer to each other."""
    made = [make() for _ in range(ranks)]  # In turn, since threads share the random generator.

    def rank(world):
        layers, loss_fn = made[world.rank]
        net = PipelineModule(layers, loss_fn=loss_fn, partition_method="uniform")
        return finish(start_net(world, net, settings), point_batches(2))

    return on_ranks(ranks, rank)[0]


def by_attribute():
    first, second = Keeping(), linear_layers(1)[0]
    first.load_state_dict(second.state_dict())
    return [first, second], lambda y, target: mse_loss(y, target) + first.penalty


@needs("torch")
class SideChannelTest(Test):
    def test_a_kept_tensor_counts_where_nothing_divides_the_layers(self):
        layers, loss_fn = by_attribute()
        optimizer = torch.optim.SGD(nn.Sequential(*layers).parameters(), lr=0.25)
        for index, (x, y) in enumerate(point_batches(2)):
            (loss_fn(layers[1](layers[0](x)), y) / MICRO_BATCHES).backward()
            if index % MICRO_BATCHES == MICRO_BATCHES - 1:
                optimizer.step()
                optimizer.zero_grad()
        assert_close(train(1, by_attribute)[1], dict(nn.Sequential(*layers).state_dict()))

    def test_it_is_refused_across_a_cut_or_a_recomputed_group(self):
        def by_list():
            terms = []
            layers = [LayerSpec(Keeping, terms), *linear_layers(1)]
            return layers, lambda y, target: mse_loss(y, target) + sum(terms)

        def for_a_layer():
            terms = []
            return [Keeping(terms), Applying(lambda x: x + sum(terms))], mse_loss

        for make, place in ((by_attribute, "penalty"), (by_list, "terms"), (for_a_layer, "terms")):
            with self.subTest(make.__name__):
                self.assertRaisesRegex(RuntimeError, f"`{place}`.*add_loss_term", train, 2, make)
                with self.assertRaisesRegex(RuntimeError, "recomputed group"):
                    train(1, make, RECOMPUTING)

    def test_a_tensor_that_is_kept_only_to_be_looked_at_does_no_harm(self):
        model, batches = nn.Sequential(Keeping(), Keeping(), Keeping()), point_batches(2)
        expected = plain(model, batches, loss_fn=mse_loss)
        for ranks, settings in ((3, {}), (1, RECOMPUTING)):
            assert_close(pipelined(ranks, model, batches, settings, loss_fn=mse_loss), expected)

    def test_it_is_refused_between_layers_of_one_class_and_through_a_method(self):
        class Asked(Keeping):
            def latest(self):
                return self.penalty

        def of_one_class():
            shared = {}
            return [Sharing(shared), Sharing(shared)], mse_loss

        def by_method():
            first = Asked()
            return [first, nn.Tanh()], lambda y, target: mse_loss(y, target) + first.latest()

        self.assertRaisesRegex(RuntimeError, "`shared`.*add_loss_term", train, 2, of_one_class)
        self.assertRaisesRegex(RuntimeError, "`penalty`.*add_loss_term", train, 2, by_method)

    def test_a_log_that_later_code_only_adds_to_does_no_harm(self):
        def logging():
            latest, history, (first, second) = {}, defaultdict(list), linear_layers(2)

            def log(name, x):
                latest[f"output of {name}"] = x
                history[name].append(x.norm())
                return x

            def loss_fn(y, target):
                return log("loss", mse_loss(y, target))

            return [first, partial(log, "first"), second, partial(log, "second")], loss_fn

        expected = plain(linear_layers(2), point_batches(2), loss_fn=mse_loss)[0]
        assert_close(train(2, logging)[0], expected)

    def test_one_that_begins_late_is_found_within_16_steps(self):
        scale, steps = nn.Parameter(torch.ones(())), []
        model = linear_layers(1).append(Applying(lambda x: x * scale if len(steps) > 32 else x))
        engine = start(headrace.World.join(), model, {"gradient_accumulation_steps": 1}, mse_loss)
        with self.assertRaisesRegex(RuntimeError, "that no layer held"):
            while len(steps) < 32 + 16:
                steps.append(engine.train_batch(iter(point_batches(1))))

    def test_a_function_may_take_the_form_of_another_stages_parameter(self):
        def with_function(function):
            (layer,) = linear_layers(1)
            return [layer, partial(function, layer.bias)], mse_loss

        def by_form(bias, x):
            return x.to(bias) + bias.new_ones(WIDTH) - torch.ones_like(bias)

        expected = plain(linear_layers(1), point_batches(2), loss_fn=mse_loss)
        assert_close(train(2, partial(with_function, by_form)), expected)
        by_value = partial(with_function, lambda bias, x: x + bias.to(x))
        self.assertRaisesRegex(RuntimeError, "uses parameter 0.bias", train, 2, by_value)

    def test_a_sum_over_the_models_parameters_is_refused_once_it_is_cut(self):
        def rank(world):
            def loss_fn(y, target):
                return mse_loss(y, target) + sum(p.square().sum() for p in net.parameters())

            net = PipelineModule(linear_layers(2), loss_fn=loss_fn)
            return finish(start_net(world, net), point_batches(1))[0][0]

        model = linear_layers(2)
        penalty = sum(p.square().sum() for p in model.parameters()).item()
        expected = plain(model, point_batches(1), loss_fn=mse_loss)[0][0] + penalty
        assert_close(on_ranks(1, rank)[0], expected)
        self.assertRaisesRegex(RuntimeError, "only this rank's.*add_loss_term", on_ranks, 2, rank)

    def test_a_function_that_uses_a_parameter_is_right_or_refused(self):
        def with_head():
            (layer,) = linear_layers(1)
            return [layer, lambda x: x @ layer.weight], mse_loss

        def with_detached_head():
            (layer,) = linear_layers(1)
            return [layer, lambda x: x @ layer.weight.detach()], mse_loss

        def with_stranger():
            scale = nn.Parameter(torch.ones(WIDTH))
            return [*linear_layers(1), lambda x: x * scale], mse_loss

        tied = nn.Sequential(
            Applying(lambda layer, x: layer(x) @ layer.weight, linear_layers(1)[0])
        )
        assert_close(train(1, with_head)[0], plain(tied, point_batches(2), loss_fn=mse_loss)[0])
        self.assertRaisesRegex(
            RuntimeError, "parameter 0.weight, across a cut", train, 2, with_head
        )
        self.assertRaisesRegex(RuntimeError, "0.weight, across", train, 1, with_head, RECOMPUTING)
        self.assertRaisesRegex(RuntimeError, "0.weight, across", train, 2, with_detached_head)
        self.assertRaisesRegex(RuntimeError, r"\[8\] that no layer held", train, 1, with_stranger)

    def test_a_derivative_across_a_cut_is_refused_and_one_within_a_stage_is_right(self):
        def fork(layer, x):
            x = x.detach().requires_grad_()
            return layer(x), x

        def penalised(pair, target):
            (slope,) = torch.autograd.grad(pair[0].sum(), pair[1], create_graph=True)
            return mse_loss(pair[0], target) + slope.square().mean()

        def local(pair, target):
            x = pair[1].clone()
            return penalised((pair[0].tanh() * x, x), target)

        model, batches = linear_layers(1), point_batches(2)
        model[0] = Applying(fork, model[0])
        model.append(Applying(lambda pair: (pair[0].tanh() + pair[1], pair[1])))
        for ranks, loss_fn in ((1, penalised), (2, local)):
            got = pipelined(ranks, model, batches, loss_fn=loss_fn)
            assert_close(got, plain(model, batches, loss_fn=loss_fn))
        for ranks, settings in ((2, {}), (1, RECOMPUTING)):
            with self.assertRaisesRegex(RuntimeError, "differentiates.*crossed a cut"):
                pipelined(ranks, model, batches, settings, loss_fn=penalised)


@needs("torch")
class UnusedWeightTest(Test):
    def test_a_step_leaves_alone_the_weights_that_it_does_not_use(self):
        def loss_fn(pair, target):
            return mse_loss(pair[0], target)

        def adam(parameters):
            return torch.optim.AdamW(parameters, **ADAM)

        model = nn.Sequential(*(Sometimes() for _ in range(4)))
        model[3].seldom.weight = model[0].seldom.weight
        batches = [((x, x + 100 * (i in (7, 13))), y) for i, (x, y) in enumerate(point_batches(4))]
        expected = plain(model, batches, lambda m: adam(m.parameters()), loss_fn=loss_fn)
        run = partial(pipelined, model=model, batches=batches, loss_fn=loss_fn)
        engines = {"optimizer": {"type": "AdamW", "params": ADAM}}
        alone = run(1, settings=engines)
        assert_close(alone, expected)
        for settings in ({}, {SCHEDULE: "zb-v"}, RECOMPUTING):
            assert_same_bits(run(2, settings=engines | settings), alone)
        replicas = {"pipeline.stages": 1, "gradient_accumulation_steps": MICRO_BATCHES // 2}
        assert_close(run(2, settings=engines | replicas), expected)
        assert_close(run(2, optimizer=adam), expected)

    def test_an_output_that_is_ignored_beyond_a_cut_leaves_its_weights_unused(self):
        first, second, last = linear_layers(3)
        forking = Applying(lambda both, x: (both[0](x), both[1](x)), nn.ModuleList([first, second]))
        model = nn.Sequential(forking, Applying(lambda layer, pair: layer(pair[0]), last))
        batches, settings = point_batches(2), {"optimizer": {"type": "AdamW", "params": ADAM}}
        expected = plain(
            model, batches, lambda m: torch.optim.AdamW(m.parameters(), **ADAM), loss_fn=mse_loss
        )
        for ranks, layout in ((2, {}), (2, {SCHEDULE: "zb-h1"}), (1, RECOMPUTING)):
            got = pipelined(ranks, model, batches, settings | layout, loss_fn=mse_loss)
            assert_close(got, expected)

    def test_autograd_adds_to_the_engines_memory_from_the_first_gradient_on(self):
        engine, places = start(headrace.World.join(), linear_layers(1), loss_fn=mse_loss), []
        weight = engine.module.get_parameter("0.weight")
        weight.register_post_accumulate_grad_hook(lambda p: places.append(p.grad.data_ptr()))
        engine.set_gradient_accumulation_boundary(False)
        for _ in range(2):
            engine.train_batch(iter(point_batches(1)))
        self.assertEqual((len(places), len(set(places))), (2 * MICRO_BATCHES, 1))
