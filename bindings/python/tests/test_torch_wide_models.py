"""Split models that are wide enough for their large layers to be fused."""

import copy

from support import has, needs, on_ranks
from test_torch_split import LLAMA, SplitTest, weights_of

if has("torch", "transformers", "peft"):
    import peft
    import torch
    from headrace.torch import split
    from small_models import batches_for, plain, small_model, start, train
    from torch_support import assert_close, assert_same_bits

WIDE = {
    "vocab_size": 8200,  # The last strip is a part of one.
    "hidden_size": 256,
    "intermediate_size": 264,
    "head_dim": 128,
    "mlp_bias": True,
    "pad_token_id": 7,  # It occurs in the batches, and its row gets nothing from them.
    "initializer_range": 0.02,
}


def wide_model(**changes):
    return small_model(LLAMA, **WIDE | changes)


def use_query_weights_again(attention, _inputs, outputs):
    """By the layer itself, and by another operation."""
    query = attention.q_proj
    return query(outputs[0]) + outputs[0] @ query.weight, *outputs[1:]


def add_own_derivative(mlp, _inputs, outputs):
    """As a gradient penalty does. It must leave no trace in the weight's own gradient."""
    weight = mlp.down_proj.weight
    if outputs.requires_grad and weight.requires_grad:
        (plain_one,) = torch.autograd.grad(outputs.sum(), weight, retain_graph=True)
        (traced,) = torch.autograd.grad(outputs.square().sum(), weight, create_graph=True)
        return outputs + plain_one.mean() + traced.sum(dim=1)
    return outputs


def differentiate_in_backward(_mlp, inputs, outputs):
    """As an implicit layer does, which solves for its gradient."""

    def add_product_with_jacobian(gradient):
        (product,) = torch.autograd.grad(outputs, inputs, gradient, retain_graph=True)
        return gradient + product

    if not outputs.requires_grad:
        return outputs
    copied = outputs.clone()
    copied.register_hook(add_product_with_jacobian)
    return copied


def double_weights_gradient(linear, _inputs):
    if linear.weight.requires_grad and not hasattr(linear.weight, "doubling"):
        linear.weight.doubling = linear.weight.register_hook(lambda gradient: 2 * gradient)


@needs("torch", "transformers", "peft")
class WideModelsTest(SplitTest):
    def test_the_large_layers_are_fused(self):
        model = wide_model()
        split(model)
        attention, inputs = model.model.layers[0].self_attn, torch.ones(2, 256)
        self.assertEqual(attention.q_proj(inputs).grad_fn.name(), "FusedLinearBackward")
        self.assertEqual(attention.k_proj(inputs).grad_fn.name(), "MmBackward0")
        embedded = model.model.embed_tokens(torch.tensor([[3]]))
        self.assertEqual(embedded.grad_fn.name(), "FusedEmbeddingBackward")

    def test_it_trains_as_in_one_process(self):
        for ranks, stages in [(3, 3), (4, 2)]:
            with self.subTest(stages=stages):
                self.assert_trains_as_plain(wide_model(), batches_for(LLAMA), ranks, stages)

    def test_no_cut_schedule_or_recomputation_changes_a_bit(self):
        model, batches = wide_model(), batches_for(LLAMA)
        model.model.layers[1].self_attn.register_forward_hook(use_query_weights_again)
        first = self.assert_trains_as_plain(model, batches, 1, 1)
        for stages, settings in [
            (5, {"headrace.schedule": "1f1b"}),
            (5, {"headrace.schedule": "zb-h1"}),
            (2, {"headrace.schedule": "zb-v"}),
            (2, {"pipeline.activation_checkpoint_interval": 2}),
        ]:
            losses, folder = self.pipelined(model, batches, stages, stages, settings)
            with self.subTest(stages=stages, settings=settings):
                assert_same_bits((losses, weights_of(type(model).from_pretrained(folder))), first)

    def test_gradient_checkpointing(self):
        for is_reentrant in (False, True):
            model = wide_model()
            model.gradient_checkpointing_enable({"use_reentrant": is_reentrant})
            with self.subTest(is_reentrant=is_reentrant):
                settings = {"headrace.schedule": "zb-v"}
                self.assert_trains_as_plain(model, batches_for(LLAMA), 2, 2, settings)

    def test_a_layer_may_differentiate_itself_and_hook_its_weights(self):
        model = wide_model()
        model.model.embed_tokens.register_forward_hook(lambda _, __, rows: rows.mul_(2))
        model.model.layers[0].mlp.register_forward_hook(differentiate_in_backward)
        model.model.layers[2].mlp.register_forward_hook(differentiate_in_backward)
        model.model.layers[1].mlp.register_forward_hook(add_own_derivative)
        model.model.layers[2].mlp.up_proj.register_forward_pre_hook(double_weights_gradient)
        for schedule in ("1f1b", "zb-v"):
            with self.subTest(schedule):
                settings = {"headrace.schedule": schedule}
                self.assert_trains_as_plain(model, batches_for(LLAMA), 2, 2, settings)

    def test_blocks_of_one_kind_are_compiled_once(self):
        model, batches, graphs = wide_model(), batches_for(LLAMA)[:1] * 4, []

        def backend(graph, _inputs):
            graphs.append(graph)
            return graph

        def rank(world):
            module = split(copy.deepcopy(model))
            module.compile(backend=backend)
            return train(start(world, module, 1), batches)

        torch.compiler.reset()
        assert_close(on_ranks(1, rank)[0], plain(model, batches)[0])
        self.assertEqual(len(graphs), 1)

    def test_a_tied_table_with_sparse_gradients(self):
        settings = {"sparse_gradients": True, "headrace.schedule": "zb-v"}
        self.assert_trains_as_plain(wide_model(), batches_for(LLAMA), 2, 2, settings)

    def test_an_adapter_under_a_frozen_head(self):
        config = peft.LoraConfig(r=2, target_modules="all-linear", init_lora_weights=False)
        model, batches = peft.get_peft_model(wide_model(), config), batches_for(LLAMA)
        expected, _ = plain(model, batches)
        assert_close(self.pipelined(model, batches, 2, 2)[0], expected)
