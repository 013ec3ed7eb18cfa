"""IREE cannot call LAPACK's gtsv, which solves a tridiagonal system on the CPU."""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from harness.ir.rewrites import _lapack
from harness.ir.rewrites._in_jax import replace_with_jax
from harness.ir.rewrites._matrices import divided, fenced, first_failure, indices, rough_size

MARKS = ("gtsv_ffi",)


def rewrite(module: Any) -> bool:
    return replace_with_jax(module, "tridiagonal_solve", lambda op: _gtsv if _lapack.routine(op) == "gtsv" else None)


def _gtsv(below: Array, main: Array, above: Array, b: Array) -> tuple[Array | None, ...]:
    """LAPACK's scratch copies of the three diagonals, then the solution and info. Rows are swapped as in LAPACK."""
    size = main.shape[-1]
    above = jnp.where(indices(size) < size - 1, above, 0)
    # An equation is three coefficients, from the first column that is not yet eliminated, and its right-hand sides.
    equations = jnp.moveaxis(jnp.concatenate([jnp.stack([below, main, above], -1), b], -1), -2, 0)
    last, reduced = fenced(lax.scan(_eliminate, _without_first_column(equations[0]), equations[1:]))
    reduced = jnp.concatenate([reduced, last[None]])
    zeros = jnp.zeros_like(b[..., 0, :])
    _, solution = fenced(lax.scan(_substitute, (zeros, zeros), reduced, reverse=True))
    info = first_failure(rough_size(jnp.moveaxis(reduced[..., 0], 0, -1)) == 0)
    return None, None, None, jnp.moveaxis(solution, 0, -2), info


def _without_first_column(equation: Array) -> Array:
    return jnp.concatenate([equation[..., 1:3], jnp.zeros_like(equation[..., :1]), equation[..., 3:]], -1)


def _eliminate(held: Array, following: Array) -> tuple[Array, Array]:
    swap = rough_size(following[..., :1]) > rough_size(held[..., :1])
    pivot, other = jnp.where(swap, following, held), jnp.where(swap, held, following)
    return _without_first_column(other - divided(other[..., :1], pivot[..., :1]) * pivot), pivot


def _substitute(later: tuple[Array, Array], equation: Array) -> tuple[tuple[Array, Array], Array]:
    rest = equation[..., 3:] - equation[..., 1:2] * later[0] - equation[..., 2:3] * later[1]
    unknown = divided(rest, equation[..., :1])
    return (unknown, later[0]), unknown
