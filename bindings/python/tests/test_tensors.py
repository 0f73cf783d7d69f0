"""Memory is shared rightly, and stays alive for as long as anything can reach it."""

import gc
import sys
import weakref
from array import array

import headrace
from headrace import Device, DeviceType, DType, Tensor
from support import Test, has, needs, run

if has("numpy"):
    import numpy


def one_parameter_engine():
    graph = headrace.Graph()
    graph.add_parameter(graph.add_layer("only"), "w", [2, 3])
    return headrace.Engine(headrace.World.join(), headrace.Config(), graph)


def through_the_engine(tensor):
    """Gives what an evaluation keeps of a layer that passes its input on."""

    def compute(work):
        work.set_output(work.input(), differentiable=False)

    queue = headrace.Queue(1)
    queue.push(headrace.Batch({None: tensor}))
    flags = headrace.RunFlag.NO_LOSS | headrace.RunFlag.KEEP_OUTPUTS
    return one_parameter_engine().evaluate(queue, compute, 1, flags=flags).output(0)


class TensorTest(Test):
    def test_buffers_keep_their_type_and_strides(self):
        output = through_the_engine(memoryview(array("q", [1, 2, 2**53 + 1, 4, 5]))[::-2])
        self.assertEqual((output.dtype, output.shape), (DType.I64, (3,)))
        self.assertEqual(output.memory().tolist(), [5, 2**53 + 1, 1])
        self.assertTrue(output.memory().readonly)

    def test_a_shape_must_fit_its_buffer(self):
        with self.assertRaisesRegex(ValueError, r"8 bytes are not F32 \[3\]"):
            Tensor.wrap(bytes(8), DType.F32, [3])

    def test_the_engine_is_not_given_read_only_memory_to_write(self):
        with self.assertRaisesRegex(ValueError, "read-only"):
            one_parameter_engine().bind_parameter("w", Tensor.wrap(bytes(24), DType.F32, [2, 3]))

    def test_gpu_memory_gives_its_address_but_no_host_view(self):
        tensor = Tensor.at(0x7000, DType.F32, [4], device=Device(DeviceType.CUDA, 1))
        self.assertEqual((tensor.address, tensor.__dlpack_device__()), (0x7000, (2, 1)))
        with self.assertRaisesRegex(BufferError, "not in CPU memory"):
            tensor.memory()

    def test_a_capsule_that_nobody_takes_lets_go_of_its_owner(self):
        engine = one_parameter_engine()
        handle, capsule = weakref.ref(engine._pointer), engine.parameter("w").__dlpack__()
        engine.free()
        self.assertIsNotNone(handle())
        del capsule
        headrace.Config().free()
        self.assertIsNone(handle())

    @needs("numpy")
    def test_numpy_arrays_of_any_layout_arrive(self):
        square = numpy.arange(9, dtype=numpy.float64).reshape(3, 3)
        fixed = square.copy()
        fixed.flags.writeable = False
        cases = [square.T, square[1:, ::2], square[:0], square[1, 1, ...], square > 3, fixed]
        for given in [*cases, square.astype(numpy.complex64), square.astype(numpy.float16)]:
            got = numpy.from_dlpack(through_the_engine(given))
            numpy.testing.assert_array_equal(got, given, strict=True)
            self.assertFalse(got.flags.writeable)

    @needs("numpy")
    def test_an_array_shares_the_engines_memory_and_keeps_it_alive(self):
        engine = one_parameter_engine()
        handle, weights = weakref.ref(engine._pointer), numpy.from_dlpack(engine.parameter("w"))
        weights[1] = 7
        self.assertEqual(engine.parameter("w").memory().tolist(), [0, 0, 0, 7, 7, 7])
        del engine
        gc.collect()
        self.assertIsNotNone(handle())
        del weights
        headrace.Config().free()
        self.assertIsNone(handle())

    @needs("numpy")
    def test_arrays_may_go_while_an_exception_unwinds_and_while_python_exits(self):
        script = (
            "import headrace, numpy\n"
            "tensor = headrace.Tensor.of(bytearray(4))\n"
            "numpy.kept = numpy.from_dlpack(tensor)\n"
            "try: numpy.from_dlpack(tensor) @ numpy.ones(3)\n"
            "except ValueError: print('caught')\n"
        )
        self.assertEqual(run(sys.executable, "-X", "dev", "-c", script), "caught\n")
