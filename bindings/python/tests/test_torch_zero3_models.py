"""Models of `transformers` under ZeRO 3, against the same models in one process."""

import copy
from unittest import mock

from support import Test, has, needs, on_ranks

if has("torch", "transformers", "peft"):
    import peft
    import torch
    from headrace.torch import from_pretrained, split
    from headrace.torch._splitting.pretrained import Pretrained
    from safetensors.torch import load_file
    from small_models import batches_for, plain, small_model, start, train
    from torch_support import assert_close, assert_same_bits

LLAMA = "LlamaForCausalLM"
ZERO3 = {"zero_optimization.stage": 3}


def weights_of(model):
    return {name: weight.detach() for name, weight in model.named_parameters()}


@needs("torch", "transformers", "peft")
class ModelsTest(Test):
    def run_job(self, make, stages, batches, after=lambda engine: []):
        """On two replicas. Gives the losses, and the folder of the trained model."""
        modules, folder = [make() for _ in range(2 * stages)], self.folder / str(stages)

        def rank(world):
            engine = start(world, modules[world.rank], stages, ZERO3)
            losses = train(engine, batches) + after(engine)
            engine.save_pretrained(folder)
            return losses

        return on_ranks(2 * stages, rank)[0], folder

    def test_a_split_model_trains_alike_on_any_stages(self):
        # This vocabulary makes the tied table one whose gradient is added in place.
        wide = small_model(LLAMA, vocab_size=4096)
        wide.gradient_checkpointing_enable()
        for model in (wide, small_model("MixtralForCausalLM")):
            batches, results = batches_for(LLAMA), []
            for stages in (1, 2):
                losses, folder = self.run_job(
                    lambda m=model: split(copy.deepcopy(m)), stages, batches
                )
                results.append((losses, weights_of(type(model).from_pretrained(folder))))
            expected, trained = plain(model, batches)
            with self.subTest(type(model).__name__):
                assert_close(results[0], (expected, weights_of(trained)))
                assert_same_bits(results[1], results[0])

    def test_from_pretrained_reads_and_writes_a_layer_at_a_time(self):
        model, batches = small_model(LLAMA), batches_for(LLAMA)
        model.save_pretrained(self.folder / "base")
        with mock.patch.object(
            Pretrained, "read", autospec=True, side_effect=Pretrained.read
        ) as read:
            losses, folder = self.run_job(lambda: from_pretrained(self.folder / "base"), 1, batches)
        expected, trained = plain(model, batches)
        saved = weights_of(type(model).from_pretrained(folder))
        assert_close((losses, saved), (expected, weights_of(trained)))

        block = sum(each.numel() for each in model.model.layers[0].parameters())
        portions = [call.args[1] for call in read.call_args_list]
        portions += map(load_file, folder.glob("*.safetensors"))
        sizes = [sum(each.numel() for each in portion.values()) for portion in portions]
        self.assertEqual(max(sizes), block)

    def test_an_adapter_trains_serves_a_reference_pass_and_resumes(self):
        base, batches = self.folder / "base", batches_for(LLAMA, 2) * 2
        small_model(LLAMA).save_pretrained(base)
        config = peft.LoraConfig(
            r=2,
            target_modules=["q_proj", "embed_tokens"],
            modules_to_save=["model.norm"],
            task_type="CAUSAL_LM",
        )

        def make():
            torch.manual_seed(5)
            return from_pretrained(base, config)

        def after(engine):
            engine.save_checkpoint(self.folder / "checkpoints")
            train(engine, batches)
            engine.load_checkpoint(self.folder / "checkpoints")
            with engine.module.disable_adapter():
                return [engine.eval_batch(iter(batches)).item()]

        losses, folder = self.run_job(make, 2, batches, after)
        bare = small_model(LLAMA)
        without, _ = plain(bare, batches)
        torch.manual_seed(5)
        expected, trained = plain(peft.get_peft_model(bare, config), batches)
        trained.save_pretrained(self.folder / "plain")
        assert_close(losses, expected + without)
        name = "adapter_model.safetensors"
        assert_close(load_file(folder / name), load_file(self.folder / "plain" / name))
