"""IREE has no lowering for a Cholesky factorisation, as StableHLO's op or as LAPACK's potrf."""

from functools import partial
from typing import Any

import jax.numpy as jnp
from jax import Array

from harness.ir.rewrites import Fault, _lapack
from harness.ir.rewrites._in_jax import FOR_A_DYNAMIC_BATCH, Implementation, replace_with_jax
from harness.ir.rewrites._matrices import (
    column,
    diagonal,
    divided,
    entry,
    first_failure,
    indices,
    loop,
    lower_triangle,
    row,
    total,
    with_column,
)

MENDS = Fault.REFUSAL
MARKS = ("stablehlo.cholesky", "potrf_ffi")
NEEDS = FOR_A_DYNAMIC_BATCH


def rewrite(module: Any) -> bool:
    return replace_with_jax(module, "cholesky", _implementation)


def _implementation(operation: Any) -> Implementation | None:
    if operation.name == "stablehlo.cholesky":
        lower = "lower" in operation.attributes and operation.attributes["lower"].value
        return partial(_cholesky, lower=lower)
    if _lapack.routine(operation) == "potrf":
        return partial(_potrf, lower=_lapack.option(operation, "uplo") == "L")
    return None


def _cholesky(a: Array, lower: bool) -> tuple[Array]:
    factor, info = _potrf(a, lower)
    nan = complex(jnp.nan, jnp.nan) if jnp.iscomplexobj(a) else jnp.nan
    return (jnp.where(info[..., None, None] == 0, factor, nan),)


def _potrf(a: Array, lower: bool) -> tuple[Array, Array]:
    """The other triangle keeps the input's values, as in LAPACK."""
    if not lower:
        factor, info = _potrf(a.mT, lower=True)
        return factor.mT, info
    size = a.shape[-1]

    def next_column(k: Array, factor: Array) -> Array:
        known = jnp.where(indices(size) < k, factor * row(factor, k).conj()[..., None, :], 0)
        rest = column(factor, k) - total(known, -1)
        pivot = entry(rest, k).real
        root = jnp.where(pivot <= 0, pivot, jnp.sqrt(pivot))  # a failure stays on the diagonal
        below = jnp.where(indices(size) == k, root, divided(rest, root))
        return with_column(factor, k, below)

    factor = jnp.where(lower_triangle(size), loop(size, next_column, a), a)
    return factor, first_failure(diagonal(factor).real <= 0)
