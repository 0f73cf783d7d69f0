"""Llama's operations, LoRA and generation, driven from Python."""

import json
from array import array

import headrace
from support import BINDING, Test

# It has no weights, so a parameter's name and the seed decide its values.
FOLDER = BINDING.parent / "tiny-llama"
BLOCK = "model.layers.0"


def composed_llama():
    model = headrace.Model()

    def project(source, name, outputs):
        model.branch_from(source)
        model.add_projection(f"{BLOCK}.{name}_proj", 16, outputs)
        return model.current_value

    model.set_initial_deviation(0.5)
    model.add_embedding("model.embed_tokens", 32, 16)
    with model.residual(f"{BLOCK}.self_attn"):
        model.add_rms_norm(f"{BLOCK}.input_layernorm", 16)
        normalized = model.current_value
        project(normalized, "self_attn.q", 16)
        model.add_rotary(4)
        model.add_sum(model.current_value)  # Half the usual scale makes up for this.
        queries = model.current_value
        project(normalized, "self_attn.k", 8)
        model.add_scaled_rotary([1, 0.01])
        keys = model.current_value
        values = project(normalized, "self_attn.v", 8)
        model.add_grouped_attention(queries, keys, values, 4, scale=0.25)
        model.add_projection(f"{BLOCK}.self_attn.o_proj", 16, 16)
    with model.residual(f"{BLOCK}.mlp"):
        model.add_rms_norm(f"{BLOCK}.post_attention_layernorm", 16)
        normalized = model.current_value
        model.add_swiglu(project(normalized, "mlp.gate", 24), project(normalized, "mlp.up", 24))
        model.add_projection(f"{BLOCK}.mlp.down_proj", 24, 16)
    model.add_rms_norm("model.norm", 16)
    model.add_head("lm_head", 32, 16)
    model.add_cross_entropy()
    return model


def attach(model):
    config = headrace.Config({"optimizer": {"type": "AdamW", "params": {"lr": 0.03}}})
    engine = headrace.Engine(headrace.World.join(), config, model.graph())
    model.attach(engine, config)
    return engine


def counting():
    """One row, in which each of the tokens 1 to 8 is followed by the next."""
    inputs, targets = (
        memoryview(array("q", range(first, first + 8))).cast("B").cast("q", [1, 8])
        for first in (1, 2)
    )
    queue = headrace.Queue(1)
    queue.push(headrace.Batch({None: inputs, "targets": targets}))
    return queue


def loss_of(model, engine):
    return engine.evaluate(counting(), model.compute).loss


class LlamaTest(Test):
    def test_a_llama_is_composed_adapted_and_generates(self):
        composed, model = composed_llama(), headrace.Model.open(FOLDER)
        composed.freeze()
        model.add_lora(4, targets=["v_proj", "down_proj"])
        self.assertEqual((composed.trainable_elements, model.trainable_elements), (0, 4 * 64))
        engine = attach(model)
        self.assertAlmostEqual(loss_of(composed, attach(composed)), loss_of(model, engine), 5)

        for _ in range(100):
            engine.train(counting(), model.compute)
        model.save_adapter(engine, self.folder / "adapter", "some/base")
        settings = json.loads((self.folder / "adapter/adapter_config.json").read_text())
        self.assertEqual(settings["base_model_name_or_path"], "some/base")
        model.set_save_format(headrace.DType.BF16)
        model.save(engine, self.folder / "merged")
        self.assertIn(b'"BF16"', (self.folder / "merged/model.safetensors").read_bytes())

        trained_loss, model = loss_of(model, engine), headrace.Model.open(FOLDER)
        model.load_adapter(self.folder / "adapter")
        engine = attach(model)
        self.assertEqual(loss_of(model, engine), trained_loss)
        self.assertEqual(list(model.generate(engine, [1, 2], 20)), [3, 4, 5, 6, 7])
        self.assertEqual(list(model.generate(engine, [1], 8, end_tokens=[])), [*range(2, 10)])
        drawn = [list(model.generate(engine, [1], 8, temperature=9, seed=s)) for s in (1, 1, 2)]
        self.assertEqual(drawn[0], drawn[1])
        self.assertNotEqual(drawn[0], drawn[2])

        generator = model.generate(engine, [1], 8)
        del model
        self.assertEqual(next(generator), 2)
        engine.free()
        with self.assertRaisesRegex(headrace.OrderError, "Engine has been freed"):
            next(generator)

    def test_fewer_bits_move_the_loss_further(self):
        errors, plain = [], headrace.Model.open(FOLDER)
        exact = loss_of(plain, attach(plain))
        for format in ("int8", "nf4"):
            model = headrace.Model.open(FOLDER)
            model.quantize(format)
            errors.append(abs(loss_of(model, attach(model)) / exact - 1))
        self.assertTrue(0 < errors[0] < 0.005 < errors[1] < 0.1, errors)

    def test_a_forecast_follows_the_rows_and_the_stated_speed(self):
        model, config = headrace.Model.open(FOLDER), headrace.Config({"optimizer.type": "SGD"})

        def forecast(rows, speed):
            graph = model.graph()
            model.set_speed(speed)
            model.measure(config, graph, 1, 32)
            model.estimate_memory(config, graph, rows, 32)
            return headrace.Plan.forecast(graph, config)

        small, large = forecast(10, 1000), forecast(30, 2000)
        self.assertEqual(round(large.bytes("activations") / small.bytes("activations")), 3)
        self.assertEqual(round(small.step_seconds / large.step_seconds), 2)

    def test_a_backward_adds_to_the_loss_and_a_base_weight_is_frozen(self):
        def compute(work):
            if work.kind == headrace.WorkKind.FORWARD:
                work.report_loss(1, weight=2)
            else:
                self.assertTrue(work.parameter_is_frozen("base"))
                work.add_to_loss(6)
                work.add_parameter_gradient("own", array("f", [work.loss_factor]))

        graph = headrace.Graph()
        graph.add_parameter(graph.add_layer("only"), "base", [1], base=True)
        graph.add_parameter(0, "own", [1])
        config = headrace.Config({"optimizer": {"type": "SGD"}})
        engine = headrace.Engine(headrace.World.join(), config, graph)
        self.assertEqual(engine.train(counting(), compute).loss, 3.5)

    def test_long_records_are_counted_and_cut_or_dropped(self):
        path = FOLDER / "records.jsonl"
        cut, dropped = (headrace.Dataset(path, 32, 4, long_records=how) for how in ("cut", "drop"))
        self.assertEqual(
            (cut.is_packed, cut.long_record_count, cut.tokens, cut.labels), (True, 1, 6, 5)
        )
        self.assertEqual((cut.read_row(1)[0], dropped.rows), ([4, 5, 6, 7, 8], 1))
        self.assertEqual(cut.read_row(0), ([1, 2, 3], [-100, -100, 3]))
        cut.deal(1)
        self.assertEqual((cut.most_tokens(1), cut.most_tokens(2)), (2, 4))
        text = self.folder / "text.jsonl"
        text.write_text('{"text": "Hello"}\n')
        needs = [headrace.Dataset.needs_tokenizer(each, 32) for each in (path, text)]
        self.assertEqual(needs, [False, True])
