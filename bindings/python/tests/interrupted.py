"""Programs that signal themselves. Usage: interrupted.py CASE FOLDER"""

import math
import os
import signal
import sys
import time

import headrace
from headrace import _interrupts
from test_engine import chain, multiplying, queue_of, vector

case, folder = sys.argv[1:]
world = headrace.World.join()
engine = chain(world, [2, 3], **{"optimizer.params.lr": 0.001})
compute = multiplying(2)


def say(line):
    os.write(1, f"{line}\n".encode())


def step():
    return engine.train(queue_of(1), compute)


def unheeded():
    _interrupts._IDLE_SECONDS = math.inf
    try:
        for _ in range(10):
            if step().step == 2 and world.rank == 1:
                signal.raise_signal(signal.SIGINT)
    except KeyboardInterrupt:
        engine.save(folder)
        engine.await_save()
        say(f"saved step {engine.counter('steps')}")


def twice():
    def signalling(_work):
        _interrupts._ECHO_SECONDS = 1000
        signal.raise_signal(signal.SIGINT)
        signal.raise_signal(signal.SIGINT)
        say("outlived the echo")
        _interrupts._ECHO_SECONDS = 0
        signal.raise_signal(signal.SIGINT)

    engine.train(queue_of(1), signalling)


def idle():
    step()
    signal.raise_signal(signal.SIGINT)
    for _ in range(6000):
        time.sleep(0.1)


def terminated():
    try:
        with headrace.Job(engine, folder, steps=10) as job:
            for task in job:
                if job.run(task, lambda rows: {None: vector(1)}, compute).step == 2:
                    signal.raise_signal(signal.SIGTERM)
    except SystemExit as stopped:
        say(f"status {stopped.code}")
    say(f"resumes at step {headrace.Job(chain(world, [0, 0]), folder, steps=10).step}")


def handled():
    signal.signal(signal.SIGINT, lambda *_: say("handled"))
    step()
    signal.raise_signal(signal.SIGINT)
    say(f"should_stop {step().should_stop}")


def forked():
    with headrace.Job(engine, folder, steps=10):
        if os.fork() == 0:
            signal.raise_signal(signal.SIGINT)
            os._exit(0)
        say(f"the child's status is {os.wait()[1]}")


# A shell starts its background jobs with the signal ignored.
signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    globals()[case]()
except KeyboardInterrupt:
    say("interrupted")
