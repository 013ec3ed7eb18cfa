"""IREE cannot call LAPACK's getrf, the LU factorisation behind solve, inv and det on the CPU."""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from harness.ir.rewrites import Fault, _lapack
from harness.ir.rewrites._in_jax import FOR_A_DYNAMIC_BATCH, replace_with_jax
from harness.ir.rewrites._matrices import (
    column,
    diagonal,
    divided,
    entry,
    first_failure,
    indices,
    loop,
    rough_size,
    row,
    total,
    with_column,
    with_row,
    with_rows_swapped,
)

MENDS = Fault.REFUSAL
MARKS = ("getrf_ffi",)
NEEDS = FOR_A_DYNAMIC_BATCH


def rewrite(module: Any) -> bool:
    return replace_with_jax(module, "lu", lambda op: _getrf if _lapack.routine(op) == "getrf" else None)


def _getrf(a: Array) -> tuple[Array, Array, Array]:
    """Both factors in one matrix, the row that each step swapped in, counted from 1, and the first zero pivot."""
    *batch, height, width = a.shape
    steps = min(height, width)

    def next_column_and_row(k: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        a, swaps = state
        a = with_column(a, k, _eliminated_row(a.mT, k, first=k))
        sizes = jnp.where(indices(height) >= k, rough_size(column(a, k)), -1)
        largest = lax.argmax(sizes, sizes.ndim - 1, jnp.int32)
        a = with_rows_swapped(a, k, largest)
        values = column(a, k)
        pivot = entry(values, k)
        values = jnp.where((indices(height) > k) & (rough_size(pivot) != 0), divided(values, pivot), values)
        a = with_column(with_row(a, k, _eliminated_row(a, k, first=k + 1)), k, values)
        return a, jnp.where(indices(steps) == k, largest[..., None] + 1, swaps)

    factors, swaps = loop(steps, next_column_and_row, (a, jnp.zeros((*batch, steps), jnp.int32)))
    return factors, swaps, first_failure(rough_size(diagonal(factors)) == 0)


def _eliminated_row(a: Array, k: Array, first: Array) -> Array:
    """Row k less its multiples of the rows above, from column `first` on. One sum loses less than k subtractions."""
    steps, values = min(a.shape[-2:]), row(a, k)
    multiples = values[..., :steps, None] * a[..., :steps, :]
    above = total(jnp.where(indices(steps)[:, None] < k, multiples, 0), -2)
    return jnp.where(indices(a.shape[-1]) >= first, values - above, values)
