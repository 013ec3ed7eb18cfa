"""Steps that the decompositions share. Leading axes are a batch, and an index may be a loop's counter.

Rows and columns are written through masks. IREE scatters wrongly, and updates slices in its caller's buffer.
"""

import math
from collections.abc import Callable, Sequence
from typing import TypeVar

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

State = TypeVar("State")

_LONGEST_PLAIN_SUM = 32


def loop(count: int, step: Callable[[Array, State], State], start: State) -> State:
    return fenced(lax.fori_loop(jnp.int32(0), jnp.int32(count), step, start))


def fenced(results: State) -> State:
    """For a loop's results. IREE would otherwise schedule work from before and after it together, and not compile."""
    return lax.optimization_barrier(results)


def indices(count: int) -> Array:
    return lax.iota(jnp.int32, count)


def zeros(shape: Sequence[int], dtype: np.dtype) -> Array:
    return _converted(jnp.zeros(shape, jnp.finfo(dtype).dtype), dtype)


def identities(shape: Sequence[int], dtype: np.dtype) -> Array:
    identity = jnp.eye(shape[-2], shape[-1], dtype=jnp.finfo(dtype).dtype)
    return _converted(jnp.broadcast_to(identity, shape), dtype)


def _converted(constant: Array, dtype: np.dtype) -> Array:
    """IREE cannot fill a buffer with a value of 128 bits, so it must not see that these are constant."""
    return (lax.optimization_barrier(constant) if dtype == np.complex128 else constant).astype(dtype)


def entry(vector: Array, k: Array) -> Array:
    """With its axis kept, so that it broadcasts against the vector."""
    return lax.dynamic_index_in_dim(vector, k, vector.ndim - 1, allow_negative_indices=False)


def row(matrix: Array, k: Array) -> Array:
    return lax.dynamic_index_in_dim(matrix, k, matrix.ndim - 2, keepdims=False, allow_negative_indices=False)


def column(matrix: Array, k: Array) -> Array:
    return entry(matrix, k)[..., 0]


def with_row(matrix: Array, k: Array, values: Array) -> Array:
    return jnp.where(indices(matrix.shape[-2])[:, None] == k, values[..., None, :], matrix)


def with_column(matrix: Array, k: Array, values: Array) -> Array:
    return jnp.where(indices(matrix.shape[-1]) == k, values[..., None], matrix)


def with_rows_swapped(matrix: Array, k: Array, other: Array) -> Array:
    """`other` has an index for each matrix of the batch."""
    is_other = indices(matrix.shape[-2])[:, None] == other[..., None, None]
    other_row = jnp.where(is_other, matrix, 0).sum(-2, dtype=matrix.dtype)
    return with_row(jnp.where(is_other, row(matrix, k)[..., None, :], matrix), k, other_row)


def total(terms: Array, axis: int) -> Array:
    """Adds in groups. IREE adds one term after another, which in a long sum loses more digits than LAPACK does."""
    axis %= terms.ndim
    count = terms.shape[axis]
    if count <= _LONGEST_PLAIN_SUM:
        return terms.sum(axis)
    if jnp.iscomplexobj(terms):  # IREE cannot pad with a value of 128 bits
        return lax.complex(total(terms.real, axis), total(terms.imag, axis))
    size = math.isqrt(count)
    padded = jnp.pad(terms, [(0, -count % size if each == axis else 0) for each in range(terms.ndim)])
    groups = padded.reshape(*terms.shape[:axis], size, padded.shape[axis] // size, *terms.shape[axis + 1 :])
    return groups.sum(axis).sum(axis)


def outer(left: Array, right: Array) -> Array:
    return left[..., :, None] * right[..., None, :]


def adjoint(matrix: Array) -> Array:
    return matrix.mT.conj()


def lower_triangle(size: int) -> Array:
    """A mask that includes the diagonal."""
    return indices(size)[:, None] >= indices(size)


def squared_size(values: Array) -> Array:
    return values.real**2 + values.imag**2 if jnp.iscomplexobj(values) else values**2


def rough_size(values: Array) -> Array:
    """What LAPACK picks pivots by."""
    return abs(values.real) + abs(values.imag) if jnp.iscomplexobj(values) else abs(values)


def scale_of(values: Array, axis: int | tuple[int, ...]) -> Array:
    """A power of two near the largest size. Dividing by it is exact, and keeps squares from overflowing."""
    info = jnp.finfo(values.dtype)
    largest = jnp.clip(rough_size(values).max(axis, keepdims=True), info.tiny, 1 / info.tiny)
    bits = lax.bitcast_convert_type(largest, jnp.dtype(f"int{info.bits}"))
    return lax.bitcast_convert_type(bits >> info.nmant << info.nmant, info.dtype)


def length(vectors: Array) -> Array:
    """The Euclidean length along the last axis, which is kept."""
    scale = scale_of(vectors, -1)
    return scale * jnp.sqrt(total(squared_size(divided(vectors, scale)), -1))[..., None]


def divided(values: Array, divisor: Array) -> Array:
    """A quotient that does not overflow on the way, however the compiler divides complex numbers."""
    if jnp.iscomplexobj(divisor):
        size = rough_size(divisor)
        unit = divided(divisor, size)
        return divided(divided(values * unit.conj(), squared_size(unit)), size)
    if jnp.iscomplexobj(values):
        return lax.complex(values.real / divisor, values.imag / divisor)
    return values / divisor


def first_failure(failed: Array) -> Array:
    """LAPACK's `info`: the place of the first true element, counted from 1, or 0 if there is none."""
    count = failed.shape[-1]
    return jnp.where(failed, indices(count) + 1, count + 1).min(-1) % (count + 1)


def diagonal(matrix: Array) -> Array:
    rows, columns = matrix.shape[-2:]
    return jnp.where(indices(rows)[:, None] == indices(columns), matrix, 0).sum(-1 if rows < columns else -2)
