"""DeepSpeed's public interface: tags, schedulers, topologies and recomputation."""

import copy
import json
import unittest
from functools import partial

import headrace
from support import Test, has, on_ranks

if not has("torch"):
    raise unittest.SkipTest("needs torch")

import torch
from headrace.torch import LayerSpec, PipelineModule, initialize
from headrace.torch.pipe import DualPipeVModule
from headrace.torch.runtime.pipe import topology
from torch import nn, optim
from torch.optim import lr_scheduler
from torch_support import (
    MICRO_BATCHES,
    ROWS,
    WIDTH,
    Counting,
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

MSE = nn.functional.mse_loss
ADAM = {"optimizer": {"type": "Adam", "params": {"lr": 0.05}}}
RISING = {"lr_range_test_min_lr": 0.01, "lr_range_test_step_size": 1}
RANGE_TEST = {"scheduler": {"type": "LRRangeTest", "params": RISING}}


def adam(rate):
    return lambda model: optim.Adam(model.parameters(), lr=rate)


def loaded(model, weights):
    model = copy.deepcopy(model)
    model.load_state_dict(weights)
    return model


class TagTest(Test):
    def test_tags_outlast_pruning_and_only_the_latest_is_loaded_without_one(self):
        def rank(world):
            engine = start(world, linear_layers(2), {"headrace.checkpoints_kept": 1}, MSE)
            saves = [{"tag": 7}, {}, {}, {}, {"tag": "x", "save_latest": False}]
            for options in [*saves, {"save_latest": False}]:
                finish(engine, point_batches(1))
                state = {"step": engine.global_steps}
                engine.save_checkpoint(self.folder, client_state=state, wait=False, **options)
            tags = None, 7, "global_step4", "x", "global_step6"
            found = [engine.load_checkpoint(self.folder, tag)[1]["step"] for tag in tags]
            with self.assertRaisesRegex(headrace.FileError, "'global_step2'; it has .*x, .*7"):
                engine.load_checkpoint(self.folder, "global_step2")
            return found

        self.assertEqual(on_ranks(2, rank), [[4, 1, 4, 5, 6]] * 2)

    def test_a_folder_without_a_latest_gives_none_and_a_damaged_latest_is_passed_over(self):
        def rank(world):
            engine = start(world, linear_layers(2), None, MSE)
            engine.save_checkpoint(self.folder, "aside", save_latest=False)
            self.assertEqual(engine.load_checkpoint(self.folder), (None, None))
            for tag in ("whole", "damaged"):
                engine.save_checkpoint(self.folder, tag, {"tag": tag})
            next(self.folder.glob("*damaged/manifest")).write_bytes(b"0" * 16)
            with self.assertRaises(headrace.FileError):
                engine.load_checkpoint(self.folder, "damaged")
            return engine.load_checkpoint(self.folder)[1]

        self.assertEqual(on_ranks(1, rank), [{"tag": "whole"}])

    def test_a_new_optimizer_starts_anew_at_the_checkpoints_step_and_resumes(self):
        model, batches = linear_layers(2), point_batches(2)

        def rank(folder, options, world):
            engine = start(world, model, ADAM, MSE, **options)
            _, saved = finish(engine, batches)
            engine.save_checkpoint(folder)
            finish(engine, batches)
            engine.load_checkpoint(folder, load_optimizer_states=False)
            self.assertEqual(engine.global_steps, 2)
            finish(engine, batches[:MICRO_BATCHES])
            engine.save_checkpoint(folder)
            engine = start(world, model, ADAM, MSE, **options)
            engine.load_checkpoint(folder)
            return saved, finish(engine, batches[MICRO_BATCHES:])[1]

        torchs = {"optimizer": partial(optim.Adam, lr=0.05)}
        for name, options in (("engine", {}), ("torch", torchs)):
            with self.subTest(name):
                saved, got = on_ranks(2, partial(rank, self.folder / name, options))[0]
                assert_close(got, plain(loaded(model, saved), batches, adam(0.05), None, MSE)[1])

    def test_a_new_scheduler_starts_anew_and_resumes(self):
        def rank(world):
            engine = start(world, linear_layers(2), RANGE_TEST, MSE)
            finish(engine, point_batches(3))
            engine.save_checkpoint(self.folder)
            rates = engine.get_lr()
            engine.load_checkpoint(self.folder, load_lr_scheduler_states=False)
            rates += engine.get_lr()
            finish(engine, point_batches(1))
            engine.save_checkpoint(self.folder)
            engine = start(world, linear_layers(2), RANGE_TEST, MSE)
            engine.load_checkpoint(self.folder)
            return rates + engine.get_lr()

        assert_close(on_ranks(2, rank)[1], [0.04, 0.01, 0.02])

    def test_a_load_that_is_not_strict_takes_what_both_have(self):
        small = nn.Sequential(*linear_layers(2), nn.LayerNorm(WIDTH))
        large = nn.Sequential(*linear_layers(2), nn.Tanh(), nn.Linear(WIDTH, WIDTH), Counting())

        def rank(world):
            engine = start(world, small, ADAM, MSE)
            _, saved = finish(engine, point_batches(2))
            engine.save_checkpoint(self.folder)
            engine = start(world, large, ADAM, MSE)
            _, own = finish(engine, point_batches(1))
            with self.assertRaises(headrace.Error):
                engine.load_checkpoint(self.folder)
            engine.load_checkpoint(self.folder, load_module_strict=False)
            return engine.gather_parameters(), {n: saved.get(n, own[n]) for n in own}

        assert_same_bits(*on_ranks(2, rank)[0])

    def test_a_16_bit_model_has_all_stages_and_may_lack_what_is_frozen(self):
        model = linear_layers(4)
        model[3].bias.requires_grad_(False)

        def rank(world):
            engine = start(world, model, {"bf16.enabled": True}, MSE)
            engine.save_16bit_model(self.folder / "new")
            engine.save_16bit_model(self.folder, "trained.bin", exclude_frozen_parameters=True)
            return list(engine.module_state_dict(exclude_frozen_parameters=True))

        self.assertEqual(on_ranks(2, rank)[1], ["2.weight", "2.bias", "3.weight"])
        expected = dict(model.bfloat16().state_dict())
        assert_same_bits(torch.load(self.folder / "new" / "pytorch_model.bin"), expected)
        del expected["3.bias"]
        assert_same_bits(torch.load(self.folder / "trained.bin"), expected)


class SchedulerTest(Test):
    def test_pytorchs_by_name_steer_the_configs_optimizer_and_the_scripts(self):
        model, batches = linear_layers(2), point_batches(4)
        parameters = {"max_lr": 0.1, "total_steps": 6, "anneal_strategy": "linear"}
        settings = ADAM | {"scheduler": {"type": "OneCycleLR", "params": parameters}}
        cycle = partial(lr_scheduler.OneCycleLR, **parameters)
        expected = plain(model, batches, adam(0.05), cycle, MSE)
        for options in ({}, {"optimizer": optim.Adam}):
            assert_close(pipelined(2, model, batches, settings, loss_fn=MSE, **options), expected)

    def test_a_file_may_name_one_in_relaxed_json_and_wrong_parameters_are_refused(self):
        def rates(parameters, world):
            path = self.folder / "config.json"
            path.write_text(
                f"{{train_batch_size: {ROWS}, optimizer: {json.dumps(ADAM['optimizer'])}, // Why\n"
                f'scheduler: {{type: "MultiStepLR", params: {{{parameters}}},}}}}'
            )
            net = PipelineModule(linear_layers(1), loss_fn=MSE)
            engine, *_, scheduler = initialize(model=net, config=path, world=world)
            finish(engine, point_batches(1)[:2])
            return engine.get_lr() + scheduler.get_last_lr()

        assert_close(on_ranks(1, partial(rates, "milestones: [2, 9], gamma: 0.5")), [[0.025] * 2])
        with self.assertRaisesRegex(headrace.ConfigError, "MultiStepLR.*gama"):
            on_ranks(1, partial(rates, "milestones: [2], gama: 0.5"))

    def test_rates_are_those_of_the_next_update_for_every_group(self):
        def groups(net):
            first, second = net.children()
            return [{"params": first.parameters()}, {"params": second.parameters(), "lr": 0.125}]

        def rank(options, world):
            model = linear_layers(2)
            engine = start(world, model, RANGE_TEST, MSE, model_parameters=groups, **options)
            rates = engine.get_lr()
            finish(engine, point_batches(1))
            if engine.optimizer is not None:
                self.assertEqual(engine.optimizer.param_groups[0]["lr"], 0.02)
            return rates + engine.get_lr() + engine.lr_scheduler.get_last_lr()

        for options in ({}, {"optimizer": partial(optim.SGD, lr=0.25)}):
            rates = on_ranks(2, partial(rank, options))[0]
            assert_close(rates, [0.01, 0.005, 0.02, 0.01, 0.02, 0.01])

    def test_one_cycle_refuses_to_leave_the_betas_of_a_torch_optimizer_alone(self):
        parameters = {"cycle_min_lr": 0.125, "cycle_max_lr": 1}
        settings = {"scheduler": {"type": "OneCycle", "params": parameters}}

        def rank(optimizer, world):
            return start(world, linear_layers(1), settings, MSE, optimizer=optimizer).get_lr()

        self.assertEqual(on_ranks(1, partial(rank, optim.SGD)), [[0.125]])
        with self.assertRaisesRegex(headrace.ConfigError, "cycle_momentum"):
            on_ranks(1, partial(rank, optim.Adam))


class Counted(nn.Linear):
    calls = 0

    def __init__(self):
        super().__init__(WIDTH, WIDTH)

    def forward(self, x):
        self.calls += 1
        return super().forward(x)


class Chosen(Counted):
    pass


class ModuleTest(Test):
    def test_only_checkpointable_layers_are_repeated_even_by_a_reentrant_function(self):
        model, batches = nn.Sequential(Chosen(), Chosen(), Counted(), Chosen()), point_batches(1)

        def rank(options, world):
            layers = copy.deepcopy(model)
            net = PipelineModule(layers, loss_fn=MSE, checkpointable_layers=["Chosen"], **options)
            engine = start_net(world, net, {"pipeline.activation_checkpoint_interval": 1})
            return finish(engine, batches), [layer.calls // MICRO_BATCHES for layer in layers]

        reentrant = partial(torch.utils.checkpoint.checkpoint, use_reentrant=True)
        for options, first in (({}, 2), ({"activation_checkpoint_func": reentrant}, 1)):
            [(got, calls)] = on_ranks(1, partial(rank, options))
            assert_close(got, plain(model, batches, loss_fn=MSE))
            self.assertEqual(calls, [first, 2, 1, 2])

    def test_seed_fn_is_called_for_each_layers_construction_and_forward(self):
        def rank(world):
            seeds, layers = [], [LayerSpec(Counted), LayerSpec(Counted)]
            net = PipelineModule(layers, 1, None, MSE, True, seeds.append, 50)
            finish(start_net(world, net), point_batches(1))
            return seeds

        [seeds] = on_ranks(1, rank)
        self.assertEqual((seeds[:2], len(set(seeds))), ([50, 51], 2 + 2 * MICRO_BATCHES))

    def test_parts_and_owners_follow_the_schedule(self):
        def rank(world):
            net = DualPipeVModule(linear_layers(8), 2, loss_fn=MSE, partition_method="uniform")
            start_net(world, net)
            return net.stage_id, net.parts, list(map(net.stage_owner, range(8)))

        self.assertEqual(on_ranks(2, rank)[1], (1, [0, 2, 4, 6, 8], [0, 0, 1, 1, 1, 1, 0, 0]))

    def test_topologies_that_the_ranks_cannot_follow_are_refused(self):
        for shape, message in (
            (topology.PipeModelDataParallelTopology(1, 2, 1), "tensor parallelism"),
            (topology.ProcessTopology(["data", "pipe"], [2, 2]), "consecutive"),
        ):
            with self.assertRaisesRegex(ValueError, message):
                PipelineModule(linear_layers(2), topology=shape)
        net = PipelineModule(linear_layers(2), topology=topology.PipeDataParallelTopology(1, 2))
        with self.assertRaisesRegex(headrace.ConfigError, "replicas"):
            on_ranks(1, lambda world: start_net(world, net))
