"""Models of `transformers`, as they are, against the same models in one process."""

import copy
import json
import threading

from support import Test, has, needs, on_ranks

if has("torch", "transformers", "peft"):
    import peft
    import torch
    import transformers
    from headrace.torch import SplitError, from_pretrained, split
    from safetensors.torch import load_file
    from small_models import CONFIGS, batches_for, plain, small_model, start, train
    from torch import nn
    from torch_support import assert_close, assert_same_bits

LLAMA = "LlamaForCausalLM"

# PyTorch's generator and the loader of `transformers` are the process's, and ranks here are threads.
ONE_AT_A_TIME = threading.Lock()


def weights_of(model):
    return {name: weight.detach() for name, weight in model.named_parameters()}


def lora():
    return peft.LoraConfig(
        r=2, target_modules="all-linear", init_lora_weights=False, task_type="CAUSAL_LM"
    )


class SplitTest(Test):
    def pipelined(self, model, batches, ranks, stages, settings=None, **options):
        """Gives the losses, and the folder in which the trained model is saved."""
        folder = self.folder / str(len(list(self.folder.iterdir())))
        modules = [split(copy.deepcopy(model), **options) for _ in range(ranks)]

        def rank(world):
            engine = start(world, modules[world.rank], stages, settings)
            losses = train(engine, batches)
            engine.save_pretrained(folder)
            return losses

        return on_ranks(ranks, rank)[0], folder

    def assert_trains_as_plain(self, model, batches, ranks, stages, settings=None, is_causal=True):
        expected, trained = plain(model, batches, is_causal)
        losses, folder = self.pipelined(model, batches, ranks, stages, settings)
        saved = weights_of(type(model).from_pretrained(folder))
        assert_close(losses, expected)
        assert_close(saved, weights_of(trained))
        return losses, saved


@needs("torch", "transformers", "peft")
class ModelsTest(SplitTest):
    def test_each_kind_of_model_trains_as_in_one_process(self):
        for name in CONFIGS:
            model, batches = small_model(name), batches_for(name)
            is_causal = name.endswith(("CausalLM", "LMHeadModel"))
            for ranks, stages in [(3, 3), (4, 2)]:
                with self.subTest(name, stages=stages):
                    self.assert_trains_as_plain(model, batches, ranks, stages, is_causal=is_causal)

    def test_no_cut_schedule_or_recomputation_changes_a_bit(self):
        layouts = [
            (5, {"headrace.schedule": "1f1b"}),
            (2, {"headrace.schedule": "zb-v"}),
            (2, {"pipeline.activation_checkpoint_interval": 2}),
        ]
        for name in ("T5ForConditionalGeneration", "MixtralForCausalLM"):
            model, batches = small_model(name), batches_for(name)
            results = []
            for stages, settings in [(1, {}), *layouts]:
                losses, folder = self.pipelined(model, batches, stages, stages, settings)
                results.append((losses, weights_of(type(model).from_pretrained(folder))))
                with self.subTest(name, stages=stages, settings=settings):
                    assert_same_bits(results[-1], results[0])

    def test_gradient_checkpointing(self):
        for is_reentrant in (False, True):
            model = small_model(LLAMA)
            model.gradient_checkpointing_enable({"use_reentrant": is_reentrant})
            with self.subTest(is_reentrant=is_reentrant):
                self.assert_trains_as_plain(model, batches_for(LLAMA), 2, 2)

    def test_a_micro_batch_without_labelled_tokens_adds_nothing(self):
        batches = batches_for(LLAMA)
        batches[1]["labels"] = torch.full_like(batches[1]["labels"], -100)
        self.assert_trains_as_plain(small_model(LLAMA), batches, 2, 2)

    def test_a_loss_function_gets_the_outputs_and_the_batch(self):
        model, batches = small_model(LLAMA), batches_for(LLAMA, 4)

        def loss_fn(outputs, batch):
            return outputs.logits.gather(-1, batch["input_ids"][..., None]).square().mean()

        expected = sum(loss_fn(model(**each, use_cache=False), each) for each in batches) / 4
        losses, _ = self.pipelined(model, batches, 2, 2, loss_fn=loss_fn)
        assert_close(losses, [expected.item()])

    def test_it_may_ask_for_some_of_the_hidden_states(self):
        model = small_model(LLAMA)
        batches = [batch | {"output_hidden_states": [1, 2]} for batch in batches_for(LLAMA, 4)]

        def loss_fn(outputs, _batch):
            return sum(each.square().mean() for each in outputs.hidden_states if each is not None)

        expected = sum(loss_fn(model(**each, use_cache=False), each) for each in batches) / 4
        losses, _ = self.pipelined(model, batches, 3, 3, loss_fn=loss_fn, example=batches[0])
        assert_close(losses, [expected.item()])

    def test_running_statistics_resume_on_other_stages(self):
        name = "BertForSequenceClassification"
        model, batches = small_model(name), batches_for(name)
        model.classifier = nn.Sequential(nn.BatchNorm1d(16), model.classifier)
        batches = [batch for batch in batches * 2 if len(batch["labels"]) == 3] * 2

        def run(stages, share):
            modules = [split(copy.deepcopy(model)) for _ in range(stages)]

            def rank(world):
                engine = start(world, modules[world.rank], stages)
                engine.load_checkpoint(self.folder)
                train(engine, share)
                engine.save_checkpoint(self.folder)
                return engine.gather_state_dict()

            return on_ranks(stages, rank)[0]

        run(3, batches[:4])
        found, expected = run(2, batches[4:]), plain(model, batches, False)[1].state_dict()
        for key in ("classifier.0.running_mean", "classifier.0.num_batches_tracked"):
            assert_close(found[key], expected[key])

    def test_the_saved_config_has_what_the_loss_has_added_to_it(self):
        name = "BertForSequenceClassification"
        batches = batches_for(name, 4)
        for batch in batches:
            batch["labels"] = nn.functional.one_hot(batch["labels"], 3).float()
        _, folder = self.pipelined(small_model(name), batches, 2, 2, {"headrace.schedule": "1f1b"})
        config = transformers.AutoConfig.from_pretrained(folder)
        self.assertEqual(config.problem_type, "multi_label_classification")

    def test_attributes_are_set_on_the_model_and_a_cut_one_can_be_printed(self):
        modules = [split(small_model(LLAMA)) for _ in range(2)]

        def rank(world):
            modules[world.rank].generation_config = transformers.GenerationConfig(eos_token_id=7)
            engine = start(world, modules[world.rank], 2)
            engine.save_pretrained(self.folder)
            return repr(engine.module)

        self.assertIn("(norm): LlamaRMSNorm((16,)", on_ranks(2, rank)[0])
        self.assertEqual(transformers.GenerationConfig.from_pretrained(self.folder).eos_token_id, 7)


@needs("torch", "transformers", "peft")
class RefusalsTest(Test):
    def test_a_model_whose_blocks_talk_behind_its_back_is_refused_by_name(self):
        model = small_model(LLAMA)
        first, _, last = model.model.layers
        last.note = torch.zeros(())
        first.register_forward_hook(lambda _, __, output: setattr(last, "note", output.mean()))
        last.register_forward_hook(lambda block, _, output: output + block.note)
        with self.assertRaisesRegex(SplitError, "LlamaForCausalLM cannot be split: layer by layer"):
            split(model)

    def test_so_is_one_that_branches_on_activations_between_its_blocks(self):
        model = small_model(LLAMA)
        model.model.embed_tokens.register_forward_hook(lambda _, __, x: x if x.sum() > 0 else -x)
        with self.assertRaisesRegex(SplitError, "in layer 1, .* model.embed_tokens.weight"):
            split(model)

    def test_the_check_leaves_the_model_and_the_generator_as_they_were(self):
        model = small_model("BertForSequenceClassification", hidden_dropout_prob=0.5).eval()
        model.classifier = nn.Sequential(nn.BatchNorm1d(16), model.classifier)
        before, state = copy.deepcopy(model.state_dict()), torch.get_rng_state()
        module = split(model)
        assert_same_bits(module.state_dict(), before)
        assert_same_bits(torch.get_rng_state(), state)
        self.assertIsNone(model.config.problem_type)
        self.assertFalse(model.bert.training)


@needs("torch", "transformers", "peft")
class PretrainedTest(SplitTest):
    def stored(self, name, **changes):
        model = small_model(name, **changes)
        model.save_pretrained(self.folder / "base")
        return model

    def started(self, world, stages, peft_config=None, settings=None, **keywords):
        with ONE_AT_A_TIME:
            torch.manual_seed(5)
            module = from_pretrained(self.folder / "base", peft_config, **keywords)
        return start(world, module, stages, settings)

    def test_each_rank_reads_and_writes_only_its_own_layers(self):
        name = "MixtralForCausalLM"
        model, batches = self.stored(name), batches_for(name)

        def rank(world):
            engine = self.started(world, 3)
            losses = train(engine, batches)
            engine.save_pretrained(self.folder / "base")
            return losses, [name for name, _ in engine.named_parameters()]

        stored_names = set(load_file(self.folder / "base/model.safetensors"))
        results = on_ranks(3, rank)
        expected, trained = plain(model, batches)
        assert_close(results[0][0], expected)
        self.assertCountEqual([n for _, names in results for n in names], weights_of(model))
        assert_close(
            weights_of(type(model).from_pretrained(self.folder / "base")), weights_of(trained)
        )
        index = json.loads((self.folder / "base/model.safetensors.index.json").read_text())
        self.assertEqual(set(index["weight_map"]), stored_names)

    def test_an_adapter_trains_and_is_saved_as_by_peft(self):
        model, batches = self.stored(LLAMA, vocab_size=4000), batches_for(LLAMA)

        def rank(world):
            engine = self.started(world, 2, lora())
            losses = train(engine, batches)
            with engine.module.disable_adapter():
                without = engine.eval_batch(iter(batches[:4])).item()
            losses += train(engine, batches[:4])
            engine.save_checkpoint(self.folder / "checkpoints")
            engine.save_pretrained(self.folder / "adapter")
            return losses, without

        losses, without = on_ranks(2, rank)[0]
        assert_close(without, plain(model, batches[:4])[0][0])
        torch.manual_seed(5)
        expected, trained = plain(peft.get_peft_model(model, lora()), batches + batches[:4])
        assert_close(losses, expected)
        base = transformers.AutoModelForCausalLM.from_pretrained(self.folder / "base")
        loaded = peft.PeftModel.from_pretrained(base, self.folder / "adapter")
        assert_close(weights_of(loaded), weights_of(trained))
        stored = sum(path.stat().st_size for path in self.folder.glob("checkpoints/*/*"))
        self.assertLess(stored, base.get_input_embeddings().weight.nbytes / 4)

    def test_a_model_that_trains_in_bf16_is_saved_from_its_master_weights(self):
        model, batches = self.stored(LLAMA), batches_for(LLAMA)
        settings = {"bf16.enabled": True, "zero_optimization.stage": 1}

        def rank(world):
            engine = self.started(world, 2, settings=settings)
            train(engine, batches)
            engine.save_pretrained(self.folder / "tuned")
            return engine.gather_parameters()

        rounded = on_ranks(4, rank)[0]
        saved = weights_of(type(model).from_pretrained(self.folder / "tuned"))
        assert_same_bits({name: weight.bfloat16() for name, weight in saved.items()}, rounded)
        for name, weight in saved.items():
            self.assertFalse(torch.equal(weight, rounded[name].float()), name)

    def test_it_may_be_put_in_training_mode_before_it_is_read(self):
        self.stored(LLAMA)
        self.assertTrue(from_pretrained(self.folder / "base").train().model.norm.training)

    def test_only_weights_that_the_model_lacks_are_reported_as_unused(self):
        self.stored("MixtralForCausalLM")
        with self.assertNoLogs("transformers", "WARNING"):
            from_pretrained(self.folder / "base")
        with self.assertLogs("transformers", "WARNING") as logs:
            from_pretrained(self.folder / "base", num_hidden_layers=2)
        self.assertIn("layers.2.self_attn.q_proj", logs.output[0])
        self.assertNotIn("embed_tokens", logs.output[0])

    def test_a_whole_model_is_not_saved_beside_an_adapter(self):
        self.stored(LLAMA)
        lora().save_pretrained(self.folder / "tuned")
        with self.assertRaisesRegex(ValueError, "tuned holds an adapter"):
            on_ranks(2, lambda world: self.started(world, 2).save_pretrained(self.folder / "tuned"))

    def test_a_change_to_a_weight_that_is_not_yet_read_is_refused(self):
        self.stored(LLAMA)
        module = from_pretrained(self.folder / "base")
        module.model.norm.weight.data.fill_(2)
        with self.assertRaisesRegex(ValueError, "change to model.norm.weight would be lost"):
            on_ranks(1, lambda world: start(world, module, 1))
