"""Readers that outlast the call that started them."""

import contextlib
import sys


def await_readers() -> None:
    """Waits for all that JAX has been asked to compute, before the engine writes in place.

    A hold keeps memory from reuse, but a parameter has to change where it is. JAX takes any array
    for immutable, reads it in the background, and may have got it by way of NumPy.
    """
    # JAX's public functions would start it, and so take a GPU's memory, if it is merely imported.
    bridge = sys.modules.get("jax._src.xla_bridge")
    if bridge is None or not bridge.backends_are_initialized():
        return
    jax = sys.modules["jax"]
    for platform in bridge.backends():
        for array in jax.live_arrays(platform):
            # It has been deleted meanwhile, or has an error that is for its own reader to see.
            with contextlib.suppress(RuntimeError):
                array.block_until_ready()
    jax.effects_barrier()
