"""Timing a model's layers, planning by their times, and compiling them."""

import contextlib
import copy
import io
import random
from unittest import mock

from support import Test, has, needs, on_ranks

if has("torch", "transformers", "peft"):
    import torch
    from headrace.torch import LayerSpec, PipelineModule, _profile, from_pretrained, split
    from headrace.torch._balance import LayerTime
    from headrace.torch._segment import Segment
    from small_models import CONFIGS, batches_for, plain, small_model, start, train
    from torch import nn
    from torch_support import assert_close, assert_same_bits

LLAMA = "LlamaForCausalLM"
BY_HAND = {"headrace.partition_by": "uniform"}


@contextlib.contextmanager
def noting_times():
    """Gives a list, which gets each model's layers' times."""
    noted, measure = [], _profile.Profile._time

    def note(timing, config):
        noted.append(measure(timing, config))
        return noted[-1]

    with mock.patch.object(_profile.Profile, "_time", note):
        yield noted


def with_times(times):
    return mock.patch.object(_profile.Profile, "_time", lambda *_: times)


def seconds(forward, backward, halves=None):
    half = (halves or backward) / 2
    return LayerTime(forward, backward, half, half, activation_bytes=1)


def train_copies(model, batches, stages, settings=None, **options):
    """Gives the losses and the weights."""
    modules = [split(copy.deepcopy(model)) for _ in range(stages)]

    def rank(world):
        engine = start(world, modules[world.rank], stages, settings, **options)
        return train(engine, batches), engine.gather_state_dict()

    return on_ranks(stages, rank)[0]


@needs("torch", "transformers", "peft")
class TimingTest(Test):
    def test_each_kind_of_model_is_timed_on_a_batch_of_the_configs_rows(self):
        for name in CONFIGS:
            modules, rows = [split(small_model(name)) for _ in range(2)], set()
            modules[0]._whole.register_forward_pre_hook(
                lambda _, __, batch, rows=rows: rows.add(len(batch["labels"])), with_kwargs=True
            )
            settings = {"train_micro_batch_size_per_gpu": 3, "bf16.enabled": name == LLAMA}
            with self.subTest(name), noting_times() as noted:
                on_ranks(2, lambda w, m=modules, s=settings: start(w, m[w.rank], 2, s))
                [times] = noted
                self.assertEqual(rows, {3})
                self.assertEqual(len(times), modules[0]._layer_count)
                self.assertTrue(all(each.activation_bytes > 0 for each in times[1:]))

    def test_blocks_of_one_kind_are_timed_once_on_the_first_rows_and_unread_weights(self):
        small_model(LLAMA).save_pretrained(self.folder)
        modules = [from_pretrained(self.folder) for _ in range(2)]
        rows = [dict.fromkeys(["input_ids", "labels"], [row + 1] * 7) for row in range(4)]
        seen = []
        for module in modules:
            module._whole.register_forward_pre_hook(
                lambda _, __, batch: seen.append(batch["input_ids"].tolist()), with_kwargs=True
            )

        def rank(world):
            start(world, modules[world.rank], 2, training_data=rows).train_batch()

        with noting_times() as noted:
            on_ranks(2, rank)
        self.assertEqual(seen[0], [[1] * 7])
        self.assertEqual({each[0][0] for each in seen}, {1, 2, 3, 4})
        self.assertIs(noted[0][1], noted[0][3])
        self.assertIsNot(noted[0][0], noted[0][4])

    def test_timing_changes_no_bit(self):
        name = "BertForSequenceClassification"
        model, batches = small_model(name), batches_for(name)

        def write_to_bias(layer, _inputs):
            if torch.is_grad_enabled():  # The split's own check wants a forward that repeats.
                layer.bias.detach().add_(0.25 * torch.arange(3))

        model.classifier.register_forward_pre_hook(write_to_bias)
        model.bert.pooler.activation = nn.InstanceNorm1d(16, track_running_stats=True)
        model.bert.pooler.dense.register_forward_hook(lambda _, __, x: torch.stack([x, x * x], 2))
        model.bert.pooler.register_forward_hook(lambda _, __, x: x[..., 0])
        with noting_times() as noted:
            timed = train_copies(model, batches, 2)
            assert_same_bits(timed, train_copies(model, batches, 2, BY_HAND))
        self.assertEqual(list(map(len, noted)), [5])

    def test_it_leaves_the_generators_and_the_gradients_alone(self):
        modules = [split(small_model(LLAMA, attention_dropout=0.5).eval()) for _ in range(2)]
        weights = list(modules[0].parameters())
        modules[0].model.norm.register_forward_hook(lambda *_: (random.random(), None)[1])
        before = torch.get_rng_state(), random.getstate()
        on_ranks(2, lambda world: start(world, modules[world.rank], 2))
        assert_same_bits(torch.get_rng_state(), before[0])
        self.assertEqual(random.getstate(), before[1])
        self.assertEqual([weight.grad for weight in weights], [None] * len(weights))
        self.assertFalse(modules[0].model.training)

    def start_plain(self, **options):
        layers = [LayerSpec(nn.Linear, 3, 3), nn.Linear(3, 3), torch.tanh, nn.Linear(3, 1)]
        modules = [
            PipelineModule(copy.deepcopy(layers), loss_fn=nn.MSELoss(), partition_method="profile")
            for _ in range(2)
        ]
        with noting_times() as noted, contextlib.redirect_stderr(io.StringIO()) as printed:
            on_ranks(2, lambda world: start(world, modules[world.rank], 2, **options))
        return noted[0], printed.getvalue()

    def test_a_plain_module_may_ask_for_it(self):
        times, _ = self.start_plain(training_data=[(torch.ones(3), torch.ones(1))])
        self.assertEqual([each.activation_bytes for each in times], [12] * 4)

    def test_without_a_batch_it_says_so(self):
        self.assertIn("by parameters, and not by time: there is no training", self.start_plain()[1])


@needs("torch", "transformers", "peft")
class PlanningTest(Test):
    """With given times, in place of measured ones."""

    def cut(self, model, times, stages, settings=None, batches=()):
        """Gives each layer's stage, and each rank's share of the weights."""
        modules = [split(copy.deepcopy(model)) for _ in range(stages)]

        def rank(world):
            engine = start(world, modules[world.rank], stages, settings)
            train(engine, batches)
            share = sum(each.numel() for each in engine.parameters()) / model.num_parameters()
            return engine._stage.stage_of_layer, share

        with with_times(times):
            layouts, shares = zip(*on_ranks(stages, rank), strict=True)
        return layouts[0], shares

    def test_the_cuts_follow_the_times(self):
        model = small_model(LLAMA, num_hidden_layers=6)
        times = [seconds(0, 0), *[seconds(1, 2)] * 6, seconds(2, 4)]
        stages, _ = self.cut(model, times, 2, {"headrace.schedule": "1f1b"})
        self.assertEqual(stages, [0, 0, 0, 0, 0, 1, 1, 1])
        stages, _ = self.cut(model, times, 2, {"headrace.partition": [2, 6]})
        self.assertEqual(stages, [0, 0, 1, 1, 1, 1, 1, 1])

    def test_small_layers_get_one_chunk_a_stage(self):
        model = small_model(LLAMA, num_hidden_layers=6)
        for unit, has_more_chunks in [(1e-5, False), (1, True)]:
            stages, _ = self.cut(model, [seconds(unit, 2 * unit, 8 * unit)] * 8, 2)
            with self.subTest(unit):
                self.assertEqual(stages != sorted(stages), has_more_chunks)

    def test_backwards_are_split_only_if_that_pays(self):
        model, backward = small_model(LLAMA, num_hidden_layers=6), Segment.backward
        for halves, is_split in [(2, True), (8, False)]:
            kinds = set()

            def note(segment, work, run, index, kinds=kinds):
                kinds.add(work.kind.name)
                backward(segment, work, run, index)

            with self.subTest(halves), mock.patch.object(Segment, "backward", note):
                self.cut(model, [seconds(1, 2, halves)] * 8, 2, batches=batches_for(LLAMA, 4))
                self.assertEqual("BACKWARD_WEIGHT" in kinds, is_split)

    def test_no_rank_of_four_has_over_two_fifths_of_a_model_like_smollm2(self):
        model = small_model(LLAMA, num_hidden_layers=30, vocab_size=980)
        self.assertAlmostEqual(model.lm_head.weight.numel() / model.num_parameters(), 0.21, 2)
        for schedule, head in [("auto", 8), ("auto", 0.1), ("1f1b", 8), ("zb-h1", 20)]:
            times = [seconds(0, 0), *[seconds(1, 2)] * 30, seconds(head, 2 * head)]
            with self.subTest(schedule, head=head):
                _, shares = self.cut(model, times, 4, {"headrace.schedule": schedule})
                self.assertLessEqual(max(shares), 0.4)


@needs("torch", "transformers", "peft")
class CompilingTest(Test):
    def test_the_blocks_are_compiled_and_not_again_at_each_step(self):
        model, batches = small_model(LLAMA), batches_for(LLAMA, 1) * 4
        expected, _ = plain(model, batches * 3)
        runs, graphs = [], []

        def backend(graph, _inputs):
            graphs.append(graph)
            return lambda *inputs: (runs.append(1), graph(*inputs))[1]

        def by_method():
            module = split(copy.deepcopy(model))
            module.compile(backend=backend)
            return module

        def by_function():
            return split(torch.compile(copy.deepcopy(model), backend=backend))

        for make in (by_method, by_function):
            torch.compiler.reset()
            runs.clear()
            modules = [make(), make()]

            def rank(world, modules=modules):
                engine = start(world, modules[world.rank], 2)
                losses, compiled = train(engine, batches), len(graphs)
                return losses + train(engine, batches * 2), compiled

            with self.subTest(make.__name__):
                losses, compiled = on_ranks(2, rank)[0]
                assert_close(losses, expected)
                self.assertEqual(len(graphs), compiled)
                self.assertEqual(len(runs), model.config.num_hidden_layers * len(batches) * 3)
