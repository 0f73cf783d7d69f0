"""What a script does to its model, before initialize or between steps, holds or is refused."""

import copy
from functools import partial

import headrace
from support import Test, has, needs, on_ranks

if has("torch"):
    import torch
    from headrace.torch import LayerSpec, PipelineModule
    from torch import nn
    from torch.nn.functional import mse_loss
    from torch_support import (
        WIDTH,
        Applying,
        assert_close,
        assert_same_bits,
        finish,
        language_model,
        linear_layers,
        pipelined,
        plain,
        point_batches,
        start,
        start_net,
        token_batches,
    )

    class Doubling(PipelineModule):
        def forward(self, x):
            return super().forward(2 * x)

    class Adapted(nn.Linear):
        def __init__(self, dtype):
            super().__init__(WIDTH, WIDTH)
            self.base = nn.Parameter((9 * torch.randn(3)).to(dtype), requires_grad=False)

        def forward(self, x):
            return super().forward(x) + self.base.to(x.dtype)[:, None] / 9


BF16 = {"bf16.enabled": True}
STILL = {"optimizer": {"type": "SGD", "params": {"lr": 1e-12}}}


def narrow(batches):
    return [(x.bfloat16(), y.bfloat16()) for x, y in batches]


@needs("torch")
class InitializeTest(Test):
    def test_a_forward_or_a_hook_of_the_pipeline_module_is_called_or_refused(self):
        def subclassed():
            return Doubling(linear_layers(2), loss_fn=mse_loss)

        def hooked():
            net = PipelineModule(linear_layers(2), loss_fn=mse_loss)
            net.register_forward_pre_hook(lambda _, inputs: 2 * inputs[0])
            return net

        batches = point_batches(2)
        expected = plain(linear_layers(2), [(2 * x, y) for x, y in batches], loss_fn=mse_loss)
        for make, cause in ((subclassed, "a forward"), (hooked, "a hook")):
            assert_close(finish(start_net(headrace.World.join(), make()), batches), expected)
            with self.assertRaisesRegex(ValueError, f"has {cause}.*to a layer"):
                on_ranks(2, lambda world, make=make: start_net(world, make()))

        def late(world):
            engine = start(world, linear_layers(2), loss_fn=mse_loss)
            engine.module.register_forward_hook(print)
            finish(engine, batches)

        self.assertRaisesRegex(ValueError, "has a hook", on_ranks, 2, late)

    def test_compile_compiles_each_layer(self):
        graphs = []

        def backend(graph, _inputs):
            graphs.append(graph)
            return graph.forward

        def tanh(x):
            return x.tanh()

        net = PipelineModule([LayerSpec(Adapted, torch.int8), tanh], loss_fn=mse_loss)
        net.compile(backend=backend)
        engine = start_net(headrace.World.join(), net)
        model = nn.Sequential(Adapted(torch.int8), nn.Tanh())
        model.load_state_dict(engine.gather_state_dict())
        batches = point_batches(2)
        assert_close(finish(engine, batches), plain(model, batches, loss_fn=mse_loss))
        self.assertEqual(len(graphs), 2)
        with self.assertRaisesRegex(TypeError, r"call model.compile\(\)"):
            start_net(headrace.World.join(), torch.compile(net))

    def test_parameters_that_share_memory_are_refused_unless_their_elements_are_apart(self):
        model, matrix = linear_layers(2), torch.randn(WIDTH, 2 * WIDTH)
        model[0].weight.data, model[1].weight.data = matrix.chunk(2, dim=1)
        batches = point_batches(1)
        expected = plain(model, batches, loss_fn=mse_loss)
        engine = start_net(headrace.World.join(), PipelineModule(model, loss_fn=mse_loss))
        assert_close(finish(engine, batches), expected)

        def transposed():
            layer = nn.Linear(WIDTH, WIDTH)
            layer.other = nn.Parameter(layer.weight.T[1:])
            return layer

        for layer in (transposed(), LayerSpec(transposed)):
            with self.assertRaisesRegex(ValueError, "0.weight and 0.other share memory"):
                start_net(headrace.World.join(), PipelineModule([layer]))

    def test_weights_that_would_not_be_trained_are_refused(self):
        def matrices(parameters):
            return torch.optim.SGD([p for p in parameters if p.dim() == 2], lr=0.25)

        world, model = headrace.World.join(), linear_layers(2)
        with self.assertRaisesRegex(ValueError, "0.bias, 1.bias, which the optimizer lacks"):
            start(world, model, optimizer=matrices, model_parameters=nn.Module.parameters)
        net = PipelineModule(linear_layers(1))
        net.scale = nn.Parameter(torch.ones(1))
        self.assertRaisesRegex(
            ValueError, "none of the model's layers: scale", start_net, world, net
        )

        second = torch.optim.Adam([layer.bias for layer in model])
        engine = start_net(world, PipelineModule(model), optimizer=matrices)
        self.assertRaisesRegex(RuntimeError, "Adam cannot train 0.bias", second.step)
        engine.close()
        second.step()

    def test_frozen_weights_of_any_type_train_save_and_gather(self):
        torch.manual_seed(0)
        kinds = (torch.float8_e4m3fn, torch.int8, torch.float64, torch.bool)
        model, batches = nn.Sequential(*map(Adapted, kinds)), point_batches(2)
        other = nn.Sequential(*map(Adapted, kinds))
        expected = plain(model, batches, loss_fn=mse_loss)

        def rank(world):
            first = start(world, model, loss_fn=mse_loss)
            finish(first, batches[:4])
            first.save_checkpoint(self.folder)
            second = start(world, other, loss_fn=mse_loss)
            second.load_checkpoint(self.folder)
            return finish(second, batches[4:])[1]

        got = on_ranks(2, rank)[0]
        self.assertEqual([got[f"{index}.base"].dtype for index in range(4)], list(kinds))
        assert_close(*({n: w.float() for n, w in each.items()} for each in (got, expected[1])))
        cast = start(headrace.World.join(), model, BF16).gather_parameters()
        self.assertEqual((cast["0.base"].dtype, cast["2.base"].dtype), (kinds[0], torch.bfloat16))

    def test_weights_that_the_engine_cannot_take_are_named(self):
        for weight, cause in (
            (torch.eye(3).to_sparse(), "sparse_coo tensor.*as a buffer"),
            (torch.eye(3).double(), "float64.*cast it, or freeze it"),
            (torch.eye(3).cfloat(), "complex64.*cast it, or freeze it"),
        ):
            model = nn.Sequential(Applying(print, nn.ParameterList([weight])))
            with self.assertRaisesRegex(TypeError, f"0.part.0 is .*{cause}"):
                start_net(headrace.World.join(), PipelineModule(model))


@needs("torch")
class WriteTest(Test):
    def test_a_write_between_steps_holds_in_bf16_whichever_rank_makes_it(self):
        def load(layer):
            layer.load_state_dict({"weight": torch.full((WIDTH, WIDTH), 0.5)}, strict=False)

        def fill(layer):
            layer.weight.data.fill_(0.5)

        model, batches = linear_layers(2), narrow(point_batches(2))
        expected = dict(copy.deepcopy(model).bfloat16().state_dict())
        expected["1.weight"].fill_(0.5)
        for write, writers in ((load, [2, 3]), (fill, [2]), (fill, [3])):

            def rank(world, write=write, writers=writers):
                settings = BF16 | STILL | {"pipeline.stages": 2, "zero_optimization.stage": 1}
                engine = start(world, model, settings, mse_loss)
                finish(engine, batches)
                if world.rank in writers:
                    write(engine.module.get_submodule("1"))
                return finish(engine, batches)[1]

            assert_same_bits(on_ranks(4, rank)[0], expected)

    def test_clipping_in_every_step_keeps_the_other_weights_small_updates(self):
        model = nn.Sequential(nn.Linear(2, 1, bias=False))
        model[0].weight.data = torch.tensor([[1.0, 3.0]])
        settings = {"optimizer": {"type": "SGD", "params": {"lr": 2**-12}}}
        settings |= {"gradient_accumulation_steps": 1}
        engine = start(headrace.World.join(), model, BF16 | settings, lambda y, _: y.float().sum())
        for _ in range(64):
            engine.train_batch(iter([(torch.ones(1, 2, dtype=torch.bfloat16), None)]))
            engine.module.get_parameter("0.weight").data.clamp_(max=2)
        expected = [[1 - 64 / 2**12, 2 - 64 / 2**12]]
        self.assertEqual(engine.gather_parameters()["0.weight"].tolist(), expected)

    def test_a_checkpoint_has_the_write_in_its_master_weights(self):
        def make():
            return start(headrace.World.join(), linear_layers(1), BF16 | STILL, mse_loss)

        first, second, batches = make(), make(), narrow(point_batches(1))
        finish(first, batches)
        nn.init.constant_(first.module.get_parameter("0.bias"), 3)
        first.save_checkpoint(self.folder)
        second.load_checkpoint(self.folder)
        self.assertEqual(finish(second, batches)[1]["0.bias"].tolist(), [3] * WIDTH)

    def test_tied_copies_take_what_load_state_dict_would_leave(self):
        model, batches = linear_layers(4), point_batches(1)
        model[2].weight = model[0].weight
        values = {"0.weight": torch.eye(WIDTH), "2.weight": torch.eye(WIDTH).flip(0)}
        for names in (["0.weight"], ["2.weight"], list(values)):
            state, whole = {name: values[name] for name in names}, copy.deepcopy(model)
            whole.load_state_dict(state, strict=False)

            def rank(world, state=state):
                engine = start(world, model, loss_fn=mse_loss)
                engine.eval_batch(iter(batches))
                engine.module.load_state_dict(state, strict=False)
                return finish(engine, batches)

            assert_close(on_ranks(2, rank)[0], plain(whole, batches, loss_fn=mse_loss))

    def test_what_cannot_hold_is_refused(self):
        def clipping(layer, x):
            layer.weight.data.clamp_(-0.1, 0.1)
            return layer(x)

        model, batches = linear_layers(1), narrow(point_batches(1))
        make = partial(start, model=model, settings=BF16, loss_fn=mse_loss)
        engine = make(headrace.World.join())
        engine.module.load_state_dict(copy.deepcopy(engine.module.state_dict()), assign=True)
        self.assertRaisesRegex(RuntimeError, "0.weight has been replaced", finish, engine, batches)

        engine = make(headrace.World.join())
        engine.set_gradient_accumulation_boundary(False)
        engine.train_batch(iter(batches))
        engine.module.get_parameter("0.bias").data.zero_()
        with self.assertRaisesRegex(RuntimeError, "0.bias was written to while gradients"):
            engine.train_batch(iter(batches))

        model[0] = Applying(clipping, model[0])
        with self.assertRaisesRegex(RuntimeError, "0.part.weight was written to during a step"):
            pipelined(1, model, batches, BF16, loss_fn=mse_loss)

    def test_a_write_in_a_forward_that_would_part_tied_copies_is_refused(self):
        model, batches = language_model(2), token_batches(2)
        model[0].max_norm = 1.0
        with self.assertRaisesRegex(RuntimeError, "0.weight was written.*tied copy"):
            pipelined(2, model, batches)

    def test_replicas_that_start_a_weight_from_their_data_end_with_the_same(self):
        def centring(layer, x):
            if layer.is_new:
                layer.bias.data.copy_(-x.mean(0))
                layer.is_new = False
            return layer(x)

        model, batches = nn.Sequential(Applying(centring, linear_layers(1)[0])), point_batches(4)
        model[0].part.is_new = True

        def rank(world):
            engine = start(world, model, STILL | {"pipeline.stages": 1}, mse_loss)
            finish(engine, batches)
            return engine.module.state_dict()["0.part.bias"]

        assert_close(on_ranks(2, rank), [-batches[0][0].mean(0)] * 2)

    def test_replicas_that_write_in_every_forward_begin_each_step_alike(self):
        def drifting(layer, x):
            layer.seen.append(layer.bias.detach().clone())
            layer.bias.data += x.mean(0)
            return layer(x)

        model = nn.Sequential(Applying(drifting, linear_layers(1)[0]))
        model[0].part.seen = []

        def rank(world):
            engine = start(world, model, {"pipeline.stages": 1}, mse_loss)
            finish(engine, point_batches(8))
            return engine.module.get_submodule("0.part").seen[:: engine.micro_batches]

        assert_same_bits(*on_ranks(2, rank))

    def test_parameters_are_plain_within_a_step_and_after_the_engine(self):
        engine, kinds = start(headrace.World.join(), linear_layers(1), BF16, mse_loss), set()
        layer = engine.module.get_submodule("0")
        layer.register_forward_hook(lambda part, *_: kinds.add(type(part.weight)))
        finish(engine, narrow(point_batches(1)))
        kinds.add(type(copy.deepcopy(layer).weight))
        engine.close()
        self.assertEqual(kinds | {type(layer.weight)}, {nn.Parameter})
