"""IREE cannot call LAPACK's syevd or heevd, which JAX needs for the eigenvalues of a Hermitian matrix."""

from functools import partial
from typing import Any

import jax.numpy as jnp
from jax import Array

from harness.ir.rewrites import Fault, _lapack
from harness.ir.rewrites._in_jax import FOR_A_DYNAMIC_BATCH, Implementation, replace_with_jax
from harness.ir.rewrites._jacobi import diagonalise
from harness.ir.rewrites._matrices import adjoint, indices

MENDS = Fault.REFUSAL
MARKS = ("syevd_ffi", "heevd_ffi")
NEEDS = FOR_A_DYNAMIC_BATCH


def rewrite(module: Any) -> bool:
    return replace_with_jax(module, "eigh", _implementation)


def _implementation(operation: Any) -> Implementation | None:
    if _lapack.routine(operation) not in ("syevd", "heevd"):
        return None
    return partial(_syevd, lower=_lapack.option(operation, "uplo") == "L")


def _syevd(a: Array, lower: bool) -> tuple[Array, Array, Array]:
    """Reads one triangle, and the real part of the diagonal."""
    columns = indices(a.shape[-1])
    rows = columns[:, None]
    whole = jnp.where(rows == columns, a.real, jnp.where((rows > columns) == lower, a, adjoint(a)))
    result = diagonalise(whole, hermitian=True)
    return result.basis.mT, result.values, result.failed
