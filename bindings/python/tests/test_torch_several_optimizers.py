"""Several optimizers at once, whole tensors under ZeRO, and the config's Muon."""

import copy
import math
from functools import partial
from itertools import pairwise

import headrace
from support import Test, has, needs, on_ranks

if has("torch"):
    import torch
    from headrace.torch import PipelineModule, TiedLayerSpec
    from torch import nn, optim
    from torch_support import (
        MICRO_BATCHES,
        WIDTH,
        assert_close,
        assert_same_bits,
        finish,
        language_model,
        pipelined,
        plain,
        point_batches,
        start,
        start_net,
        token_batches,
    )

    halving = partial(optim.lr_scheduler.StepLR, step_size=1, gamma=0.5)
    rising = partial(optim.lr_scheduler.LambdaLR, lr_lambda=lambda step: 1 + step)

    class Together:
        """Has plain PyTorch's loop take a list for one optimizer or scheduler."""

        def __init__(self, parts):
            self.parts = parts

        def zero_grad(self):
            for part in self.parts:
                part.zero_grad()

        def step(self):
            for part in self.parts:
                part.step()

    class MuonByItsDefinition(optim.Optimizer):
        """Applies the iteration's polynomial to the singular values."""

        def __init__(self, parameters, lr, weight_decay=0, momentum=0.95):
            super().__init__(parameters, {"lr": lr})
            self.decay, self.beta = weight_decay, momentum

        @torch.no_grad()
        def step(self):
            (group,) = self.param_groups
            for weight in group["params"]:
                state, gradient = self.state[weight], weight.grad.double()
                state["sum"] = self.beta * state.get("sum", 0) + gradient
                matrix = (gradient + self.beta * state["sum"]).flatten(1)
                left, values, right = torch.linalg.svd(matrix, full_matrices=False)
                values = values / values.norm()
                for _ in range(5):
                    values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
                scale = math.sqrt(max(1, matrix.size(0) / matrix.size(1)))
                update = scale * (left * values @ right).view_as(weight)
                weight -= group["lr"] * (update + self.decay * weight)


if has("torch", "transformers"):
    import small_models
    from headrace.torch import split


def pair(first, parameters):
    """The first optimizer has the matrices, but for the table."""
    table, *rest = parameters
    others = [table, *(p for p in rest if p.dim() != 2)]
    return [first([p for p in rest if p.dim() == 2], lr=0.02), optim.AdamW(others, lr=0.01)]


def muon_and_adamw(parameters):
    return pair(optim.Muon, parameters)


def layout(stages, replicas, zero=0):
    return {
        "pipeline.stages": stages,
        "zero_optimization.stage": zero,
        "gradient_accumulation_steps": MICRO_BATCHES // replicas,
    }


def muon(**parameters):
    return {"optimizer": {"type": "Muon", "params": parameters}}


@needs("torch")
class SeveralTest(Test):
    def test_two_optimizers_and_their_schedulers_resume_on_another_layout(self):
        model, batches = language_model(2), token_batches(4)
        make = partial(pair, optim.Adafactor)
        options = {"optimizer": make, "lr_scheduler": [halving, rising]}

        def begin(world):
            engine = start(world, model, layout(2, 2, zero=2), **options)
            finish(engine, batches[:8])
            self.assertEqual(engine.get_lr(), [0.02 / 4, 0.01 * 3])
            engine.save_checkpoint(self.folder)

        def go_on(world):
            engine = start(world, model, layout(1, 4, zero=1), **options)
            engine.load_checkpoint(self.folder)
            return finish(engine, batches[8:])

        on_ranks(4, begin)
        losses, weights = plain(
            model,
            batches,
            lambda net: Together(make(net.parameters())),
            lambda both: Together([halving(both.parts[0]), rising(both.parts[1])]),
        )
        assert_close(on_ranks(4, go_on)[0], (losses[2:], weights))

    def test_torchs_muon_has_plain_pytorchs_bits_under_any_zero_and_cut(self):
        # It rounds to bf16, so only equal gradients can be compared: each step has one batch.
        model, batches = language_model(2), token_batches(1)
        model[-1].weight = nn.Parameter(model[0].weight.detach().clone())
        expected = plain(
            model,
            batches,
            lambda net: Together(muon_and_adamw(net.parameters())),
            lambda both: Together(list(map(halving, both.parts))),
            each=1,
        )
        doubled = [batch for batch in batches for _ in range(2)]
        options = {"optimizer": muon_and_adamw, "lr_scheduler": halving}
        for stages, zero in [(1, 0), (2, 1), (2, 2)]:
            settings = layout(stages, 2, zero) | {"gradient_accumulation_steps": 1}
            settings["zero_optimization.reduce_bucket_size"] = 100
            with self.subTest(stages=stages, zero=zero):
                assert_same_bits(
                    pipelined(2 * stages, model, doubled, settings, **options), expected
                )

    def test_whole_master_weights_and_sparse_rows_change_no_bit(self):
        model, batches = language_model(2), token_batches(3)
        model[0] = nn.Embedding(11, WIDTH, sparse=True)
        settings = muon(lr=0.02) | {"bf16.enabled": True, "gradient_clipping": 0.5}
        expected = pipelined(2, model, batches, settings | layout(1, 2))
        assert_same_bits(pipelined(4, model, batches, settings | layout(2, 2, zero=2)), expected)

    def test_whole_parameters_are_dealt_evenly_also_as_they_are_unfrozen(self):
        torch.manual_seed(0)
        widths = [WIDTH, 400, 4, 300, WIDTH]
        model = nn.Sequential(*(nn.Linear(a, b, False) for a, b in pairwise(widths)))
        model[1:].requires_grad_(False)
        batches = point_batches(3)

        def rank(world, zero):
            make, loss = partial(optim.Muon, lr=0.02), nn.functional.mse_loss
            engine = start(world, model, layout(1, 2, zero), loss, optimizer=make)
            finish(engine, batches[:4])
            for name in ("1.weight", "[23].weight"):
                engine.set_frozen(name, False)
                result = finish(engine, batches[4:])
            return result, engine.core.counter("optimizer_bytes") // 4

        (unsharded, everything), _ = on_ranks(2, partial(rank, zero=0))
        (sharded, first), (_, second) = on_ranks(2, partial(rank, zero=1))
        assert_same_bits(sharded, unsharded)
        self.assertEqual((everything, first, second), (8400, 3200 + 1200, 1600 + 2400))

    def test_a_list_comes_back_as_it_was_given_and_takes_one_rate(self):
        net = PipelineModule(language_model(1))
        both = muon_and_adamw(net.parameters())
        schedulers = [halving(both[1])]
        engine = start_net(headrace.World.join(), net, optimizer=both, lr_scheduler=schedulers)
        self.assertEqual((engine.optimizer, engine.lr_scheduler), (both, schedulers))
        engine.set_learning_rate(0.5)
        self.assertEqual(engine.get_lr(), [0.5, 0.25])

    def test_lists_that_do_not_fit_are_refused(self):
        begin = partial(start, headrace.World.join(), language_model(1))
        with self.assertRaisesRegex(ValueError, "0.weight is in optimizers 0 and 1"):
            begin(optimizer=lambda parameters: [optim.SGD(parameters), optim.Adam(parameters)])
        for wrong in ([], [optim.SGD], lambda _: None):
            self.assertRaisesRegex(TypeError, "or a list of them", begin, optimizer=wrong)
        with self.assertRaisesRegex(ValueError, "an item for each optimizer"):
            begin(optimizer=muon_and_adamw, lr_scheduler=[halving])
        stray = halving(optim.SGD(language_model(1).parameters()))
        with self.assertRaisesRegex(ValueError, "StepLR schedules an optimizer that"):
            begin(optimizer=muon_and_adamw, lr_scheduler=[stray])


@needs("torch")
class ConfigsMuonTest(Test):
    def test_its_defaults_and_keys_are_deepspeeds(self):
        torch.manual_seed(0)
        filters = nn.Sequential(nn.Unflatten(2, (2, 4)), nn.Conv2d(3, 3, (1, 3), padding=(0, 1)))
        model = nn.Sequential(nn.Linear(WIDTH, WIDTH), filters, nn.Flatten(2), nn.Linear(8, 8))
        batches = [(x[None], y[None]) for x, y in point_batches(3)]
        loss_fn, adam = nn.functional.mse_loss, {"betas": (0.9, 0.95), "eps": 1e-10}
        given = {"betas": (0.5, 0.75), "eps": 0.01, "weight_decay": 0.5}
        for settings, of_muon, make_adam in [
            (muon(), (0.02,), partial(optim.Adam, lr=3e-4, **adam)),
            (
                muon(lr=0.01, muon_lr=0.03, **given),
                (0.03, 0.5),
                partial(optim.AdamW, lr=0.01, **given),
            ),
            (
                muon(lr=0.01, adam_lr=0.03, momentum=0.5, adam_w_mode=False, **given),
                (0.01, 0.5, 0.5),
                partial(optim.Adam, lr=0.03, **given),
            ),
        ]:

            def both(net, of_muon=of_muon, make_adam=make_adam):
                matrices = MuonByItsDefinition(
                    [p for p in net.parameters() if p.dim() > 1], *of_muon
                )
                return Together([matrices, make_adam(p for p in net.parameters() if p.dim() == 1)])

            with self.subTest(settings=settings):
                got = pipelined(1, model, batches, settings, loss_fn=loss_fn)
                assert_close(got, plain(model, batches, both, loss_fn=loss_fn))

    def test_groups_keep_their_settings_and_a_tied_layer_goes_by_its_key(self):
        table = TiedLayerSpec("embed", nn.Embedding, 11, WIDTH)
        net = PipelineModule([table, nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, 3, bias=False)])
        *rest, last = net.parameters()
        groups = [{"params": rest}, {"params": [last], "lr": 0.5}]
        engine = start_net(headrace.World.join(), net, muon(), model_parameters=lambda _: groups)
        self.assertEqual(
            [(g["use_muon"], g["lr"], len(g["params"])) for g in engine.optimizer.param_groups],
            [(True, 0.02, 1), (False, 3e-4, 2), (True, 0.5, 1)],
        )

    def test_keys_that_it_would_not_follow_are_refused(self):
        scaled = {"headrace.parameter_groups.slow": {"match": ["0.*"], "lr_scale": 0.5}}
        for settings, phrase in [
            (muon(moun_lr=0.1), "muon_lr"),
            (muon(lr=-1), "optimizer.params.lr"),
            (muon(per_head_muon=True), "per_head_muon"),
            (muon() | scaled, "lr_scale"),
        ]:
            with self.assertRaisesRegex(headrace.ConfigError, phrase):
                start(headrace.World.join(), language_model(1), settings)

    def test_another_host_is_refused_it(self):
        graph = headrace.Graph()
        graph.add_layer("only")
        with self.assertRaisesRegex(headrace.ConfigError, "only headrace.torch applies"):
            headrace.Engine(headrace.World.join(), headrace.Config(muon()), graph)

    @needs("transformers")
    def test_a_model_of_transformers_trains_and_resumes_as_in_one_process(self):
        name = "LlamaForCausalLM"
        model, batches = small_models.small_model(name), small_models.batches_for(name, 12)
        modules = [split(copy.deepcopy(model)) for _ in range(7)]
        settings = muon(muon_lr=0.002, adam_lr=0.001, eps=1e-4) | {"zero_optimization.stage": 2}

        def begin(world):
            engine = small_models.start(world, modules[world.rank], 2, settings)
            small_models.train(engine, batches[:8])
            engine.save_checkpoint(self.folder)

        def go_on(world):
            engine = small_models.start(world, modules[4 + world.rank], 3, settings)
            engine.load_checkpoint(self.folder)
            small_models.train(engine, batches[8:])
            return engine.gather_parameters()

        on_ranks(4, begin)
        got = on_ranks(3, go_on)[0]

        weights = dict(model.named_parameters())
        matrices = [weight for name, weight in weights.items() if "_proj" in name]
        rest = [weight for name, weight in weights.items() if "_proj" not in name]
        adam = optim.Adam(rest, 0.001, (0.9, 0.95), 1e-4)
        both = Together([MuonByItsDefinition(matrices, 0.002), adam])
        for first in range(0, len(batches), MICRO_BATCHES):
            step = batches[first : first + MICRO_BATCHES]
            counts = [(batch["labels"][:, 1:] != -100).sum() for batch in step]
            sums = [model(**batch, use_cache=False).loss * n for batch, n in zip(step, counts)]
            both.zero_grad()
            (sum(sums) / sum(counts)).backward()
            both.step()
        assert_close({name: got[name] for name in weights}, weights)
