"""Matrix products in the form that XLA multiplies fastest on a CPU.

One that sums over its left operand's rows, as every weight's gradient does, misses XLA's best
kernels and takes nearly twice as long. Transposing that operand first costs little.
"""

import math
from typing import Any

from jax import lax

from ._arrays import Array


def multiply(
    left: Array, right: Array, options: dict[str, Any], next_permutation: tuple[int, ...] | None
) -> Array:
    """As `dot_general`. If the result is about to be transposed, it is computed that way round."""
    (left_summed, right_summed), (left_batch, right_batch) = options["dimension_numbers"]
    axes = tuple(range(len(left_batch)))
    left_end = left.ndim - len(left_summed)
    right_end = left_end + right.ndim - len(right_summed) - len(axes)
    swapped = (*axes, *range(left_end, right_end), *range(len(axes), left_end))
    is_transposed_next = next_permutation == swapped
    if not left_summed or (left.ndim - 1 in left_summed and not is_transposed_next):
        return lax.dot_general_p.bind(left, right, **options)

    rows, left_shape = _as_matrices(left, left_batch, left_summed)
    columns, right_shape = _as_matrices(right, right_batch, right_summed)
    if is_transposed_next:
        rows, columns = columns, rows
    # Without the barrier, XLA would fold the transposition back into the product.
    product = lax.dot_general(
        lax.optimization_barrier(rows.mT),
        columns,
        (((len(axes) + 1,), (len(axes),)), (axes, axes)),
        precision=options["precision"],
        preferred_element_type=options["preferred_element_type"],
    )
    product = product.mT if is_transposed_next else product
    return product.reshape(*product.shape[:-2], *left_shape, *right_shape)


def _as_matrices(
    operand: Array, batch: tuple[int, ...], summed: tuple[int, ...]
) -> tuple[Array, list[int]]:
    """With the summed axes for rows. Also gives the shape that the columns stand for."""
    free = [axis for axis in range(operand.ndim) if axis not in (*batch, *summed)]
    outer, rows, columns = (
        [operand.shape[axis] for axis in axes] for axes in (batch, summed, free)
    )
    ordered = lax.transpose(operand, (*batch, *summed, *free))
    return ordered.reshape(*outer, math.prod(rows), math.prod(columns)), columns
