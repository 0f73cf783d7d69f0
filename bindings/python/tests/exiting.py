"""Usage: exiting.py FOLDER ENDING [START METHOD]. Saves, and at once ends in that way."""

import ctypes
import multiprocessing
import sys
import threading
from array import array

import headrace

# Enough that the process would end long before it was written.
BLOB = bytes(16 << 20)


def make_engine(world, weights):
    graph = headrace.Graph()
    for layer in range(len(weights)):
        graph.add_parameter(graph.add_layer(f"layer{layer}"), f"w{layer}", [1])
    engine = headrace.Engine(world, headrace.Config(), graph)
    for layer in filter(engine.owns_layer, range(len(weights))):
        engine.bind_parameter(f"w{layer}", array("f", [weights[layer]]))
    return engine


def save_after_main(engine, folder):
    threading.main_thread().join()
    engine.save(folder, BLOB)


def save_and_end(folder, ending):
    engine = make_engine(headrace.World.join(), [2, 3])
    # As a cycle or a daemon thread can, this keeps the engine from ever being collected.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(engine))
    engine.save(folder, b"not the last" if ending == "thread" else BLOB)
    if ending == "thread":
        threading.Thread(target=save_after_main, args=(engine, folder)).start()
    elif ending == "exit":
        sys.exit(3)
    elif ending == "raise":
        raise KeyError("broken")


if __name__ == "__main__":
    if len(sys.argv) == 3:
        save_and_end(*sys.argv[1:])
    else:
        child = multiprocessing.get_context(sys.argv[3]).Process(
            target=save_and_end, args=sys.argv[1:3]
        )
        child.start()
        child.join()
        sys.exit(child.exitcode)
