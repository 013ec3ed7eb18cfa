"""IREE has no lowering for a triangular solve, as StableHLO's op or as BLAS's trsm."""

from functools import partial
from typing import Any

import jax.numpy as jnp
from jax import Array
from jax.extend.mlir.dialects import stablehlo

from harness.ir.rewrites import Fault, _lapack
from harness.ir.rewrites._in_jax import FOR_A_DYNAMIC_BATCH, Implementation, replace_with_jax
from harness.ir.rewrites._matrices import divided, entry, indices, loop, row, total, with_row

MENDS = Fault.REFUSAL
MARKS = ("stablehlo.triangular_solve", "trsm_ffi")
NEEDS = FOR_A_DYNAMIC_BATCH


def rewrite(module: Any) -> bool:
    return replace_with_jax(module, "triangular_solve", _implementation)


def _implementation(operation: Any) -> Implementation | None:
    if operation.name == "stablehlo.triangular_solve":
        left, lower, unit = (operation.attributes[name].value for name in ("left_side", "lower", "unit_diagonal"))
        form = stablehlo.TransposeAttr(operation.attributes["transpose_a"]).value
        transpose, conjugate = form != "NO_TRANSPOSE", form == "ADJOINT"
    elif _lapack.routine(operation) == "trsm":
        side, triangle, diagonal, form = (_lapack.option(operation, n) for n in ("side", "uplo", "diag", "trans_x"))
        left, lower, unit = side == "L", triangle == "L", diagonal == "U"
        transpose, conjugate = form != "N", form == "C"
    else:
        return None
    return partial(_solve, left=left, lower=lower, unit=unit, transpose=transpose, conjugate=conjugate)


def _solve(a: Array, b: Array, left: bool, lower: bool, unit: bool, transpose: bool, conjugate: bool) -> tuple[Array]:
    if conjugate:
        a = a.conj()
    if transpose == left:  # x a = b is the transpose of a' x' = b'
        a, lower = a.mT, not lower
    return (_substitute(a, b, lower, unit) if left else _substitute(a, b.mT, lower, unit).mT,)


def _substitute(a: Array, b: Array, lower: bool, unit: bool) -> Array:
    """Solves a x = b row by row, each row of x taking the place of that of b."""
    size = a.shape[-1]

    def next_row(step: Array, x: Array) -> Array:
        k = step if lower else size - 1 - step
        is_solved = indices(size) < k if lower else indices(size) > k
        coefficients = row(a, k)
        rest = row(x, k) - total(jnp.where(is_solved[:, None], coefficients[..., None] * x, 0), -2)
        return with_row(x, k, rest if unit else divided(rest, entry(coefficients, k)))

    return loop(size, next_row, b)
