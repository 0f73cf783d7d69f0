"""Live controls, collectives and jobs, against plain PyTorch."""

import copy
import json
import math
import runpy

import headrace
from support import BINDING, Test, has, launch, needs, on_ranks

if has("torch"):
    import torch
    from headrace.torch import Job, Reduction, WeightedLoss, all_gather, all_reduce, replicas
    from torch import nn
    from torch.utils.data import TensorDataset
    from torch_support import (
        MICRO_BATCHES,
        ROWS,
        WIDTH,
        Applying,
        assert_close,
        assert_same_bits,
        finish,
        linear_layers,
        plain,
        point_batches,
        start,
    )

    MSE = nn.functional.mse_loss

ADAM = {"optimizer": {"type": "Adam", "params": {"lr": 0.05}}}
# Before each step: the layer to freeze or unfreeze, and the rate.
CHANGES = [(1, True, 0.05), (0, False, 0.02), (0, True, 0.03), (1, False, 0.01), (0, False, 0.04)]


def adam(parameters):
    return torch.optim.Adam(parameters, lr=0.05)


def halving(optimizer):
    return torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)


@needs("torch")
class ControlsTest(Test):
    def check_changes(self, name, ranks, settings, **options):
        """Each step is taken by a new engine, from the last one's checkpoint."""
        model, batches = linear_layers(3), point_batches(2 * len(CHANGES))
        model[0].requires_grad_(False)
        each = 2 * MICRO_BATCHES
        shares = [batches[begin : begin + each] for begin in range(0, len(batches), each)]
        steps = {
            "gradient_accumulation_steps": MICRO_BATCHES // settings.get("headrace.replicas", 1)
        }

        def rank(world):
            for (layer, frozen, rate), share in zip(CHANGES, shares, strict=True):
                engine = start(world, model, settings | steps, MSE, **options)
                engine.load_checkpoint(self.folder / name)
                finish(engine, share[:MICRO_BATCHES])
                engine.set_frozen(f"{layer}.*", frozen)
                engine.set_learning_rate(rate)
                self.assertEqual(engine.get_lr(), [rate])
                _, weights = finish(engine, share[MICRO_BATCHES:])
                engine.save_checkpoint(self.folder / name)
            return weights

        twin = copy.deepcopy(model)
        optimizer = adam(twin.parameters())
        for (layer, frozen, rate), share in zip(CHANGES, shares, strict=True):
            for part in share[:MICRO_BATCHES], share[MICRO_BATCHES:]:
                optimizer.zero_grad()
                torch.stack([MSE(twin(x), y) for x, y in part]).mean().backward()
                optimizer.step()
                twin[layer].requires_grad_(not frozen)
                optimizer.param_groups[0]["lr"] = rate
        assert_close(on_ranks(ranks, rank)[0], twin.state_dict())

    def test_freezing_and_rates_hold_across_checkpoints(self):
        sharded = {"headrace.replicas": 2, "zero_optimization.stage": 1}
        self.check_changes("engine", 2, ADAM)
        self.check_changes("scheduled", 2, {}, optimizer=adam, lr_scheduler=halving)
        self.check_changes("sharded", 2, sharded, optimizer=adam)

    def test_a_write_to_an_unfrozen_weight_reaches_its_master_copy(self):
        model, settings = linear_layers(2), {"bf16.enabled": True}
        model[0].requires_grad_(False)
        batches = [(x.bfloat16(), y.bfloat16()) for x, y in point_batches(1)]
        engine = start(headrace.World.join(), model, settings, MSE)
        engine.set_frozen("0.*", False)
        engine.set_learning_rate(1e-9)
        finish(engine, batches)
        nn.init.constant_(engine.module.get_parameter("0.bias"), 3)
        self.assertEqual(finish(engine, batches)[1]["0.bias"].tolist(), [3] * WIDTH)

    def test_a_parameter_that_the_optimizer_lacks_stays_frozen(self):
        model, batches = linear_layers(2), point_batches(1)
        model[0].requires_grad_(False)

        def optimizer(parameters):
            return torch.optim.SGD([each for each in parameters if each.requires_grad], lr=0.25)

        engine = start(headrace.World.join(), model, None, MSE, optimizer=optimizer)
        self.assertRaisesRegex(ValueError, "0.weight.*optimizer", engine.set_frozen, "*", False)
        assert_close(finish(engine, batches), plain(model, batches, loss_fn=MSE))

    def test_an_interrupt_takes_no_data(self):
        def rank(world):
            engine, data = start(world, linear_layers(2), None, MSE), iter(point_batches(2))
            if world.rank == 1:
                engine.request_stop(2)
            self.assertFalse(engine.should_stop)
            engine.train_batch(data)
            self.assertTrue(engine.should_stop)
            self.assertRaises(KeyboardInterrupt, engine.train_batch, data)
            return len(list(data))

        self.assertEqual(on_ranks(2, rank)[0], MICRO_BATCHES)


@needs("torch")
class CollectivesTest(Test):
    def test_two_replicas_train_as_one_with_the_whole_batch(self):
        def contrast(queries, keys, offset):
            own = torch.arange(len(queries)) + offset
            return nn.functional.cross_entropy(queries @ keys.T, own, reduction="sum")

        def own_loss(x, y):
            total = contrast(x + y, all_gather(x), replicas().index * ROWS)
            return WeightedLoss(total, len(x))

        def model(mean):
            first, second = linear_layers(2)
            return nn.Sequential(first, Applying(lambda x: (x - mean(x)).tanh()), second)

        batches = point_batches(4)
        pairs = zip(batches[::2], batches[1::2], strict=True)
        whole = [tuple(map(torch.cat, zip(*pair, strict=True))) for pair in pairs]
        expected = plain(
            model(lambda x: x.mean(0)), whole, loss_fn=lambda x, y: contrast(x + y, x, 0) / len(x)
        )
        shared = model(lambda x: all_reduce(x.mean(0), Reduction.MEAN))
        for schedule in "1f1b", "zb-h1":
            settings = {"headrace.replicas": 2, "headrace.schedule": schedule}

            def rank(world, settings=settings):
                return finish(start(world, shared, settings, own_loss), batches)

            assert_close(on_ranks(4, rank)[0], expected)


def logged(path):
    return [
        (line["loss"], line.get("lr")) for line in map(json.loads, path.read_text().splitlines())
    ]


@needs("torch")
class JobTest(Test):
    def test_an_epochs_short_step_and_a_jobs_checkpoint_without_a_job(self):
        model, batches = linear_layers(2), point_batches(2)[:5]
        data = TensorDataset(*map(torch.cat, zip(*batches, strict=True)))

        def rank(world):
            engine = start(world, model, None, MSE)
            state = {"width": WIDTH}
            with Job(engine, self.folder, data, epochs=2, shuffle=False, client_state=state) as job:
                return [job.run(task).item() for task in job]

        losses = on_ranks(2, rank)[0]
        engine = start(headrace.World.join(), model, None, MSE)
        self.assertEqual(engine.load_checkpoint(self.folder / "checkpoints")[1], {"width": WIDTH})
        # Four times the last micro-batch has the same mean.
        steps = [*batches[:4], *[batches[4]] * 4] * 2
        assert_close((losses, engine.gather_parameters()), plain(model, steps, loss_fn=MSE))

    def test_the_plateau_sample_is_pytorchs_and_resumes_to_the_same_bits(self):
        script, steps = BINDING / "examples/plateau.py", 24
        sample = runpy.run_path(script, {"print": lambda line: None})
        sample["main"](self.folder / "whole", steps)
        launch(2, script, self.folder / "resumed", 10)
        sample["main"](self.folder / "resumed", steps)
        got = logged(self.folder / "whole/metrics.jsonl")
        assert_same_bits(logged(self.folder / "resumed/metrics.jsonl"), got)

        model = nn.Sequential(*sample["make_layers"]())
        training, held_out = sample["make_data"](96, 1), sample["make_data"](32, 2).tensors
        frozen = [model[0].requires_grad_(False), model[2].requires_grad_(False)]
        optimizer, best, expected = adam(model.parameters()), math.inf, []
        group = optimizer.param_groups[0]
        for step in range(steps):
            x, y = training[step % 3 * 32 : step % 3 * 32 + 32]
            optimizer.zero_grad()
            (loss := MSE(model(x), y)).backward()
            optimizer.step()
            expected.append((loss.item(), group["lr"]))
            if step % 3 == 2:
                loss = MSE(model(held_out[0]), held_out[1]).item()
                if loss > 0.9 * best:
                    group["lr"] /= 2
                    if frozen:
                        frozen.pop().requires_grad_(True)
                best = min(best, loss)
        assert_close(got, expected)
        # It resumed between two plateaus.
        self.assertTrue(got[0][1] > got[10][1] > got[-1][1] and not frozen)
