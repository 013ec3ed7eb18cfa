"""IREE cannot call LAPACK's gesdd or gesvd, which JAX needs for a singular value decomposition."""

from functools import partial
from typing import Any

import jax.numpy as jnp
from jax import Array

from harness.ir.rewrites import Fault, _householder, _lapack
from harness.ir.rewrites._in_jax import FOR_A_DYNAMIC_BATCH, Implementation, replace_with_jax
from harness.ir.rewrites._jacobi import diagonalise
from harness.ir.rewrites._matrices import adjoint, diagonal

MENDS = Fault.REFUSAL
MARKS = ("gesdd_ffi", "gesvd_ffi")
NEEDS = FOR_A_DYNAMIC_BATCH


def rewrite(module: Any) -> bool:
    return replace_with_jax(module, "svd", _implementation)


def _implementation(operation: Any) -> Implementation | None:
    if _lapack.routine(operation) not in ("gesdd", "gesvd"):
        return None
    return partial(_gesdd, mode=_lapack.option(operation, "mode"))


def _gesdd(a: Array, mode: str) -> tuple[Array | None, ...]:
    """LAPACK's scratch copy of `a`, then S, U, V* and info. The mode asks for no vectors (N), some (S) or all (A)."""
    is_wide = a.shape[-2] < a.shape[-1]
    tall = adjoint(a) if is_wide else a
    result = diagonalise(tall, hermitian=False)
    if mode == "N":
        return None, result.values, None, None, result.failed
    # The images give U, but for those that are zero or mere noise. A QR factorisation completes them to a basis.
    reflections, taus = _householder.factor(result.images.mT)
    left = _householder.q_columns(reflections, taus, tall.shape[-2 if mode == "A" else -1])
    right = jnp.where(diagonal(reflections).real[..., None, :] < 0, -result.basis.mT, result.basis.mT)
    if is_wide:
        left, right = right, left
    return None, result.values, left, adjoint(right), result.failed
