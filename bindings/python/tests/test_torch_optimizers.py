"""PyTorch's optimizers and the engine's, and checkpoints of both."""

import math
import random
import runpy
from functools import partial

import headrace
from support import ROOT, Test, has, needs, on_ranks

if has("torch"):
    import torch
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
        start,
        token_batches,
    )

    halving = partial(optim.lr_scheduler.StepLR, step_size=1, gamma=0.5)

    class Untidy(optim.Optimizer):
        """Keeps state in every place and form that optimizers do."""

        def __init__(self, parameters):
            super().__init__(parameters, {"lr": 0.25})
            self.steps = 0

        @torch.no_grad()
        def step(self):
            (group,) = self.param_groups
            self.steps += 1
            self.state["steps"] = self.state.get("steps", 0) + 1
            group["steps"] = group.get("steps", 0) + bool(group["params"])
            for weight in group["params"]:
                recent = self.state[weight].setdefault("recent", [])
                recent[:] = [*recent[-2:], weight.grad.double()]
                weight -= sum(recent) * 10 / (self.steps + self.state["steps"] + group["steps"])

    class Seldom(nn.Module):
        """Uses its second part in the third and the last of eight steps, by `token_batches`."""

        def __init__(self):
            super().__init__()
            self.usual, self.rare = nn.Linear(11, 11), nn.Linear(11, 11)
            self.cues = [token_batches(8)[index][0] for index in (9, 30)]

        def forward(self, tokens):
            x = self.usual(nn.functional.one_hot(tokens, 11).float())
            return self.rare(x) if any(torch.equal(tokens, cue) for cue in self.cues) else x

    class Delayed(optim.Optimizer):
        """Applies each gradient two steps late, and twice to weights that are marked."""

        def __init__(self, parameters):
            super().__init__(parameters, {"lr": 0.25})

        @torch.no_grad()
        def step(self):
            for weight in self.param_groups[0]["params"]:
                state = self.state[weight]
                latest = state.get("latest", torch.zeros_like(weight))
                before = state.get("before", torch.zeros_like(weight))
                state.update(latest=weight.grad.clone(), before=latest)
                weight -= before * (0.5 if hasattr(weight, "is_marked") else 0.25)

    class Normalized(optim.SGD):
        def step(self):
            nn.utils.clip_grad_norm_(self.param_groups[0]["params"], 1)
            super().step()

    class Lookahead(optim.Optimizer):
        """Wraps two optimizers, which keep their own state."""

        def __init__(self, parameters):
            first, *rest = parameters
            self.fast = [optim.Adafactor([first]), optim.Adam(rest, lr=0.01)]
            super().__init__([each.param_groups[0] for each in self.fast], {})
            self.steps = 0

        @torch.no_grad()
        def step(self):
            self.steps += 1
            for each in self.fast:
                each.step()
                for weight in each.param_groups[0]["params"]:
                    slow = self.state[weight].setdefault("exp_avg", weight.clone())
                    if self.steps % 3 == 0:
                        weight.copy_(slow.lerp_(weight, 0.5))

    class Hoarding(optim.Optimizer):
        """Keeps tensors of odd types, in a list, and one that grows at every step."""

        def __init__(self, parameters, room=2):
            super().__init__(parameters, {"lr": 0.25, "room": room})

        @torch.no_grad()
        def step(self):
            (group,) = self.param_groups
            for weight in group["params"]:
                state, norm = self.state[weight], weight.grad.norm()
                if not state:
                    room = group["room"] if len(weight) == 11 else 2
                    state["tables"] = [None, torch.zeros(room, dtype=torch.float64)]
                    state["norms"] = torch.ones(2)
                    state["signs"] = torch.ones_like(weight, dtype=torch.float8_e5m2)
                state["tables"][1][-1] += norm
                state["norms"] = torch.cat([state["norms"], norm[None]])
                rate = state["norms"].mean() / (1 + state["tables"][1][-1].item())
                weight -= rate * (weight.grad + 0.01 * state["signs"].float())
                state["signs"] = weight.grad.sign().to(torch.float8_e5m2)


# Enough for ZeRO to cut the table between replicas.
LARGE_TABLE = 40_000


def two_groups(model):
    vectors = [p for p in model.parameters() if p.dim() == 1]
    matrices = [p for p in model.parameters() if p.dim() == 2]
    return [{"params": matrices, "weight_decay": 0.5}, {"params": vectors, "lr": 0.002}]


@needs("torch")
class OptimizerTest(Test):
    def test_torch_optimizers_with_groups_and_a_scheduler(self):
        model, batches = language_model(2), token_batches(3)
        for kind in (optim.AdamW, optim.Adagrad, optim.Adafactor, partial(optim.SGD, momentum=0.9)):
            with self.subTest(kind=kind):
                make = partial(kind, lr=0.01)
                options = {"model_parameters": two_groups, "lr_scheduler": halving}
                got = pipelined(2, model, batches, optimizer=make, **options)
                assert_close(
                    got, plain(model, batches, lambda m, f=make: f(two_groups(m)), halving)
                )

    def test_the_monitors_get_a_torch_schedulers_rate(self):
        options = {"optimizer": partial(optim.SGD, lr=0.5), "lr_scheduler": halving}
        engine = start(headrace.World.join(), language_model(1), **options)
        finish(engine, token_batches(3))
        self.assertIn(headrace.Record("Train/Samples/lr", 0.125, 36), engine.result.records)

    def test_the_engines_optimizer_takes_groups(self):
        model, batches = language_model(2), token_batches(3)
        settings = {"optimizer": {"type": "AdamW", "params": {"lr": 0.01}}}
        got = pipelined(2, model, batches, settings, model_parameters=two_groups)
        expected = plain(model, batches, lambda m: optim.AdamW(two_groups(m), 0.01, weight_decay=0))
        assert_close(got, expected)

    def test_a_torch_optimizer_follows_the_configs_scheduler_and_clipping(self):
        model, batches = language_model(1), token_batches(4)
        settings = {"scheduler": {"type": "WarmupLR", "params": {"warmup_num_steps": 3}}}
        settings["gradient_clipping"] = 0.5
        got = pipelined(2, model, batches, settings, optimizer=partial(optim.SGD, lr=0.25))
        assert_close(got, pipelined(2, model, batches, settings))

    def test_the_configs_scheduler_can_raise_a_torch_optimizers_rate_from_zero(self):
        model, batches = language_model(1), token_batches(4)
        warmup = {"warmup_num_steps": 2, "warmup_max_lr": 0.25}
        settings = {"scheduler": {"type": "WarmupLR", "params": warmup}}
        got = pipelined(1, model, batches, settings, optimizer=partial(optim.SGD, lr=0))
        assert_close(got, pipelined(1, model, batches, settings))

    def test_zero_shards_a_torch_optimizer(self):
        torch.manual_seed(0)
        model = nn.Sequential(nn.Embedding(LARGE_TABLE, WIDTH), *language_model(1)[1:])
        batches, make = token_batches(4), partial(optim.AdamW, lr=0.01, weight_decay=0.5)
        expected = plain(model, batches, lambda m: make(m.parameters()), each=2 * MICRO_BATCHES)
        for stage in (1, 2):
            settings = {"pipeline.stages": 2, "zero_optimization.stage": stage}
            assert_close(pipelined(4, model, batches, settings, optimizer=make), expected)

    def test_sparse_adam(self):
        model = nn.Sequential(nn.Embedding(11, 11, sparse=True))
        batches = [(x % 5 + i // 4, y) for i, (x, y) in enumerate(token_batches(3))]
        make = partial(optim.SparseAdam, lr=0.1)
        expected = plain(model, batches, lambda m: make(m.parameters()))
        assert_close(pipelined(1, model, batches, optimizer=make), expected)

    def test_sparse_adam_moves_whole_rows_under_zero(self):
        torch.manual_seed(0)
        model = nn.Sequential(nn.Embedding(200, 11, sparse=True), nn.Hardtanh())
        batches = [(x + 86, y) for x, y in token_batches(8)]
        make = partial(optim.SparseAdam, lr=0.1)
        expected = plain(model, batches, lambda m: make(m.parameters()), each=2 * MICRO_BATCHES)
        settings = {"pipeline.stages": 1, "zero_optimization.stage": 1}
        assert_close(pipelined(2, model, batches, settings, optimizer=make), expected)

    def test_shards_keep_their_parameters_marks_and_state_that_changes_its_name(self):
        def marked(net):
            parameters = list(net.parameters())
            parameters[0].is_marked = True
            return parameters

        torch.manual_seed(0)
        model, batches = nn.Sequential(nn.Embedding(200, 11)), token_batches(8)
        expected = plain(model, batches, lambda m: Delayed(marked(m)), each=2 * MICRO_BATCHES)
        settings = {"pipeline.stages": 1, "zero_optimization.stage": 1}
        got = pipelined(2, model, batches, settings, optimizer=Delayed, model_parameters=marked)
        assert_close(got, expected)

    def test_a_job_resumes_on_another_layout_with_the_same_bits(self):
        model, batches = language_model(2), token_batches(4)
        model[0].requires_grad_(False)
        normalising = [nn.Flatten(), nn.Unflatten(1, (1, -1)), nn.BatchNorm1d(1), nn.Flatten()]
        model.insert(1, nn.Sequential(*normalising, nn.Unflatten(1, (-1, WIDTH))))
        adam = {"optimizer": {"type": "Adam", "params": {"lr": 0.01}}}
        for name, options in {
            "engine": {},
            "torch": {"optimizer": partial(optim.NAdam, lr=0.01), "lr_scheduler": halving},
        }.items():
            folder = self.folder / name

            def begin(world, folder=folder, options=options):
                # Rank 0 has nothing to train.
                engine = start(world, model, adam | {"headrace.partition": [1, 4]}, **options)
                self.assertEqual(engine.load_checkpoint(folder), (None, None))
                finish(engine, batches[:8])
                engine.save_checkpoint(folder, client_state={"epoch": 7})

            unbroken = start(headrace.World.join(), model, adam, **options)
            losses, weights = finish(unbroken, batches)
            on_ranks(2, begin)
            resumed = start(headrace.World.join(), model, adam, **options)
            self.assertEqual(resumed.load_checkpoint(folder)[1], {"epoch": 7})
            assert_same_bits(finish(resumed, batches[8:]), (losses[2:], weights))
            assert_same_bits(resumed.module.state_dict(), unbroken.module.state_dict())

    def test_state_that_the_first_stage_lacks_is_restored(self):
        model, batches = language_model(2), token_batches(4)

        def groups(net):
            table, *rest = net.parameters()
            return [{"params": [table]}, {"params": rest, "momentum": 0.9}]

        def rank(world):
            options = {"optimizer": partial(optim.SGD, lr=0.25), "model_parameters": groups}
            engine = start(world, model, {"headrace.partition": [1, 3]}, **options)
            finish(engine, batches[:8])
            engine.save_checkpoint(self.folder)
            unbroken = finish(engine, batches[8:])
            engine.load_checkpoint(self.folder)
            assert_same_bits(finish(engine, batches[8:]), unbroken)

        on_ranks(2, rank)

    def test_a_sharded_optimizer_of_narrow_weights_goes_back_to_a_checkpoint(self):
        model, batches = language_model(2), token_batches(8)
        settings = {"pipeline.stages": 2, "zero_optimization.stage": 1, "bf16.enabled": True}

        def rank(world):
            engine = start(world, model, settings, optimizer=partial(optim.Adam, lr=0.01))
            finish(engine, batches[:16])
            engine.save_checkpoint(self.folder)
            unbroken = finish(engine, batches[16:])
            engine.load_checkpoint(self.folder)
            assert_same_bits(finish(engine, batches[16:]), unbroken)

        on_ranks(4, rank)

    def assert_resumes(self, model, make, first, second):
        """Saves under one layout, and goes on under another as plain PyTorch does unbroken."""
        batches = token_batches(8)

        def settings(stages, replicas):
            return {
                "pipeline.stages": stages,
                "zero_optimization.stage": 1,
                "gradient_accumulation_steps": MICRO_BATCHES // replicas,
            }

        def begin(world):
            engine = start(world, model, settings(*first), optimizer=make)
            finish(engine, batches[:16])
            engine.save_checkpoint(self.folder / "first")

        def go_on(world):
            engine = start(world, model, settings(*second), optimizer=make)
            engine.load_checkpoint(self.folder / "first")
            # No update has yet given the optimizer what was loaded.
            engine.save_checkpoint(self.folder / "second")
            engine.load_checkpoint(self.folder / "second")
            return finish(engine, batches[16:])[1]

        on_ranks(math.prod(first), begin)
        got = on_ranks(math.prod(second), go_on)[0]
        assert_close(got, plain(model, batches, lambda m: make(m.parameters()))[1])

    def test_state_of_other_shapes_than_the_weights_is_kept(self):
        self.assert_resumes(language_model(2), optim.Adafactor, (2, 2), (3, 1))

    @needs("transformers")
    def test_the_adafactor_of_transformers_resumes_with_a_rate_of_its_own(self):
        from transformers.optimization import Adafactor

        self.assert_resumes(language_model(2), partial(Adafactor, beta1=0.9), (3, 1), (2, 2))
        engine = start(headrace.World.join(), language_model(1), optimizer=Adafactor)
        self.assertRaisesRegex(ValueError, "Adafactor has no lr", engine.set_learning_rate, 0.1)

    def test_tensors_of_any_type_and_shape_are_kept(self):
        self.assert_resumes(language_model(1), Hoarding, (2, 2), (1, 4))

    def test_the_state_of_wrapped_optimizers_is_kept(self):
        self.assert_resumes(language_model(1), Lookahead, (2, 2), (1, 4))

    def test_a_tensor_may_be_larger_than_a_blob(self):
        make = partial(Hoarding, room=(65 << 20) // 8)
        self.assert_resumes(nn.Sequential(nn.Embedding(11, 11)), make, (1, 2), (1, 1))

    def test_state_of_any_form_is_shared_out_anew(self):
        torch.manual_seed(0)
        model = nn.Sequential(nn.Embedding(11, 300), nn.Linear(300, 11))
        self.assert_resumes(model, Untidy, (1, 2), (1, 4))

    def test_each_weight_keeps_its_own_count_of_steps_and_rests_while_unused(self):
        torch.manual_seed(0)
        model = nn.Sequential(Seldom(), nn.Linear(11, 11))
        self.assert_resumes(model, partial(optim.AdamW, lr=0.01, weight_decay=1), (1, 4), (2, 2))

    def test_state_that_a_checkpoint_cannot_hold_is_refused_on_every_rank(self):
        def rank(world):
            engine = start(world, language_model(2), optimizer=optim.Adam)
            finish(engine, token_batches(1))
            *_, state = engine.optimizer.state.values()
            if world.rank == 1:
                state["odd"] = random.Random()
            self.assertRaisesRegex(TypeError, "Adam's odd:", engine.save_checkpoint, self.folder)

        on_ranks(2, rank)
        self.assertEqual(list(self.folder.iterdir()), [])

    def test_another_optimizers_state_is_refused_with_advice(self):
        world, model = headrace.World.join(), language_model(1)
        for saver, options in {"NAdam": {"optimizer": optim.NAdam}, "the config's": {}}.items():
            start(world, model, **options).save_checkpoint(self.folder / saver)
            other = start(world, model, optimizer=optim.Adam)
            with self.assertRaisesRegex(ValueError, f"state of {saver}.*load_module_only"):
                other.load_checkpoint(self.folder / saver)

    def test_an_optimizer_that_would_become_another_is_refused(self):
        model, batches = language_model(2), token_batches(2)
        settings = {"pipeline.stages": 1, "zero_optimization.stage": 1}
        with self.assertRaisesRegex(ValueError, "Normalized needs all the weights.*ZeRO"):
            pipelined(2, model, batches, settings, optimizer=Normalized)

    def test_other_groups_are_refused_with_advice(self):
        def groups(net):
            return [{"params": parameter} for parameter in net.parameters()]

        world, model = headrace.World.join(), language_model(1)
        start(world, model, optimizer=optim.Adam).save_checkpoint(self.folder)
        other = start(world, model, optimizer=optim.Adam, model_parameters=groups)
        with self.assertRaisesRegex(ValueError, "1 parameter groups, not 7.*load_module_only"):
            other.load_checkpoint(self.folder)

    def test_deepspeeds_checkpoints_are_not_taken_for_none(self):
        (self.folder / "global_step5").mkdir()
        (self.folder / "global_step5" / "mp_rank_00_model_states.pt").touch()
        engine = start(headrace.World.join(), language_model(1))
        self.assertRaisesRegex(headrace.FileError, "DeepSpeed", engine.load_checkpoint, self.folder)

    def test_a_job_that_version_0_1_saved_goes_on_as_in_plain_pytorch(self):
        frozen = ROOT / "tests" / "frozen" / "0.1"
        job = runpy.run_path(frozen / "torch_job.py")
        engine = job["start"](headrace.World.join())
        self.assertEqual(engine.load_checkpoint(frozen / "files" / "torch")[1], {"epoch": 7})
        batches = job["BATCHES"]
        losses, weights = plain(
            job["make_model"](),
            batches,
            lambda model: job["make_optimizer"](model.parameters()),
            job["make_scheduler"],
            nn.functional.mse_loss,
        )
        self.assertEqual(engine.module.get_buffer("1.num_batches_tracked"), 8)
        assert_close(finish(engine, batches[8:]), (losses[2:], weights))

        # Nothing of the old form lingers, to be asked of other checkpoints.
        job["start"](headrace.World.join()).save_checkpoint(self.folder)
        engine.load_checkpoint(self.folder)
        self.assertEqual(engine.global_steps, 0)
