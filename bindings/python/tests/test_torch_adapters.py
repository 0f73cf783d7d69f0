"""PEFT's methods on a split model, against PEFT in one process."""

import copy

from support import Test, has, needs, on_ranks

if has("torch", "transformers", "peft"):
    import peft
    from headrace.torch import from_pretrained, split
    from safetensors.torch import load_file
    from small_models import batches_for, plain, small_model, start, train
    from torch_support import assert_close

LLAMA = "LlamaForCausalLM"
ADAPTER = "adapter_model.safetensors"


def lora(**changes):
    options = {"r": 2, "target_modules": ["q_proj"], "init_lora_weights": False}
    return peft.LoraConfig(task_type="CAUSAL_LM", **options | changes)


def padded_batches():
    return batches_for(LLAMA, 2) * 2


@needs("torch", "transformers", "peft")
class AdaptersTest(Test):
    def on_three_stages(self, model, function):
        modules = [split(copy.deepcopy(model), partition_method="uniform") for _ in range(3)]
        return on_ranks(3, lambda world: function(start(world, modules[world.rank], 3)))[0]

    def assert_saves_as(self, trained):
        trained.save_pretrained(self.folder / "plain")
        assert_close(load_file(self.folder / ADAPTER), load_file(self.folder / "plain" / ADAPTER))

    def test_each_method_trains_serves_a_reference_pass_and_is_saved(self):
        methods = {
            "a copy of a tied head": lora(modules_to_save=["lm_head", "norm"]),
            "copies of both": lora(modules_to_save=["embed_tokens"], ensure_weight_tying=True),
            "on the embedding": lora(target_modules=["embed_tokens", "lm_head"]),
            "VeRA": peft.VeraConfig(r=2, target_modules=["q_proj"]),
            "prompt": peft.PromptTuningConfig(num_virtual_tokens=2, task_type="CAUSAL_LM"),
        }
        batches = padded_batches()

        def rank(engine):
            losses = train(engine, batches)
            with engine.module.disable_adapter():
                losses.append(engine.eval_batch(iter(batches)).item())
            engine.save_pretrained(self.folder)
            return losses

        without, _ = plain(small_model(LLAMA), batches)
        for name, config in methods.items():
            with self.subTest(name):
                model = peft.get_peft_model(small_model(LLAMA), config)
                # After a prompt, a text's first token is predicted too.
                expected, trained = plain(model, batches, is_causal=name != "prompt")
                assert_close(self.on_three_stages(model, rank), expected + without)
                self.assert_saves_as(trained)

    def test_one_that_transformers_has_added_is_saved_as_an_adapter(self):
        model, batches = small_model(LLAMA), padded_batches()
        model.add_adapter(lora())

        def rank(engine):
            train(engine, batches)
            engine.save_pretrained(self.folder)

        self.on_three_stages(model, rank)
        self.assert_saves_as(plain(model, batches)[1])

    def test_a_cut_model_can_change_adapters(self):
        model = peft.get_peft_model(small_model(LLAMA), lora())
        model.add_adapter("other", lora(target_modules=["embed_tokens"]))

        def rank(engine):
            engine.module.set_adapter("other")
            return [engine.eval_batch(iter(padded_batches())).item()]

        losses = self.on_three_stages(model, rank)
        model.set_adapter("other")
        assert_close(losses, plain(model, padded_batches())[0])

    def test_training_a_frozen_adapter_is_refused(self):
        model = peft.get_peft_model(small_model(LLAMA), lora(inference_mode=True))
        with self.assertRaisesRegex(RuntimeError, "is_trainable=True"):
            self.on_three_stages(model, lambda engine: train(engine, padded_batches()))

    def test_what_from_pretrained_cannot_do_is_refused_with_the_way_out(self):
        base, adapter = self.folder / "base", self.folder / "adapter"
        small_model(LLAMA).save_pretrained(base)
        peft.get_peft_model(small_model(LLAMA), lora()).save_pretrained(adapter)
        with self.assertRaisesRegex(ValueError, "holds an adapter.*PeftModel.from_pretrained"):
            from_pretrained(adapter)
        with self.assertRaisesRegex(TypeError, "PeftModel.from_pretrained"):
            from_pretrained(base, adapter)
        for config in (lora(init_lora_weights="pissa"), lora(trainable_token_indices=[3])):
            with self.assertRaisesRegex(ValueError, "use split .*is computed from them"):
                from_pretrained(base, config)
        with self.assertRaisesRegex(AttributeError, "resize it, and use split"):
            from_pretrained(base).resize_token_embeddings(60)
        wrapped = peft.get_peft_model(from_pretrained(base), lora())
        with self.assertRaisesRegex(TypeError, "add the adapter before split"):
            on_ranks(1, lambda world: start(world, wrapped, 1))
