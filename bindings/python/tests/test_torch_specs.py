"""A LayerSpec is a draft until initialize builds it, and nothing is lost by that silently."""

import copy
import functools
import warnings

import headrace
from support import Test, has, needs

if has("torch"):
    import torch
    from headrace.torch import LayerSpec, PipelineModule, initialize
    from torch import nn
    from torch_support import SGD, assert_same_bits


def build(net):
    config = {"train_batch_size": 1, "optimizer": SGD, "headrace.device": "cpu"}
    return initialize(model=net, config=config, world=headrace.World.join())[0].module


def drafted():
    return PipelineModule(
        [LayerSpec(nn.Linear, 2, 2), LayerSpec(nn.BatchNorm1d, 2), LayerSpec(nn.LSTM, 2, 2)]
    )


@needs("torch")
class SpecTest(Test):
    def test_a_change_that_would_be_lost_is_refused(self):
        ones = torch.ones(2, 2)
        for name, change in [
            ("0.weight", lambda net: nn.init.xavier_uniform_(net.get_parameter("0.weight"))),
            ("0.weight", lambda net: net.load_state_dict({"0.weight": ones}, False)),
            ("0.weight", lambda net: net.load_state_dict({"0.weight": ones}, False, assign=True)),
            ("1.running_mean", lambda net: net.get_buffer("1.running_mean").fill_(3)),
            ("0.weight", lambda net: net.get_parameter("0.weight").data.normal_()),
            ("0.weight", lambda net: setattr(net.get_parameter("0.weight"), "data", ones)),
            ("1.running_var", lambda net: net.get_buffer("1.running_var").data.fill_(3)),
            ("1.running_var", lambda net: net.half().get_buffer("1.running_var").data.fill_(3)),
            ("1.momentum", lambda net: setattr(net.get_submodule("1"), "momentum", 0.5)),
            ("0._forward_hooks", lambda net: net.get_submodule("0").register_forward_hook(print)),
            ("0.adapter", lambda net: net.get_submodule("0").add_module("adapter", nn.ReLU())),
            ("1", lambda net: net.add_module("1", nn.Identity())),
        ]:
            net = drafted()
            with self.subTest(name), warnings.catch_warnings():
                warnings.simplefilter("ignore")
                change(net)
                self.assertRaisesRegex(ValueError, f"change to {name}.*load_parameters", build, net)

    def test_a_hook_on_a_drafts_weight_is_refused(self):
        for register in (
            torch.Tensor.register_hook,
            torch.Tensor.register_post_accumulate_grad_hook,
        ):
            net = drafted()
            register(net.get_parameter("0.weight"), print)
            self.assertRaisesRegex(ValueError, "hook on 0.weight.*engine.module", build, net)

    def test_a_draft_may_be_copied_frozen_cast_and_tied(self):
        net = copy.deepcopy(drafted()).bfloat16().eval()
        net.get_parameter("0.weight").requires_grad_(False)
        net.get_parameter("0.weight").no_decay = True
        net.get_submodule("1").bias = net.get_parameter("0.bias")
        built = build(net)
        self.assertFalse(built.get_parameter("0.weight").requires_grad)
        self.assertTrue(built.get_parameter("0.weight").no_decay)
        self.assertIs(built.get_parameter("1.bias"), built.get_parameter("0.bias"))
        self.assertEqual(built.get_parameter("2.weight_ih_l0").dtype, torch.bfloat16)
        self.assertEqual(built.get_buffer("1.running_var").dtype, torch.bfloat16)

    def test_a_constructor_that_reads_values_leaves_the_callers_module_whole(self):
        def wrap(inner):
            return nn.Sequential(inner, nn.Dropout(torch.ones(()).item() / 4), nn.Linear(2, 2))

        inner = nn.Linear(2, 2)
        expected = inner.weight.detach().clone()
        net = PipelineModule([LayerSpec(wrap, inner)])
        self.assertTrue(net.get_parameter("0.2.weight").is_meta)
        assert_same_bits(build(net).get_parameter("0.0.weight"), expected)

    def test_a_tensor_that_was_cached_from_the_draft_is_refused(self):
        table = functools.cache(torch.eye)

        def masked():
            layer = nn.Linear(2, 2)
            layer.mask = table(2)
            return layer

        net = PipelineModule([LayerSpec(masked)])
        self.assertRaisesRegex(ValueError, "0.mask has no values", build, net)
