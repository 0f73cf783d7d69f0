"""What rank 0 shares with the others."""

import headrace
from support import Test, on_ranks
from test_models import REFERENCE, read_tensors


def twice(question):
    if question != b"twice":
        raise KeyError("no such thing")
    return question * 2


class SharingTest(Test):
    def test_files_and_answers(self):
        (self.folder / "words").write_text("upstream")

        def rank(world):
            files = headrace.Files(world, None if world.rank else self.folder)
            self.assertEqual(files.entries, {"words": (8, self.folder / "words")})
            self.assertEqual((files.path, files.read("words", 2)), (self.folder, b"stream"))
            with headrace.Service(world) as service:
                if world.rank == 0:
                    service.serve(twice)
                else:
                    with self.assertRaisesRegex(headrace.HostError, "no such thing"):
                        service.ask(b"else", 16)
                    self.assertEqual(service.ask(b"twice", 16), b"twicetwice")
                    self.assertGreaterEqual(world.fetched_bytes, 10)
            world.barrier()

        on_ranks(2, rank)

    def test_only_rank_0_names_the_model_and_the_data(self):
        def rank(world):
            folder, config = None if world.rank else REFERENCE / "model", headrace.Config()
            model = headrace.Model.open_shared(world, folder)
            with self.assertRaisesRegex(headrace.Error, "adapter_config"):
                model.load_shared_adapter(world, folder)
            own = headrace.Dataset(
                REFERENCE / "data.safetensors", model.vocabulary, model.positions
            )
            if world.rank == 0:
                own.share(world)
            else:
                self.assertEqual(headrace.Dataset.open_shared(world).read_row(1), own.read_row(1))
            engine = headrace.Engine(world, config, model.graph())
            model.defer_weights()
            model.attach(engine, config)
            model.load_weights(engine, config)
            if world.rank == 1:
                name = "transformer.ln_f.weight"
                stored = read_tensors(REFERENCE / "model" / "model.safetensors")[name]
                self.assertEqual(engine.parameter(name).memory().tolist(), stored.tolist())
            world.barrier()

        on_ranks(2, rank)
