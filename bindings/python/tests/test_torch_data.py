"""Which rows a step gets, and what they are like when they reach the layers."""

import runpy

import headrace
from support import ROOT, Test, has, needs, on_ranks

if has("torch"):
    import torch
    from headrace.torch import RepeatingLoader
    from torch import nn
    from torch.nn.functional import mse_loss
    from torch.utils.checkpoint import checkpoint
    from torch.utils.data import BatchSampler, DataLoader, DistributedSampler, IterableDataset
    from torch_support import (
        Applying,
        assert_close,
        linear_layers,
        pipelined,
        plain,
        point_batches,
        start,
    )

    class Stream(IterableDataset):
        """Each epoch's rows are 100 more than those of the last."""

        def __init__(self, rows):
            self.rows, self.epoch = rows, 0

        def set_epoch(self, epoch):
            self.epoch = epoch

        def __iter__(self):
            return ((x + 100 * self.epoch, y) for x, y in self.rows)


def numbered(count):
    return [(torch.tensor([float(row)]), torch.zeros(1)) for row in range(count)]


class Reader:
    """An engine that takes a micro-batch of two rows from each replica for a step."""

    def __init__(self, world, data, settings=None, **options):
        self.seen = []
        model = nn.Sequential(Applying(lambda x: self.note(x)), nn.Linear(1, 1))
        sizes = {"train_micro_batch_size_per_gpu": 2, "gradient_accumulation_steps": 1}
        settings = sizes | {"pipeline.stages": 1, "gradient_clipping": 1} | (settings or {})
        self.engine = start(world, model, settings, mse_loss, training_data=data, **options)

    def note(self, x):
        self.seen.append(x.flatten().int().tolist())
        return x

    def read(self, steps):
        self.seen.clear()
        for _ in range(steps):
            self.engine.train_batch()
        return list(self.seen)


@needs("torch")
class TrainingDataTest(Test):
    def test_no_row_is_dropped_unless_the_config_says_so(self):
        world = headrace.World.join()
        self.assertEqual(Reader(world, numbered(3)).read(3), [[0, 1], [2], [0, 1]])
        dropping = Reader(world, numbered(3), {"dataloader_drop_last": True})
        self.assertEqual(dropping.read(2), [[0, 1], [0, 1]])

    def test_replicas_share_rows_out_as_a_distributed_sampler_does(self):
        rows = numbered(7)

        def rank(world):
            sampler = DistributedSampler(rows, 3, world.rank, shuffle=False)
            expected = list(BatchSampler(sampler, 2, drop_last=False))
            reader = Reader(world, rows)
            self.assertEqual(reader.read(4), 2 * expected)
            self.assertEqual(len(reader.engine.training_dataloader.loader), 2)
            later = [[row + 100 for row in batch] for batch in expected]
            self.assertEqual(Reader(world, Stream(rows)).read(4), expected + later)
            self.assertEqual(Reader(world, Stream(iter(rows))).read(2), expected)

        on_ranks(3, rank)

    def test_a_stream_that_differs_between_replicas_is_refused_on_every_rank(self):
        def rank(world):
            with self.assertRaisesRegex(ValueError, "IterableDataset.*set_dataloader"):
                Reader(world, Stream(numbered(8)[world.rank % 2 :: 2]), {"pipeline.stages": 2})

        on_ranks(4, rank)

    def test_a_load_goes_on_from_the_next_row_on_any_replicas(self):
        for make, offset in ((list, 0), (Stream, 100)):
            folder, rows = self.folder / str(offset), numbered(10)
            first = Reader(headrace.World.join(), make(rows))
            first.read(6)
            first.engine.save_checkpoint(folder)
            unbroken = first.read(5)
            self.assertEqual(
                unbroken[::4], [[offset + 2, offset + 3], [2 * offset, 2 * offset + 1]]
            )
            for reader in (first, Reader(headrace.World.join(), make(rows))):
                reader.engine.load_checkpoint(folder)
                self.assertEqual(reader.read(5), unbroken)

            def rank(world, folder=folder, make=make, rows=rows):
                reader = Reader(world, make(rows))
                reader.engine.load_checkpoint(folder)
                return reader.read(1)[0]

            self.assertEqual(
                on_ranks(2, rank), [[offset + 2, offset + 4], [offset + 3, offset + 5]]
            )

    def test_a_save_at_the_end_of_the_data_resumes_in_the_next_epoch(self):
        first, second = (Reader(headrace.World.join(), Stream(numbered(4))) for _ in range(2))
        first.read(2)
        first.engine.save_checkpoint(self.folder)
        second.engine.load_checkpoint(self.folder)
        self.assertEqual(second.read(1), [[100, 101]])

    def test_other_data_and_a_load_of_the_weights_alone_begin_at_row_0(self):
        first, same, other = (Reader(headrace.World.join(), numbered(n)) for n in (8, 8, 9))
        first.read(2)
        first.engine.save_checkpoint(self.folder)
        same.engine.load_checkpoint(self.folder, load_module_only=True)
        with self.assertWarnsRegex(UserWarning, "other data"):
            other.engine.load_checkpoint(self.folder)
        self.assertEqual(same.read(1) + other.read(1), [[0, 1], [0, 1]])

    def test_a_checkpoint_of_version_0_1_goes_on_by_its_count_of_samples(self):
        frozen = ROOT / "tests" / "frozen" / "0.1"
        job = runpy.run_path(frozen / "torch_job.py")
        engine = start(
            headrace.World.join(),
            job["make_model"](),
            {"train_micro_batch_size_per_gpu": 5},
            optimizer=job["make_optimizer"],
            training_data=numbered(33),
        )
        engine.load_checkpoint(frozen / "files" / "torch")
        # It has taken 40 rows, of which 30 were a pass.
        self.assertEqual(next(engine.training_dataloader)[0][0].item(), 10)

    def test_a_short_micro_batch_counts_only_its_rows(self):
        reader = Reader(headrace.World.join(), numbered(3))
        reader.read(3)
        self.assertEqual(reader.engine.global_samples, 5)

    def test_a_stream_that_draws_random_numbers_resumes_exactly(self):
        class Permuted(IterableDataset):
            def __iter__(self):
                rows = numbered(8)
                while rows:
                    yield rows.pop(torch.randint(len(rows), ()))

        first, second = (Reader(headrace.World.join(), Permuted()) for _ in range(2))
        epoch = first.read(4)
        self.assertNotEqual(first.read(2), epoch[:2])
        first.engine.save_checkpoint(self.folder)
        second.engine.load_checkpoint(self.folder)
        self.assertEqual(second.read(5), first.read(5))


@needs("torch")
class ShuffleTest(Test):
    def micro_batches(self, replicas, count, data, seed=5, load=False, **options):
        """In the order in which one replica would take them."""

        def rank(world):
            reader = Reader(world, data, {"headrace.seed": seed}, shuffle=True, **options)
            if load:
                reader.engine.load_checkpoint(self.folder)
            return reader.read(count // replicas)

        return [batch for turn in zip(*on_ranks(replicas, rank)) for batch in turn]

    def test_each_epoch_is_another_order_of_all_rows_which_only_the_seed_decides(self):
        data = numbered(11)
        batches = self.micro_batches(1, 12, data)
        rows = [row for batch in batches for row in batch]
        self.assertEqual([sorted(rows[:11]), sorted(rows[11:22])], [list(range(11))] * 2)
        self.assertEqual(len({tuple(rows[:11]), tuple(rows[11:22]), tuple(range(11))}), 3)
        self.assertEqual(self.micro_batches(3, 12, data), batches)
        self.assertNotEqual(self.micro_batches(1, 12, data, seed=6), batches)

    def test_a_load_goes_on_in_the_checkpoints_order_on_any_replicas(self):
        first = Reader(headrace.World.join(), numbered(11), {"headrace.seed": 5}, shuffle=True)
        first.read(7)
        first.engine.save_checkpoint(self.folder)
        self.assertEqual(self.micro_batches(2, 8, numbered(11), seed=6, load=True), first.read(8))
        in_order = Reader(headrace.World.join(), numbered(11))
        with self.assertWarnsRegex(UserWarning, "not shuffled like"):
            in_order.engine.load_checkpoint(self.folder)
        self.assertEqual(in_order.read(1), [[0, 1]])

    @needs("datasets")
    def test_a_stream_of_datasets_is_shuffled_alike_on_any_replicas(self):
        import datasets

        stream = datasets.Dataset.from_dict({"row": range(11)}).to_iterable_dataset(3)

        def collate(rows):
            return torch.tensor([[float(row["row"])] for row in rows]), torch.zeros(len(rows), 1)

        batches = self.micro_batches(1, 12, stream, collate_fn=collate)
        rows = [row for batch in batches for row in batch]
        self.assertEqual([sorted(rows[:11]), sorted(rows[11:22])], [list(range(11))] * 2)
        self.assertEqual(len({tuple(rows[:11]), tuple(rows[11:22]), tuple(range(11))}), 3)
        self.assertEqual(self.micro_batches(2, 12, stream, collate_fn=collate), batches)

    def test_a_stream_that_cannot_be_shuffled_is_refused(self):
        with self.assertRaisesRegex(TypeError, "must shuffle itself"):
            Reader(headrace.World.join(), Stream(numbered(4)), shuffle=True)


@needs("torch")
class RepeatingLoaderTest(Test):
    def orders(self, *epochs):
        sampler, orders = DistributedSampler(range(20), 2, 1), []
        for epoch in epochs:
            sampler.set_epoch(epoch)
            orders.append(list(sampler))
        return orders

    def test_each_pass_advances_the_samplers_epoch(self):
        for is_batched in (False, True):
            sampler = DistributedSampler(range(20), 2, 1)
            sampler.set_epoch(4)
            batched = {"batch_sampler": BatchSampler(sampler, 10, drop_last=False)}
            options = batched if is_batched else {"batch_size": 10, "sampler": sampler}
            loader = RepeatingLoader(DataLoader(range(20), **options))
            self.assertEqual([next(loader).tolist() for _ in range(3)], self.orders(4, 5, 6))

    def test_a_script_that_sets_the_epochs_keeps_its_own(self):
        sampler, got = DistributedSampler(range(20), 2, 1), []
        loader = RepeatingLoader(DataLoader(range(20), 10, sampler=sampler))
        for epoch in (0, 1, 7):
            sampler.set_epoch(epoch)
            got.append(next(loader).tolist())
        self.assertEqual(got, self.orders(0, 1, 7))


@needs("torch")
class DataTensorTest(Test):
    def test_inputs_and_labels_require_a_gradient_if_the_data_does(self):
        def first(layer, pair):
            self.assertEqual([x.requires_grad for x in pair], [False, True])
            return checkpoint(layer, pair[1], use_reentrant=True) + pair[0]

        def loss_fn(output, target):
            loss = mse_loss(output, target)
            return loss + torch.autograd.grad(loss, target, create_graph=True)[0].abs().sum()

        model = linear_layers(2)
        model[0] = Applying(first, model[0])
        batches = [
            ((x.flip(0), x.requires_grad_()), y.requires_grad_()) for x, y in point_batches(2)
        ]
        expected = plain(model, batches, loss_fn=loss_fn)
        for schedule in ("1f1b", "zb-h1"):
            got = pipelined(2, model, batches, {"headrace.schedule": schedule}, loss_fn=loss_fn)
            assert_close(got, expected)

    def test_data_that_is_made_from_a_weight_is_refused(self):
        engine = start(headrace.World.join(), linear_layers(1), loss_fn=mse_loss)
        engine.set_batch_fn(lambda pair: (pair[0] + engine.module.get_parameter("0.bias"), pair[1]))
        with self.assertRaisesRegex(RuntimeError, "data was computed from parameter 0.bias"):
            engine.train_batch(iter(point_batches(1)))

    def test_a_tensor_that_cannot_travel_is_named(self):
        model, (x, y) = linear_layers(2), point_batches(1)[0]
        nested = torch.nested.nested_tensor([x, x[:1]], layout=torch.jagged)
        for tensor, form in (
            (x.to_sparse(), "sparse_coo"),
            (nested, "nested"),
            (x.to("meta"), "meta"),
        ):
            with self.assertRaisesRegex(TypeError, f"{form}.*data"):
                pipelined(1, model, [(tensor, y)], loss_fn=mse_loss)
        model.insert(1, Applying(torch.Tensor.to_sparse)).append(nn.Identity())
        with self.assertRaisesRegex(TypeError, "sparse_coo.*cross a cut"):
            pipelined(2, model, [(x, y)], loss_fn=mse_loss)
