"""An optimizer whose state waits in a file, against the same one in memory."""

import copy

from support import Test, has, needs, on_ranks

if has("torch"):
    import torch
    from headrace.torch import PipelineModule
    from torch_support import (
        assert_same_bits,
        cross_entropy,
        finish,
        language_model,
        start_net,
        token_batches,
    )

    class CountingInGroups(torch.optim.Optimizer):
        def __init__(self, parameters):
            super().__init__(parameters, {"lr": 0.1})
            self.calls = 0

        @torch.no_grad()
        def step(self):
            self.calls += 1
            for group in self.param_groups:
                group["step"] = group.get("step", 0) + bool(group["params"])
                for weights in group["params"]:
                    total = self.state[weights].setdefault("total", torch.zeros_like(weights))
                    total += weights.grad
                    weights -= group["lr"] * total / (group["step"] + self.calls)

    class Normalizing(torch.optim.SGD):
        @torch.no_grad()
        def step(self):
            gradients = [each.grad for group in self.param_groups for each in group["params"]]
            norm = torch.cat([each.flatten() for each in gradients]).norm()
            for each in gradients:
                each /= norm
            super().step()


def adam(parameters):
    return torch.optim.AdamW(parameters, lr=0.02)


def halving(optimizer):
    return torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)


@needs("torch")
class OffloadTest(Test):
    def setUp(self):
        super().setUp()
        self.model = language_model(2)
        offload = {"device": "nvme", "nvme_path": str(self.folder)}
        self.offload = {"zero_optimization.offload_optimizer": offload}

    def start(self, world, settings, **options):
        net = PipelineModule(copy.deepcopy(self.model), loss_fn=cross_entropy)
        return start_net(world, net, settings, **options)

    def run_job(self, ranks, settings, **options):
        def rank(world):
            engine = self.start(world, settings, **options)
            return finish(engine, token_batches(6)), engine.get_lr()

        return on_ranks(ranks, rank)

    def test_no_bit_changes(self):
        stages = {"pipeline.stages": 2}
        cases = [
            (2, stages | {"optimizer": {"type": "AdamW", "params": {"lr": 0.02}}}, {}),
            (2, {"optimizer": {"type": "Muon"}, "zero_optimization.stage": 3}, {}),
            (2, stages, {"optimizer": adam, "lr_scheduler": halving}),
            (2, {"zero_optimization.stage": 2, "bf16.enabled": True}, {"optimizer": adam}),
            (4, stages | {"zero_optimization.stage": 3}, {"optimizer": CountingInGroups}),
            (1, {}, {"optimizer": torch.optim.Adafactor}),
        ]
        for ranks, settings, options in cases:
            settings = {"pipeline.stages": 1} | settings
            with self.subTest(settings=settings, options=options):
                got = self.run_job(ranks, settings | self.offload, **options)
                assert_same_bits(got, self.run_job(ranks, settings, **options))

    def test_a_stage_with_nothing_to_train_follows_the_scheduler(self):
        self.model[:2].requires_grad_(False)
        self.model[3].weight = torch.nn.Parameter(self.model[3].weight.clone())
        settings = {"pipeline.stages": 2, "headrace.partition": [2, 2]} | self.offload
        results = self.run_job(2, settings, optimizer=adam, lr_scheduler=halving)
        self.assertEqual([rates for _, rates in results], [[0.02 / 2**6]] * 2)

    def test_its_state_cannot_be_read_between_steps(self):
        def rank(world):
            engine = self.start(world, self.offload, optimizer=adam)
            finish(engine, token_batches(1))
            moment = next(iter(engine.optimizer.state.values()))["exp_avg"]
            with self.assertRaisesRegex(RuntimeError, "are offloaded.*save_checkpoint"):
                moment.sum()

        on_ranks(1, rank)

    def test_one_that_needs_all_the_weights_at_once_is_refused(self):
        with self.assertRaisesRegex(ValueError, "Normalizing one parameter at a time.*Leave out"):
            self.run_job(1, self.offload, optimizer=Normalizing)
