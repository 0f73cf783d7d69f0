"""The Python binding's half of not waiting and of sharing memory, over the stand-in."""

import ctypes
import unittest

import headrace

CUDA = ctypes.CDLL(None)
HOST_TO_DEVICE = 1
MEBIBYTE = 1 << 20


def evaluate(compute):
    graph = headrace.Graph()
    graph.add_layer("only")
    queue = headrace.Queue(1)
    queue.push(headrace.Batch())
    config = headrace.Config({"headrace.device": "cuda"})
    with headrace.World.local(1)[0] as world, headrace.Engine(world, config, graph) as engine:
        return engine.evaluate(queue, compute, 1)


def on_gpu(work, name, value):
    tensor = work.allocate_stash([1], headrace.DType.F64, name)
    source, size = ctypes.byref(ctypes.c_double(value)), ctypes.c_size_t(8)
    address, stream = ctypes.c_void_p(tensor.address), ctypes.c_void_p(work.stream)
    assert CUDA.cudaMemcpyAsync(address, source, size, HOST_TO_DEVICE, stream) == 0
    return tensor


class PythonHostTest(unittest.TestCase):
    def test_numbers_on_the_gpu_mix_with_plain_ones(self):
        def compute(work):
            work.report_loss(on_gpu(work, "sum", 6), 4)
            work.add_loss_term("extra", on_gpu(work, "term", 2))
            work.report_metric("mean", 3, on_gpu(work, "weight", 2))

        result = evaluate(compute)
        self.assertEqual((result.loss, result.loss_terms), (2, {"extra": 0.5}))
        self.assertEqual(result.metrics, {"mean": headrace.Metric(1.5, 2)})

    def test_an_engine_gets_what_the_hosts_thread_frees(self):
        cache, asked = ctypes.c_void_p(), []
        self.assertEqual(CUDA.cudaMalloc(ctypes.byref(cache), ctypes.c_size_t(48 * MEBIBYTE)), 0)

        def compute(work):
            work.allocate_stash([32 * MEBIBYTE], headrace.DType.U8)
            work.report_loss(5)

        def release(gpu):
            asked.append(gpu)
            CUDA.cudaFree(cache)

        self.assertRaises(headrace.OutOfMemoryError, evaluate, compute)
        headrace.share_memory(release)
        self.assertEqual(evaluate(compute).loss, 5)
        self.assertEqual(asked, [0])
