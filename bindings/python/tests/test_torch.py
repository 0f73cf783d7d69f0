"""headrace.torch computes what plain PyTorch does, under every layout."""

import copy
import weakref
from functools import partial

import headrace
from support import Test, has, needs, on_ranks

if has("torch"):
    import torch
    from headrace.torch import LayerSpec, PipelineModule, TiedLayerSpec, add_loss_term, initialize
    from headrace.torch._split import input_half
    from torch import nn
    from torch.utils.checkpoint import checkpoint
    from torch.utils.flop_counter import FlopCounterMode
    from torch_support import (
        MICRO_BATCHES,
        ROWS,
        VOCABULARY,
        WIDTH,
        Applying,
        Residual,
        assert_close,
        assert_same_bits,
        cross_entropy,
        finish,
        language_model,
        linear_layers,
        pipelined,
        plain,
        point_batches,
        start,
        token_batches,
    )


SCHEDULE = "headrace.schedule"
INTERVAL = "pipeline.activation_checkpoint_interval"


@needs("torch")
class LayoutTest(Test):
    def test_every_schedule_gives_the_same_bits_as_one_stage_and_matches_pytorch(self):
        model, batches = language_model(), token_batches(2)
        alone = pipelined(1, model, batches)
        assert_close(alone, plain(model, batches))
        layouts = [(2, {SCHEDULE: name}) for name in [*headrace.schedule_names(), "auto"]]
        layouts += [(3, {SCHEDULE: "zb-v"}), (2, {INTERVAL: 2}), (1, {INTERVAL: 1})]
        layouts += [(2, {SCHEDULE: "auto", INTERVAL: 1}), (2, {"headrace.partition": [1, 5]})]
        for ranks, settings in layouts:
            with self.subTest(ranks=ranks, settings=settings):
                assert_same_bits(pipelined(ranks, model, batches, settings), alone)

    def test_tuples_of_mixed_tensors_and_changes_in_place_cross_any_cut(self):
        def fork(inputs):
            x, ids = inputs
            return x, x * 2, ids + 2**53, ids > 4, x.detach().double()

        def join(inputs):
            x, _unused, large, mask, wide = inputs
            return x.relu_() * mask[..., None] + (large - 2**53)[..., None] / 8 + wide.float()

        torch.manual_seed(0)
        model = nn.Sequential(
            Applying(lambda table, ids: (table(ids), ids), nn.Embedding(VOCABULARY, WIDTH)),
            Applying(fork),
            Applying(join),
            nn.Linear(WIDTH, VOCABULARY),
        )
        batches = token_batches(2)
        assert_close(pipelined(4, model, batches, {SCHEDULE: "zb-h1"}), plain(model, batches))

    def test_scalars_and_empty_tensors(self):
        def scaling():
            weight = nn.ParameterList([torch.tensor(2.0)])
            return Applying(lambda w, pair: (pair[0] * w[0], pair[1] * w[0]), weight)

        def loss_fn(pair, target):
            return (pair[0] / 50 - target) ** 2 + pair[1].sum()

        model, adam = nn.Sequential(scaling(), scaling(), scaling()), torch.optim.Adam
        batches = [((torch.tensor(i / 2), torch.zeros(0, 3)), torch.tensor(1)) for i in range(8)]
        got = pipelined(3, model, batches, {SCHEDULE: "zb-h1"}, loss_fn=loss_fn, optimizer=adam)
        assert_close(got, plain(model, batches, lambda m: adam(m.parameters()), loss_fn=loss_fn))

    def test_sparse_embeddings_on_replicas_are_kept_as_rows(self):
        torch.manual_seed(0)
        model = nn.Sequential(nn.Embedding(50_000, WIDTH), nn.Linear(WIDTH, VOCABULARY))
        batches, settings = token_batches(4), {"sparse_gradients": True, "pipeline.stages": 2}

        def rank(world):
            engine = start(world, model, settings)
            return finish(engine, batches), engine.core.counter("sent_bytes.reduction")

        trained, sent = on_ranks(4, rank)[0]
        assert_close(trained, plain(model, batches, each=2 * MICRO_BATCHES))
        self.assertLess(sent, model[0].weight.nbytes / 100)
        tied = language_model(1)
        assert_close(pipelined(2, tied, batches, {"sparse_gradients": True}), plain(tied, batches))

    def test_specs_are_built_on_their_own_ranks_alone_and_tied(self):
        model, batches, built = language_model(2), token_batches(2), []

        def block():
            made = Residual()
            built.append(made.up.weight.device.type)
            return made

        def rank(world):
            table = partial(TiedLayerSpec, "table", nn.Embedding, VOCABULARY, WIDTH)
            head = table(forward_fn=lambda layer, x: x @ layer.weight.T)
            layers = [table(), LayerSpec(block), LayerSpec(block), head]
            net = PipelineModule(layers, 2, loss_fn=cross_entropy, partition_method="type:residual")
            config = {"train_batch_size": 12, "gradient_accumulation_steps": MICRO_BATCHES}
            optimizer = torch.optim.SGD(net.parameters(), lr=0.25)
            config["gradient_clipping"] = 0
            engine, *_ = initialize(model=net, optimizer=optimizer, config=config, world=world)
            engine.load_parameters(dict(model.named_parameters()))
            return finish(engine, batches)

        assert_close(on_ranks(2, rank)[0], plain(model, batches))
        self.assertEqual(sorted(built), ["cpu"] * 2 + ["meta"] * 4)

    def test_a_loss_term_and_frozen_layers(self):
        def penalised(x):
            add_loss_term("size", x.square().mean())
            return x

        def whole_loss(ids, targets):
            hidden = model[:3](ids)
            return cross_entropy(model[3:](hidden), targets) + hidden.square().mean()

        model, batches = language_model(3), token_batches(1)
        model[0].requires_grad_(False)
        model[1].requires_grad_(False)
        model.insert(3, Applying(penalised))
        losses, weights = pipelined(3, model, batches, {SCHEDULE: "zb-h1"})
        loss = torch.stack([whole_loss(*batch) for batch in batches]).mean()
        loss.backward()
        stepped = {n: p if p.grad is None else p - p.grad / 4 for n, p in model.named_parameters()}
        assert_close((losses, weights), ([loss.item()], stepped))

    def test_recomputation_repeats_dropout_and_counts_statistics_once(self):
        model, batches, masks = language_model(1), token_batches(2), []
        model.insert(1, nn.Dropout(0.5))
        model.insert(2, Applying(lambda norm, x: norm(x.mT).mT, nn.BatchNorm1d(WIDTH)))
        model[1].register_forward_hook(lambda _, __, y: masks.append(str(y[:, :2] == 0)))
        outcomes = []
        for interval in (0, 2):
            engine = start(headrace.World.join(), model, {INTERVAL: interval})
            before = torch.get_rng_state()
            outcomes.append((finish(engine, batches), dict(engine.module.named_buffers())))
            self.assertTrue(torch.equal(torch.get_rng_state(), before))
        assert_same_bits(*outcomes)
        self.assertEqual((len(set(masks)), len(masks)), (len(batches), 3 * len(batches)))


@needs("torch")
class SplitTest(Test):
    def halves(self, module, x):
        """Checks the gradients, and gives the FLOP of a whole backward and of each half."""
        twin, inputs = copy.deepcopy(module), [x.clone().requires_grad_() for _ in range(2)]
        whole, split = twin(inputs[0]), module(inputs[1])
        slope = torch.randn_like(whole)
        with FlopCounterMode(display=False) as at_once:
            whole.backward(slope)
        with FlopCounterMode(display=False) as first:
            rest = input_half([split], [slope], inputs[1:])
        assert_same_bits(inputs[1].grad, inputs[0].grad)
        with FlopCounterMode(display=False) as second:
            for call in rest:
                call()
        assert_same_bits([p.grad for p in module.parameters()], [p.grad for p in twin.parameters()])
        return [counter.get_total_flops() for counter in (at_once, first, second)]

    def test_each_half_does_half_of_the_products(self):
        convolutions = nn.Sequential(nn.Conv1d(5, 4, 3), nn.ReLU(), nn.Conv1d(4, 2, 3))
        for module in (nn.Sequential(Residual(), Residual()), convolutions):
            whole, first, second = self.halves(module, torch.randn(3, 5, WIDTH))
            self.assertGreater(whole, 0)
            self.assertEqual((first, second), (whole / 2, whole / 2))

    def test_awkward_graphs_cost_and_give_no_more_than_a_whole_backward(self):
        def hooked(layer, x):
            y = layer(x)
            y.register_hook(lambda gradient: 3 * gradient)
            return y

        for function in (
            lambda layer, x: layer(layer(x).tanh()),
            hooked,
            partial(checkpoint, use_reentrant=False),
            partial(checkpoint, use_reentrant=True),
        ):
            module = nn.Sequential(Applying(function, nn.Linear(WIDTH, WIDTH)), Residual())
            whole, first, second = self.halves(module, torch.randn(3, WIDTH))
            self.assertEqual(first + second, whole)

    def test_a_zero_bubble_schedule_puts_weight_gradients_off(self):
        def rank(world):
            engine, events = start(world, language_model(), {SCHEDULE: "zb-h1"}), []
            if engine.is_last_stage():
                block = engine.module.get_submodule("4")
                block.norm.weight.register_post_accumulate_grad_hook(lambda _: events.append("I"))
                block.up.weight.register_post_accumulate_grad_hook(lambda _: events.append("W"))
            engine.train_batch(iter(token_batches(1)))
            return "".join(events)

        self.assertEqual(on_ranks(2, rank)[1], "IIWIWIWW")


@needs("torch")
class PrecisionTest(Test):
    def test_autocast_by_the_config_or_around_the_call(self):
        def narrowly(module, x):
            with torch.autocast("cpu", torch.bfloat16):
                return module(x)

        model, batches = language_model(2), token_batches(2)
        settings = {"torch_autocast": {"enabled": True, "dtype": "bfloat16"}, SCHEDULE: "zb-h1"}
        configured = pipelined(2, model, batches, settings)
        losses, weights = plain(Applying(narrowly, model), batches)
        assert_close(configured[0], losses)
        assert_close(list(configured[1].values()), list(weights.values()))
        self.assertGreater(abs(losses[0] - plain(model, batches)[0][0]), 1e-4)
        with torch.autocast("cpu", torch.bfloat16):
            assert_same_bits(finish(start(headrace.World.join(), model), batches), configured)

    def test_narrow_weights_have_fp32_masters(self):
        batches = [(torch.ones(ROWS, 1), None)] * 100
        model = nn.Sequential(nn.Linear(1, 1, bias=False))
        nn.init.ones_(model[0].weight)
        # Each step is far too small for 16 bits to hold.
        small = {"optimizer": {"type": "SGD", "params": {"lr": 2**-13}}}
        small |= {"gradient_accumulation_steps": 1}
        for name, dtype in (("bf16", torch.bfloat16), ("fp16", torch.float16)):
            data = [(x.to(dtype), None) for x, _ in batches]
            settings = small | {f"{name}.enabled": True, "fp16.loss_scale": 128}
            for optimizer in (None, partial(torch.optim.SGD, lr=2**-13)):
                options = {"loss_fn": lambda y, _: y.float().mean(), "optimizer": optimizer}
                _, weights = pipelined(1, model, data, settings, **options)
                assert_close(weights["0.weight"], torch.tensor([[1 - 100 / 2**13]]).to(dtype), 0)

    def test_fp16_autocast_scales_the_loss_and_skips_an_overflow(self):
        settings = {"torch_autocast": {"enabled": True, "dtype": "float16"}}
        settings |= {"fp16.initial_scale_power": 40}
        engine = start(headrace.World.join(), language_model(1), settings)
        _, weights = finish(engine, token_batches(1))
        self.assertEqual((engine.skipped_steps, engine.result.loss_scale), (1, 2**40))
        assert_same_bits(weights, dict(language_model(1).named_parameters()))


@needs("torch")
class InterfaceTest(Test):
    def test_the_boundary_is_told_truly_and_can_be_set(self):
        model, batches = language_model(2), token_batches(2)

        def rank(world):
            engine, seen = start(world, model), []
            layer = next(part for part in engine.module.modules() if isinstance(part, Residual))

            def note(*_):
                seen.append(engine.is_gradient_accumulation_boundary())

            layer.register_forward_hook(note)
            layer.up.weight.register_hook(note)
            data = iter(batches)
            engine.set_gradient_accumulation_boundary(False)
            self.assertIsNone(engine.train_batch(data))
            self.assertEqual((seen, engine.global_steps), ([False] * 8, 0))
            engine.set_gradient_accumulation_boundary(True)
            loss = engine.train_batch(data).item()
            self.assertEqual((sum(seen), seen[-1], engine.global_steps), (2, True, 1))
            return [loss], engine.gather_parameters()

        assert_close(on_ranks(2, rank)[0], plain(model, batches, each=8))

    def test_evaluation_gives_each_stage_what_it_is_due(self):
        model, batches = language_model(1), token_batches(1)
        with torch.no_grad():
            logits = [model(ids) for ids, _ in batches]
        losses = [
            cross_entropy(y, targets) for y, (_, targets) in zip(logits, batches, strict=True)
        ]
        mean = torch.stack(losses).mean()
        model.append(nn.Dropout(0.5))
        cases = [
            ({}, mean, mean),
            ({"bcast_loss": False}, None, mean),
            ({"reduce_output": None}, None, losses),
            ({"compute_loss": False}, None, logits),
            ({"return_logits": True}, (mean, None), (mean, logits)),
            ({"num_micro_batches": 1}, losses[0], losses[0]),
        ]

        def rank(world):
            engine = start(world, model)
            for options, *due in cases:
                assert_close(engine.eval_batch(iter(batches), **options), due[world.rank])

        on_ranks(2, rank)

    def test_the_data_may_end_part_way_and_begin_again(self):
        model, batches = language_model(1), token_batches(2)[:6]

        def rank(world):
            engine = start(world, model)
            trained = finish(engine, batches)
            self.assertRaises(StopIteration, engine.train_batch)
            engine.train_batch(iter(batches))
            self.assertEqual((engine.global_steps, engine.global_samples), (3, 10 * ROWS))
            return trained

        assert_close(on_ranks(2, rank)[0], plain(model, batches))

    def test_dictionaries_nested_tuples_none_and_numbers_cross_a_cut(self):
        def spread(part, given):
            return {"x": part(given["x"]), "more": (None, (given["x"].sum(), 3), given["by"])}

        def gather(part, value):
            nothing, (total, three), by = value["more"]
            return part(value["x"]) * three * by + (total if nothing is None else 0) / 100

        first, second = linear_layers(2)
        model = nn.Sequential(Applying(spread, first), Applying(gather, second))
        batches = [({"x": x, "by": 0.25}, {"y": y}) for x, y in point_batches(2)]

        def loss_fn(output, labels):
            return nn.functional.mse_loss(output, labels["y"])

        expected = plain(model, batches, loss_fn=loss_fn)
        assert_close(pipelined(2, model, batches, loss_fn=loss_fn), expected)

    def test_a_failure_in_the_data_or_a_layer_reaches_the_other_stage(self):
        model = language_model(1)
        with_code = nn.Sequential(model[0], Applying(lambda x: (x, print)), *model[1:])
        for layers, data, cause in (
            (model, [{"ids": 1}], "pairs .inputs, labels., not this dict"),
            (with_code, token_batches(1), "input of layer 2 cannot travel .* builtin_function"),
        ):

            def rank(world, layers=layers, data=data, cause=cause):
                with self.assertRaisesRegex([TypeError, headrace.Error][world.rank], cause):
                    start(world, layers).train_batch(iter(data))

            on_ranks(2, rank)

    def test_an_engine_goes_with_its_last_reference_and_leaves_the_weights(self):
        engine = start(headrace.World.join(), language_model(1), optimizer=torch.optim.Adam)
        _, weights = finish(engine, token_batches(2))
        module, handle = engine.module, weakref.ref(engine.core._pointer)
        del engine
        self.assertIsNone(handle())
        assert_same_bits(dict(module.named_parameters()), weights)

    def test_mistakes_are_named(self):
        world, model, data = headrace.World.join(), language_model(1), token_batches(1)
        with self.assertRaisesRegex(TypeError, r"loss_fn must give a scalar.*\[3, 2, 11\]"):
            start(world, model, loss_fn=lambda y, _: y).train_batch(iter(data))
        world = headrace.World.join()
        with self.assertRaisesRegex(ValueError, "stage.*4"):
            start(world, model, {"zero_optimization": {"stage": 4}})
        with self.assertRaisesRegex(ValueError, "none of the model's layers"):
            start(world, model, optimizer=torch.optim.SGD(model.parameters()))
        with self.assertRaisesRegex(ValueError, "matches no layer"):
            PipelineModule(model, partition_method="type:Transformer")
        engine = start(world, model)
        with self.assertRaisesRegex(TypeError, "only tensors and plain values"):
            engine.save_checkpoint(self.folder, client_state={"code": Residual()})
        engine.module.double()
        self.assertRaisesRegex(RuntimeError, "0.weight has moved", engine.train_batch, iter(data))
