"""The built-in layers, driven from Python."""

import json
import shutil
import struct
import sys
from array import array

import headrace
from support import ROOT, Test, code_blocks, on_ranks, run

REFERENCE = ROOT / "tests" / "reference"


def read_tensors(path):
    data = path.read_bytes()
    (size,) = struct.unpack_from("<Q", data)
    header, body = json.loads(data[8 : 8 + size]), data[8 + size :]
    header.pop("__metadata__", None)
    return {
        name: array({"F32": "f", "F64": "d"}[entry["dtype"]], body[slice(*entry["data_offsets"])])
        for name, entry in header.items()
    }


def read_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def load(world, config):
    model = headrace.Model.open(REFERENCE / "model")
    engine = headrace.Engine(world, config, model.graph())
    model.attach(engine, config)
    data = headrace.Dataset(REFERENCE / "data.safetensors", model.vocabulary, model.positions)
    data.check()
    data.deal(config.resolve(world.size).integer("train_micro_batch_size_per_gpu"))
    queue = headrace.Queue(data.remaining)
    for batch in data:
        queue.push(batch)
    queue.end_data()
    return model, engine, queue


class ModelTest(Test):
    def test_gpt2_reproduces_the_reference(self):
        for name in ("sgd", "adamw"):

            def rank(world, name=name):
                config = headrace.Config.load(REFERENCE / name / "ds_config.json")
                model, engine, queue = load(world, config)
                results = []
                while not (result := engine.train(queue, model.compute)).is_end_of_data:
                    results.append(result)
                model.save(engine, self.folder / name)
                return results

            expected = read_lines(REFERENCE / name / "metrics.jsonl")
            for got, wanted in zip(on_ranks(2, rank)[0], expected, strict=True):
                self.assertEqual((got.step, got.weight), (wanted["step"], wanted["weight"]))
                self.assertAlmostEqual(got.loss, wanted["loss"], delta=1e-5)
                self.assertAlmostEqual(got.gradient_norm / wanted["grad_norm"], 1, delta=1e-4)
                self.assertAlmostEqual(got.learning_rate / wanted["lr"], 1, delta=1e-12)
            weights = read_tensors(self.folder / name / "model.safetensors")
            final = read_tensors(REFERENCE / name / "final.safetensors")
            self.assertEqual(weights.keys(), final.keys())
            for key, values in final.items():
                miss = max(abs(a - b) for a, b in zip(weights[key], values, strict=True))
                self.assertLessEqual(miss, 1e-4, key)

    def test_a_composed_gpt2_evaluates_as_the_reference(self):
        opened, expected = (
            headrace.Model.open(REFERENCE / "model"),
            read_lines(REFERENCE / "eval.json")[0],
        )
        shape = json.loads((REFERENCE / "model/config.json").read_text())
        width, model = shape["n_embd"], headrace.Model()
        model.add_embedding("transformer.wte", opened.vocabulary, width)
        model.add_positions("transformer.wpe", opened.positions, width)
        for block in (f"transformer.h.{index}" for index in range(shape["n_layer"])):
            with model.residual(f"{block}.attn"):
                model.add_layer_norm(f"{block}.ln_1", width)
                model.add_linear(f"{block}.attn.c_attn", width, 3 * width)
                model.add_attention(shape["n_head"])
                model.add_linear(f"{block}.attn.c_proj", width, width)
                model.add_dropout(0.5)
            with model.residual(f"{block}.mlp"):
                model.add_layer_norm(f"{block}.ln_2", width)
                model.add_linear(f"{block}.mlp.c_fc", width, 4 * width)
                model.add_gelu()
                model.add_linear(f"{block}.mlp.c_proj", 4 * width, width)
        model.add_layer_norm("transformer.ln_f", width)
        model.add_head("transformer.wte", opened.vocabulary, width)
        model.add_cross_entropy()
        model.set_weights(REFERENCE / "model/model.safetensors")
        self.assertEqual(model.parameter_elements, opened.parameter_elements)

        config, graph = headrace.Config({"train_batch_size": 4}), model.graph()
        model.measure(config, graph, rows=4, positions=8)
        _, _, queue = load(headrace.World.join(), config)
        engine = headrace.Engine(headrace.World.join(), config, graph)
        model.attach(engine, config)
        self.assertGreater(engine.expected_seconds, 0)
        result = engine.evaluate(queue, model.compute, queue.size)
        self.assertEqual(result.weight, expected["weight"])
        self.assertAlmostEqual(result.metrics["CrossEntropy"].value, expected["loss"], delta=1e-5)

    def test_a_data_set_is_read_as_stated_and_known_by_its_bytes(self):
        path = self.folder / "tokens"
        path.write_bytes(struct.pack("<9I", *range(1, 10)))
        data = headrace.Dataset(path, 256, 4, 2, format="uint32")
        self.assertEqual(data.description, "a stream of uint32 tokens")
        self.assertEqual((data.rows, data.predictions), (4, 2))
        # By libxxhash's XXH3_64bits.
        self.assertEqual(data.fingerprint(), 11301156274475278522)
        with self.assertRaisesRegex(headrace.ArgumentError, "uint33"):
            headrace.Dataset(path, 256, 4, format="uint33")

    def test_a_model_is_known_by_its_architecture_and_weights(self):
        config = json.loads((REFERENCE / "model/config.json").read_text()) | {"n_head": 2}
        model = headrace.Model.open(REFERENCE / "model", json.dumps(config))
        self.assertEqual(json.loads(model.architecture)["n_head"], 2)
        # By a separate program in NumPy.
        self.assertEqual(model.fingerprint(), 7945091352428126610)
        self.assertEqual((headrace.Model().architecture, headrace.Model().fingerprint()), (None, 0))

    def test_the_guides_gpt2_gives_the_references_losses(self):
        shutil.copytree(REFERENCE / "model", self.folder / "gpt2")
        shutil.copy(REFERENCE / "data.safetensors", self.folder)
        shutil.copy(REFERENCE / "adamw/ds_config.json", self.folder)
        blocks = code_blocks("bindings/python.md", "python")
        script = next(block for block in blocks if '"gpt2"' in block)
        lines = run(sys.executable, "-c", script, cwd=self.folder).splitlines()
        losses = [float(line.split()[-1]) for line in lines if line.startswith("step ")]
        for got, wanted in zip(losses, read_lines(REFERENCE / "adamw/metrics.jsonl"), strict=True):
            self.assertAlmostEqual(got, wanted["loss"], delta=1e-5)
        self.assertTrue((self.folder / "trained/model.safetensors").exists())
