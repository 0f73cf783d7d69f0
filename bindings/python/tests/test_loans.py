"""An array over the engine's memory stays good for as long as anything reads it."""

import gc

import headrace
from headrace import DType, Tensor, WorkKind
from support import Test, has, needs

if has("numpy"):
    import numpy as np
if has("jax"):
    import jax
    import jax.numpy as jnp

WIDTH = 256


def make_engine():
    graph = headrace.Graph()
    for name in ("first", "last"):
        graph.add_parameter(graph.add_layer(name), name, [WIDTH])
    config = {
        "optimizer": {"type": "SGD", "params": {"lr": 1}},
        "train_micro_batch_size_per_gpu": 1,
        "gradient_accumulation_steps": 2,
    }
    return headrace.Engine(headrace.World.join(), headrace.Config(config), graph)


def full(value):
    return np.full(WIDTH, value, np.float32)


def train(engine, steps, look):
    """Micro-batch n, from 1, has an input, an output and a stash of n, and a gradient of -n."""
    queue = headrace.Queue(2)

    def compute(work):
        number = work.input().memory()[0]
        if work.kind == WorkKind.FORWARD:
            np.asarray(work.allocate_stash([WIDTH]))[:] = number
            work.set_output(work.input())
            if work.layer == 1:
                work.report_loss(1, 1)
        else:
            work.add_parameter_gradient(("first", "last")[work.layer], full(work.loss_factor))
            if work.layer == 1:
                work.set_input_gradient(full(-number))
        look(work)

    for step in range(steps):
        for number in (2 * step + 1, 2 * step + 2):
            queue.push(headrace.Batch({None: full(number)}))
        engine.train(queue, compute)


def is_first_backward(work):
    return work.kind == WorkKind.BACKWARD and work.layer == 0


@needs("numpy")
class LoanTest(Test):
    def check_arrays_keep_their_values(self, convert):
        kept = []

        def look(work):
            if is_first_backward(work):
                lent = work.input(), work.output(), work.stash(), work.output_gradient()
                kept.append([convert(tensor) for tensor in lent])

        with make_engine() as engine:
            train(engine, 3, look)
            engine.release_memory()
        gc.collect()
        expected = [[full(n), full(n), full(n), full(-n)] for n in range(1, 7)]
        np.testing.assert_array_equal(np.array(kept), expected)

    def test_arrays_keep_their_values_after_their_items_and_their_engine(self):
        for convert in (np.from_dlpack, np.asarray, Tensor.memory):
            with self.subTest(convert.__name__):
                self.check_arrays_keep_their_values(convert)

    @needs("jax")
    def test_so_do_those_of_jax(self):
        for convert in (jnp.from_dlpack, jnp.asarray):
            with self.subTest(convert.__name__):
                self.check_arrays_keep_their_values(convert)

    def test_memory_is_reused_once_its_arrays_are_gone(self):
        def addresses(convert):
            seen = set()

            def look(work):
                if work.layer == 1:
                    convert(work.input())
                    seen.add(work.input().address)

            train(make_engine(), 10, look)
            return len(seen)

        self.assertEqual(addresses(np.from_dlpack), addresses(id))

    def test_an_array_over_a_loan_can_be_attached(self):
        outputs = []

        def compute(work):
            if work.layer == 0:
                scratch = np.from_dlpack(work.allocate_stash([WIDTH]))
                scratch[:] = np.asarray(work.input()) + 1
                work.attach_output(scratch, differentiable=False)
            else:
                np.asarray(work.allocate_stash([WIDTH]))[:] = -1
                outputs.append(np.asarray(work.input()))

        queue = headrace.Queue(3)
        for number in (1, 2, 3):
            queue.push(headrace.Batch({None: full(number)}))
        make_engine().evaluate(queue, compute, 3, flags=headrace.RunFlag.NO_LOSS)
        np.testing.assert_array_equal(outputs, [full(2), full(3), full(4)])

    def test_asarray_gives_the_values_in_any_type_and_layout(self):
        square = np.arange(1, 10, dtype=np.float64).reshape(3, 3)
        types = np.int8, np.uint32, np.float16, np.complex64
        cases = [square.T, square[::-1, ::2], square[:0], square[1, 1, ...], square > 3]
        for given in [*cases, *map(square.astype, types)]:
            np.testing.assert_array_equal(np.asarray(Tensor.of(given)), given, strict=True)
        tensor = Tensor.of(square)
        self.assertTrue(np.shares_memory(np.asarray(tensor), square))
        self.assertFalse(np.shares_memory(np.array(tensor), square))
        self.assertEqual(np.asarray(tensor, np.int32).tolist(), [[1, 2, 3], [4, 5, 6], [7, 8, 9]])
        self.assertFalse(np.asarray(Tensor.wrap(bytes(4), DType.F32, [1])).flags.writeable)

    @needs("ml_dtypes")
    def test_asarray_reads_bf16(self):
        tensor = Tensor.wrap(bytes([0xC0, 0x3F, 0x20, 0xC1]), DType.BF16, [2])
        self.assertEqual(np.asarray(tensor, np.float32).tolist(), [1.5, -10])


def slowly(values):
    """Copies an array after a tenth of a second or more, in the background."""
    weights = jnp.full((512, 512), 1 / 512)
    zero = jax.lax.fori_loop(0, 40, lambda _, x: x @ weights, weights * values[0] * 0)[0, 0]
    return values + zero


@needs("jax")
class JaxTest(Test):
    def test_the_engine_does_not_write_to_an_immutable_array(self):
        engine, immutable = make_engine(), jnp.ones(WIDTH)
        for memory in (immutable, np.asarray(immutable), np.from_dlpack(immutable)):
            for write in (engine.bind_parameter, engine.add_buffer, engine.fetch_parameter):
                with self.assertRaisesRegex(ValueError, r"immutable.*numpy\.array"):
                    write("first", memory)

    def test_what_changes_in_place_waits_for_those_that_read_it(self):
        read, weights, sums = jax.jit(slowly), [], []

        def look(work):
            if is_first_backward(work):
                weights.append(read(jnp.from_dlpack(work.parameter("first"))))
            elif work.kind == WorkKind.BACKWARD:
                total = jnp.from_dlpack(work.parameter_gradient("last"))
                sums.append(read(total) / work.loss_factor)

        train(make_engine(), 2, look)
        np.testing.assert_array_equal(weights, [full(0), full(0), full(-1), full(-1)])
        np.testing.assert_array_equal(sums, [full(1), full(2), full(1), full(2)])

    def test_a_load_waits_for_those_that_read_a_parameter(self):
        engine = make_engine()
        train(engine, 1, id)
        engine.save(self.folder)
        train(engine, 1, id)
        before = jax.jit(slowly)(jnp.from_dlpack(engine.parameter("first")))
        engine.load(self.folder)
        np.testing.assert_array_equal([before, engine.parameter("first")], [full(-2), full(-1)])

    def test_the_engine_reads_an_array_only_once_it_is_computed(self):
        pending = jax.jit(slowly)(full(3))
        self.assertEqual(Tensor.of(pending).memory().tolist(), [3] * WIDTH)

    def test_a_donated_input_is_not_overwritten(self):
        double, inputs = jax.jit(lambda x: 2 * x, donate_argnums=0), []

        def look(work):
            if is_first_backward(work):
                double(jnp.from_dlpack(work.input())).block_until_ready()
                inputs.append(np.array(work.input()))

        train(make_engine(), 1, look)
        np.testing.assert_array_equal(inputs, [full(1), full(2)])
