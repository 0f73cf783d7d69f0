"""Which optimizers need whole tensors, and which are refused under ZeRO or a cut."""

import random
import threading
from functools import partial

from support import Test, has, needs

if has("torch"):
    import torch
    from headrace.torch._optimizer_trial import check_needs_no_others, needs_whole_tensors
    from torch import nn, optim

    torch.set_num_threads(1)

    class Rule(optim.Optimizer):
        """Subtracts what `rule` makes of the optimizer, a weight and the count of its steps."""

        def __init__(self, parameters, rule):
            super().__init__(parameters, {"lr": 1e-4})
            self.rule, self.lock = rule, threading.Lock()

        @torch.no_grad()
        def step(self):
            for group in self.param_groups:
                for weight in group["params"]:
                    state = self.state[weight]
                    state["step"] = state.get("step", 0) + 1
                    with self.lock:
                        weight -= group["lr"] * self.rule(self, weight, state["step"])

        def norm(self):
            return sum(p.grad.square().sum() for p in self.param_groups[0]["params"]).sqrt()

    class Wrapper(optim.Optimizer):
        def __init__(self, inner):
            super().__init__(inner.param_groups, {})
            self.inner, self.param_groups = inner, inner.param_groups

        def step(self):
            self.inner.step()


def weights():
    shapes = [(50_000, 768), (768, 3072), (768,), (3,), (4, 3, 2, 2), ()]
    return [nn.Parameter(torch.empty(shape, device="meta")) for shape in shapes]


def matrices():
    return [nn.Parameter(torch.ones(6, 4)), nn.Parameter(torch.ones(4, 9))]


def trust_ratio(_, weight, step):
    return weight.grad * weight.norm() / weight.grad.norm()


@needs("torch")
class TrialTest(Test):
    def assert_needs_whole_tensors(self, optimizer):
        check_needs_no_others(optimizer, is_sharded=True, is_cut=True)
        self.assertTrue(needs_whole_tensors(optimizer))

    def assert_takes_any_share(self, optimizer):
        check_needs_no_others(optimizer, is_sharded=True, is_cut=True)
        self.assertFalse(needs_whole_tensors(optimizer))

    def test_torchs_elementwise_optimizers_pass(self):
        names = "ASGD Adadelta Adagrad Adamax NAdam RAdam RMSprop Rprop SparseAdam"
        for make in [
            *(getattr(optim, name) for name in names.split()),
            partial(optim.Adam, amsgrad=True, foreach=True),
            partial(optim.Adam, lr=torch.tensor(0.0), capturable=True),
            partial(optim.AdamW, fused=True),
            partial(optim.SGD, momentum=0.9, nesterov=True, fused=True),
        ]:
            with self.subTest(make=make):
                self.assertFalse(needs_whole_tensors(make(matrices())))
        self.assert_takes_any_share(optim.AdamW(weights()))

    def test_stochastic_optimizers_pass_and_move_no_generator(self):
        before = torch.get_rng_state(), random.getstate()
        for rule in [
            lambda _, weight, step: weight.grad + torch.randn_like(weight),
            lambda _, weight, step: weight.grad * (torch.rand(weight.shape) < 0.5),
            lambda _, weight, step: weight.grad * torch.empty_like(weight).bernoulli_(),
            lambda _, weight, step: weight.grad * random.random(),
        ]:
            self.assert_takes_any_share(Rule(matrices(), rule))
        self.assertTrue(torch.equal(torch.get_rng_state(), before[0]))
        self.assertEqual(random.getstate(), before[1])

    def test_those_that_need_whole_tensors_are_found_and_can_be_cut(self):
        self.assert_needs_whole_tensors(optim.Muon(matrices()))
        self.assert_needs_whole_tensors(optim.Adafactor(weights()))
        self.assert_needs_whole_tensors(Wrapper(optim.Adafactor(matrices())))
        for rule in [
            trust_ratio,
            lambda _, w, step: w.grad * (2 if (w * w.grad).sum(-1).abs().max() < 1e-5 else 1),
            lambda *given: trust_ratio(*given) + 100 * torch.randn_like(given[1]),
            lambda *given: trust_ratio(*given) if given[2] > 5000 else given[1].grad,
            lambda *given: given[1].grad if given[2] % 200 else trust_ratio(*given),
            lambda *given: trust_ratio(*given) if given[1].numel() > 4096 else given[1].grad,
            lambda _, weight, step: weight.grad + 0.01 * weight * (weight.dim() > 1),
        ]:
            self.assert_needs_whole_tensors(Rule(weights(), rule))

    def test_weights_that_are_frozen_for_now_are_tried_too(self):
        frozen = [matrix.requires_grad_(False) for matrix in matrices()]
        self.assert_needs_whole_tensors(optim.Muon(frozen))

    def test_state_that_would_fit_no_other_shards_needs_whole_tensors(self):
        def rule(own, weight, step):
            own.state[weight]["both"] = torch.stack([weight.grad, weight.grad.square()])
            return weight.grad

        self.assert_needs_whole_tensors(Rule(matrices(), rule))

    def test_those_that_need_all_the_weights_are_refused(self):
        for rule in [
            lambda own, weight, step: weight.grad / own.norm(),
            lambda own, weight, step: weight.grad * min(1, 1000 / own.norm()),
            lambda own, weight, step: weight.grad / (own.norm() if step > 20 else 1),
        ]:
            optimizer = Rule(matrices(), rule)
            self.assertTrue(needs_whole_tensors(optimizer))
            with self.assertRaisesRegex(ValueError, "^Rule needs all the weights.*one stage"):
                check_needs_no_others(optimizer, is_sharded=False, is_cut=True)
            with self.assertRaisesRegex(ValueError, "^Rule .* ZeRO"):
                check_needs_no_others(optimizer, is_sharded=True, is_cut=False)

    def test_every_groups_settings_are_tried(self):
        def rule(own, weight, step):
            (group,) = (g for g in own.param_groups if any(p is weight for p in g["params"]))
            return trust_ratio(own, weight, step) if group.get("adapts") else weight.grad

        groups = [{"params": matrices()}, {"params": matrices()}]
        self.assert_takes_any_share(Rule(groups, rule))
        groups[1]["adapts"] = True
        self.assert_needs_whole_tensors(Rule(groups, rule))

    def test_a_warm_up_hides_nothing_and_the_optimizer_is_left_as_it_was(self):
        parameters, calls = matrices(), []
        optimizer = optim.Adafactor(parameters)
        optimizer.register_step_post_hook(lambda *_: calls.append(1))
        scheduler = optim.lr_scheduler.LambdaLR(optimizer, lambda step: step / 10)
        self.assert_needs_whole_tensors(optimizer)
        self.assertEqual((calls, dict(optimizer.state), scheduler.get_last_lr()), ([], {}, [0]))
        self.assertEqual(optimizer.param_groups[0]["lr"], 0)
        self.assertTrue(all(p.grad is None and p.eq(1).all() for p in parameters))

    def test_tensors_that_it_keeps_for_each_parameter_stay_with_that(self):
        parameters = [nn.Parameter(torch.ones(200, rows)) for rows in (100, 101)]
        optimizer = Rule(parameters, lambda own, weight, step: weight.grad * own.masks[weight])
        optimizer.masks = {parameter: torch.ones_like(parameter) for parameter in parameters}
        self.assert_needs_whole_tensors(optimizer)

    def test_one_that_cannot_be_tried_is_refused_with_its_error(self):
        with self.assertRaisesRegex(ValueError, "^LBFGS fails .*closure.*use one stage$"):
            check_needs_no_others(optim.LBFGS(matrices()), is_sharded=False, is_cut=True)
