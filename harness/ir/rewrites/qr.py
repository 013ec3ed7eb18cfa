"""IREE cannot call the routines of a QR factorisation, which JAX takes from LAPACK or from inside XLA."""

from functools import partial
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from harness.ir import mlir
from harness.ir.rewrites import Fault, _householder, _lapack
from harness.ir.rewrites._householder import Factoring
from harness.ir.rewrites._in_jax import FOR_A_DYNAMIC_BATCH, Implementation, replace_with_jax
from harness.ir.rewrites._matrices import adjoint, indices, length, loop, with_rows_swapped

MENDS = Fault.REFUSAL
MARKS = ("Qr", "HouseholderReflectors", "geqrf_ffi", "geqp3_ffi", "gehrd_ffi", "gqr_ffi", "mqr_ffi")
NEEDS = FOR_A_DYNAMIC_BATCH


def rewrite(module: Any) -> bool:
    return replace_with_jax(module, "qr", _implementation)


def _implementation(operation: Any) -> Implementation | None:
    match _lapack.routine(operation) or mlir.custom_call_target(operation):
        case "geqrf" | "Qr":
            return _householder.factor
        case "geqp3":
            return _factor_with_pivots
        case "gehrd":  # JAX always asks for the whole matrix
            return lambda a: [*_householder.hessenberg(a), None]
        case "orgqr" | "ungqr" | "ProductOfElementaryHouseholderReflectors":
            return lambda a, taus: [_householder.q_columns(a, taus, a.shape[-1])]
        case "ormqr" | "unmqr":
            options = operation.attributes["mhlo.backend_config"]
            return partial(_multiply, left=options["left"].value, transpose=options["transpose"].value)
    return None


def _multiply(a: Array, taus: Array, c: Array, left: bool, transpose: bool) -> tuple[Array]:
    if left:
        return (_householder.q_times(a, taus, c, adjoint=transpose),)
    return (adjoint(_householder.q_times(a, taus, adjoint(c), adjoint=not transpose)),)


def _factor_with_pivots(a: Array, order: Array) -> tuple[Array, Array, Array]:
    """Each step takes the longest column that is left. JAX passes zeros for `order`, which leaves them all free."""
    height, width = a.shape[-2:]

    def step(k: Array, state: tuple[Factoring, Array]) -> tuple[Factoring, Array]:
        (a, taus, excess), order = state
        lengths = length(jnp.where(indices(height) >= k, a.mT, 0))[..., 0]
        longest = lax.argmax(jnp.where(indices(width) >= k, lengths, -1), lengths.ndim - 1, jnp.int32)

        def swapped(matrix: Array) -> Array:
            return with_rows_swapped(matrix.mT, k, longest).mT

        return _householder.clear_column(k, Factoring(swapped(a), taus, swapped(excess))), swapped(order)

    *batch, _ = order.shape
    order = jnp.broadcast_to(indices(width) + 1, (*batch, 1, width))
    end, order = loop(min(height, width), step, (Factoring.of(a), order))
    return end.matrix, order[..., 0, :], end.taus
