"""Between JAX's arrays and the engine's tensors.

The engine's memory reaches JAX as NumPy arrays, which a jitted function reads in place.
"""

import math
from functools import cache
from typing import Any

import jax
import numpy as np

from ..tensor import DType, Tensor

Array = Any  # JAX's or NumPy's.
Form = Any  # Has a shape and a dtype.

_ALIGNMENT = 64  # JAX copies what is not aligned so.


def cpu() -> Any:
    return jax.local_devices(backend="cpu")[0]


def form_of(array: Array) -> Form:
    """As JAX would take it: in 32 bits, unless it is set to use 64."""
    typed = jax.typeof(array)
    return jax.ShapeDtypeStruct(typed.shape, typed.dtype)


def is_real(form: Form) -> bool:
    return bool(jax.dtypes.issubdtype(form.dtype, np.floating))


def is_key(form: Form) -> bool:
    return bool(jax.dtypes.issubdtype(form.dtype, jax.dtypes.prng_key))


@cache
def engine_type(dtype: Any) -> DType:
    return Tensor.of(jax.device_put(np.zeros(1, dtype), cpu())).dtype


def allocate(form: Form) -> Array:
    """Zeros, which may change."""
    size = math.prod(form.shape) * form.dtype.itemsize
    memory = np.zeros(size + _ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % _ALIGNMENT
    return memory[start : start + size].view(form.dtype).reshape(form.shape)


def tensor_of(array: Array) -> Tensor:
    """Several times faster than DLPack, by which NumPy does not export BF16 either."""
    array = np.asarray(array, order="C")
    tensor = Tensor.at(array.ctypes.data, engine_type(array.dtype), array.shape)
    tensor._owner = array
    return tensor
