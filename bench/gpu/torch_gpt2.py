"""Times GPT-2 in bf16 with PyTorch, and profiles it if it is compiled."""

import argparse
import dataclasses
from typing import Any

import torch
from bundle import IS_REHEARSAL
from gpu_workloads import SPEED, gpt2_of
from protocol import publish, wait_for_turn
from timing import profile_steps, time_steps
from torch_training import Precision, Training, make_model

# An odd vocabulary would keep the head off the fastest matrix kernels, so practised users pad it.
VOCABULARY_MULTIPLE = 128


def compile_and_wait(graph: Any, inputs: Any) -> Any:
    """A back end for torch.compile: the default one, and then the wait for the GPU.

    Inductor tunes each kernel by timing it at its first launch, which must be on a quiet GPU.
    """
    # For the CPU it would spend a minute on C++ that a rehearsal learns nothing from.
    backend = torch._dynamo.lookup_backend("aot_eager" if IS_REHEARSAL else "inductor")
    # Otherwise the backward is compiled only once the forward has run.
    with torch._functorch.config.patch(force_non_lazy_backward_lowering=True):
        compiled = backend(graph, inputs)
    wait_for_turn()
    return compiled


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mode", choices=["compiled", "eager"])
    parser.add_argument("precision", type=Precision)
    options = parser.parse_args()
    publish(version=torch.__version__)

    shape = gpt2_of(SPEED)
    padding = -shape.vocabulary % VOCABULARY_MULTIPLE
    model = make_model(dataclasses.replace(shape, vocabulary=shape.vocabulary + padding))
    training = Training(model, SPEED, options.precision)

    def step() -> float:
        # This waits for the GPU, as Headrace does once a step.
        loss, _ = training.step()
        return float(loss)

    if options.mode == "eager":
        wait_for_turn()
        time_steps(step, SPEED)
    else:
        training.share_of_loss = torch.compile(
            training.share_of_loss, backend=compile_and_wait, fullgraph=True, dynamic=False
        )
        profile_steps(step, time_steps(step, SPEED))


if __name__ == "__main__":
    main()
