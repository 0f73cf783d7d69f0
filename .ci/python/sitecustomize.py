"""Every Python in CI runs this as it starts.

Hundreds of the tests' processes import PyTorch, JAX or transformers. Each would scan its whole heap
several times on the way, and find nothing to free. Young objects are still collected as usual.
"""

import gc

young, middle, _ = gc.get_threshold()
gc.set_threshold(young, middle, 1000)
