"""Data sets of `datasets` and the collators of `transformers`, against training in one process."""

import copy
import random

import headrace
from support import Test, has, needs, on_ranks

PACKAGES = "torch", "transformers", "datasets"

if has(*PACKAGES):
    import datasets
    import numpy
    import tokenizers
    import torch
    import transformers
    from headrace.torch import Job, split
    from small_models import VOCABULARY, plain, small_model, start
    from torch_support import assert_close, assert_same_bits

LLAMA, BERT = "LlamaForCausalLM", "BertForSequenceClassification"
PAIRS = {"train_micro_batch_size_per_gpu": 2}


def make_tokenizer(**options):
    words = {f"w{index}": index for index in range(VOCABULARY)}
    core = tokenizers.Tokenizer(tokenizers.models.WordLevel(words, "w0"))
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=core, pad_token="w0", mask_token="w1", **options
    )


def texts(count=16, length=None):
    """Only the columns that a model takes."""
    draw = random.Random(0).choices
    lengths = [length or 3 + row % 5 for row in range(count)]
    return [{"input_ids": draw(range(2, VOCABULARY), k=each)} for each in lengths]


def cluttered(rows):
    """Attention has a `query` of its own, and `spans` can be made no tensor."""
    extras = (
        {"text": "raw", "query": row, "spans": [1] * (row % 3), "source": {"site": "mill"}}
        for row in range(len(rows))
    )
    return datasets.Dataset.from_list([row | extra for row, extra in zip(rows, extras)])


def in_pairs(rows, collator):
    return [collator(copy.deepcopy(rows[row : row + 2])) for row in range(0, len(rows), 2)]


def alone(module, **options):
    return start(headrace.World.join(), module, 1, PAIRS, **options)


def counts(engine):
    return engine.global_samples, engine.core.counter("tokens")


@needs(*PACKAGES)
class CollatorsTest(Test):
    def cases(self):
        """Each has a model, its rows, other columns, a collator, and the batches to judge by."""
        right, left = make_tokenizer(), make_tokenizer(padding_side="left")
        causal = transformers.DataCollatorForLanguageModeling(right, mlm=False)
        yield LLAMA, texts(), {"label": 1}, causal, in_pairs(texts(), causal)
        flattening = transformers.DataCollatorWithFlattening(return_flash_attn_kwargs=True)
        yield LLAMA, texts(), {}, flattening, in_pairs(texts(), causal)

        answers = [row | {"labels": [-100, -100, *row["input_ids"][2:]]} for row in texts()]
        for name, tokenizer in (LLAMA, left), ("T5ForConditionalGeneration", right):
            padding = transformers.DataCollatorForSeq2Seq(tokenizer)
            yield name, answers, {"label": 1}, padding, in_pairs(answers, padding)

        padding = transformers.DataCollatorWithPadding(right)
        classes = [row | {"label": row["input_ids"][0] % 3} for row in texts()]
        yield BERT, classes, {}, padding, in_pairs(classes, padding)

        even = [row | {"labels": row["input_ids"]} for row in texts(length=4)]
        for collator in transformers.default_data_collator, None:
            yield LLAMA, even, {}, collator, in_pairs(even, transformers.default_data_collator)

    def test_each_collator_trains_as_in_one_process_whatever_other_columns_there_are(self):
        for index, (name, rows, others, collator, batches) in enumerate(self.cases()):
            model, data = small_model(name), cluttered([row | others for row in rows])
            expected = plain(model, batches, is_causal=name == LLAMA)[0]
            tokens = sum(len(row["input_ids"]) for row in rows)
            for way in "data set", "stream", "job":
                modules = [split(copy.deepcopy(model)) for _ in range(2)]

                def rank(world):
                    given = {"training_data": data, "collate_fn": collator}  # noqa: B023
                    module, out = modules[world.rank], self.folder / str(index)  # noqa: B023
                    return self.train(way, world, module, out, **given)  # noqa: B023

                with self.subTest(index, way=way):
                    losses, counted = on_ranks(2, rank)[0]
                    assert_close(losses, expected)
                    self.assertEqual(counted, (16, tokens))

    def train(self, way, world, module, out, training_data, collate_fn):
        if way == "job":
            engine = start(world, module, 2, PAIRS)
            with Job(engine, out, training_data, collate_fn=collate_fn, shuffle=False) as job:
                return [job.run(task).item() for task in job], counts(engine)
        if way == "stream":
            training_data = training_data.to_iterable_dataset()
        engine = start(world, module, 2, PAIRS, training_data=training_data, collate_fn=collate_fn)
        return [engine.train_batch().item() for _ in range(2)], counts(engine)

    def test_a_scripts_own_collator_reads_any_column_and_so_does_its_loss(self):
        def collate(rows):
            ids = torch.tensor([[len(row["text"]), 2 + row["query"]] for row in rows])
            return {"input_ids": ids, "query": torch.tensor([row["query"] for row in rows])}

        def loss_fn(outputs, batch):
            return (outputs.logits.square().mean((1, 2)) * batch["query"]).mean()

        model, data = small_model(LLAMA), cluttered(texts(8, length=4))
        for collator in collate, None:
            rows = list(data if collator else data.select_columns(["input_ids", "query"]))
            batches = in_pairs(rows, collator or transformers.default_data_collator)
            expected = sum(loss_fn(model(batch["input_ids"]), batch) for batch in batches) / 4
            module = split(copy.deepcopy(model), loss_fn=loss_fn)
            given = data if collator else data.remove_columns("spans")
            engine = alone(module, training_data=given, collate_fn=collator)
            assert_close(engine.train_batch(), expected.detach())

    def test_batches_of_the_scripts_own_are_counted_by_their_contents(self):
        padding = transformers.DataCollatorForLanguageModeling(make_tokenizer(), mlm=False)
        rows = texts(9)
        batches = [padding(rows[:3]), transformers.DataCollatorWithFlattening()(rows[3:])]
        engine = alone(split(small_model(LLAMA)))
        engine.train_batch(iter(batches))
        self.assertEqual(counts(engine), (9, sum(len(row["input_ids"]) for row in rows)))

    def test_data_that_is_not_ready_is_refused_with_the_way_out(self):
        padding = transformers.DataCollatorWithPadding(make_tokenizer())
        for data, collator, message in [
            ([{"text": "raw"}] * 2, padding, r"none of the data's columns \(text\); tokenize"),
            (cluttered(texts()), None, "input_ids differ in length; pass a collate_fn"),
        ]:
            engine = alone(split(small_model(LLAMA)), training_data=data, collate_fn=collator)
            with self.assertRaisesRegex(ValueError, message):
                engine.train_batch()
        with self.assertRaisesRegex(TypeError, "stream.*give it to initialize"):
            Job(engine, self.folder, cluttered(texts()).to_iterable_dataset())
        with self.assertRaisesRegex(ValueError, "needs `steps`"):
            Job(engine, self.folder)


@needs(*PACKAGES)
class ResumingTest(Test):
    def masking(self, **options):
        return transformers.DataCollatorForLanguageModeling(
            make_tokenizer(), mlm_probability=0.5, **options
        )

    def engine(self, script_seed, **options):
        torch.manual_seed(0)
        model = transformers.BertForMaskedLM(small_model(BERT).config)
        transformers.set_seed(script_seed)
        return alone(split(model), **options)

    def test_masks_resume_exactly_and_differ_between_epochs(self):
        data = cluttered(texts(8))
        for index, (source, shuffle, seed) in enumerate(
            [(data, False, None), (data, True, 7), (data.to_iterable_dataset(2), True, None)]
        ):
            options = {"training_data": source, "shuffle": shuffle}
            first = self.engine(1, collate_fn=self.masking(seed=seed), **options)
            first.train_batch(num_micro_batches=7)
            first.save_checkpoint(self.folder / str(index))
            expected = [dict(next(first.training_dataloader)) for _ in range(6)]
            second = self.engine(2, collate_fn=self.masking(seed=seed), **options)
            second.load_checkpoint(self.folder / str(index))
            assert_same_bits([dict(next(second.training_dataloader)) for _ in range(6)], expected)
            self.assertNotEqual(expected[0]["labels"].tolist(), expected[4]["labels"].tolist())

    def test_a_job_that_masks_resumes_to_the_same_bits_on_a_data_set_or_a_stream(self):
        data = cluttered(texts(12))

        def run(out, steps, is_stream):
            own = {"collate_fn": self.masking(), "shuffle": True}
            if is_stream:
                engine = self.engine(steps, training_data=data.to_iterable_dataset(), **own)
                job = Job(engine, self.folder / out, None, data, steps=steps)
            else:
                engine = self.engine(steps)
                job = Job(engine, self.folder / out, data, data, steps=steps, **own)
            with job:
                return [job.run(task) for task in job], engine.gather_parameters()

        for is_stream in False, True:
            losses, weights = run(f"whole-{is_stream}", 4, is_stream)
            run(f"broken-{is_stream}", 1, is_stream)
            assert_same_bits(run(f"broken-{is_stream}", 4, is_stream), (losses[1:], weights))

    def test_any_generator_of_a_collator_resumes_and_the_scripts_own_are_left_alone(self):
        class Noisy:
            def __init__(self):
                self.own = numpy.random.default_rng()
                self.others, self.torchs = random.Random(), torch.Generator()

            def __call__(self, _rows):
                draws = [random.random(), numpy.random.rand(), torch.rand(()), self.own.random()]
                draws += [self.others.random(), torch.rand((), generator=self.torchs)]
                ids = torch.tensor([[int(draw * VOCABULARY) for draw in draws]])
                return {"input_ids": ids, "labels": ids}

        first, second = (self.engine(n, training_data=texts(), collate_fn=Noisy()) for n in (1, 2))
        first.train_batch()
        first.save_checkpoint(self.folder)
        second.load_checkpoint(self.folder)
        transformers.set_seed(3)
        drawn = [
            torch.cat([next(engine.training_dataloader)["input_ids"] for _ in range(6)])
            for engine in (first, second)
        ]
        assert_same_bits(*drawn)
        self.assertTrue((drawn[0] != drawn[0][0]).any(0).all())
        after = random.random(), numpy.random.rand(), torch.rand(())
        transformers.set_seed(3)
        self.assertEqual(after, (random.random(), numpy.random.rand(), torch.rand(())))


@needs(*PACKAGES)
class PredictionTest(Test):
    def test_every_rank_gets_each_rows_entry_on_any_layout(self):
        model, rows = small_model(LLAMA), texts(133)
        collator = transformers.DataCollatorWithPadding(make_tokenizer(padding_side="right"))

        def last_logits(outputs, batch):
            ends = batch["attention_mask"].sum(1) - 1
            return outputs.logits[torch.arange(len(ends)), ends, :3] * batch["query"][:, None]

        data = cluttered(rows).remove_columns("spans")
        logits = [model(torch.tensor([row["input_ids"]])).logits[0, -1, :3] for row in rows]
        expected = torch.stack(logits).detach() * torch.arange(len(rows))[:, None]
        for ranks, count, schedule in (4, 5, "1f1b"), (2, 133, "zb-v"):
            modules = [split(copy.deepcopy(model)) for _ in range(ranks)]
            settings = PAIRS | {"headrace.schedule": schedule}

            def rank(world, modules=modules, settings=settings, count=count):
                engine = start(world, modules[world.rank], 2, settings)
                with self.assertRaisesRegex(ValueError, r"an entry for each of 2 rows, not \[\]"):
                    engine.predict(data.take(4), lambda outputs, _: outputs.logits.sum(), collator)
                return engine.predict(data.take(count), last_logits, collator)

            assert_close(on_ranks(ranks, rank), [expected[:count]] * ranks, 1e-4)
