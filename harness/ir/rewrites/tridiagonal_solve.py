"""IREE cannot call LAPACK's gtsv, which solves a tridiagonal system on the CPU."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from harness.ir.rewrites import Fault, _lapack
from harness.ir.rewrites._in_jax import FOR_A_DYNAMIC_BATCH, replace_with_jax
from harness.ir.rewrites._matrices import State, divided, fenced, first_failure, indices, rough_size, zeros

MENDS = Fault.REFUSAL
MARKS = ("gtsv_ffi",)
NEEDS = FOR_A_DYNAMIC_BATCH


def rewrite(module: Any) -> bool:
    return replace_with_jax(module, "tridiagonal_solve", lambda op: _gtsv if _lapack.routine(op) == "gtsv" else None)


def _gtsv(below: Array, main: Array, above: Array, b: Array) -> tuple[Array | None, ...]:
    """LAPACK's scratch copies of the three diagonals, then the solution and info. Rows are swapped as in LAPACK."""
    size = main.shape[-1]
    above = jnp.where(indices(size) < size - 1, above, 0)
    # An equation is three coefficients, from the first column that is not yet eliminated, and its right-hand sides.
    equations = jnp.moveaxis(jnp.concatenate([jnp.stack([below, main, above], -1), b], -1), -2, 0)
    last, reduced = _scan(_eliminate, _without_first_column(equations[0]), equations[1:])
    reduced = jnp.concatenate([reduced, last[None]])
    beyond = zeros(b[..., 0, :].shape, b.dtype)
    _, solution = _scan(_substitute, (beyond, beyond), reduced, reverse=True)
    info = first_failure(rough_size(jnp.moveaxis(reduced[..., 0], 0, -1)) == 0)
    return None, None, None, jnp.moveaxis(solution, 0, -2), info


def _scan(
    step: Callable[[State, Array], tuple[State, Array]], start: State, equations: Array, reverse: bool = False
) -> tuple[State, Array]:
    """Collects real and imaginary parts, since IREE cannot fill a buffer with a value of 128 bits."""

    def step_in_parts(state: State, equation: Array) -> tuple[State, Any]:
        state, output = step(state, equation)
        return state, (output.real, output.imag)

    end, (real, imag) = lax.scan(step_in_parts, start, equations, reverse=reverse)
    return fenced((end, lax.complex(real, imag) if jnp.iscomplexobj(equations) else real))


def _without_first_column(equation: Array) -> Array:
    zero = zeros((*equation.shape[:-1], 1), equation.dtype)
    return jnp.concatenate([equation[..., 1:3], zero, equation[..., 3:]], -1)


def _eliminate(held: Array, following: Array) -> tuple[Array, Array]:
    swap = rough_size(following[..., :1]) > rough_size(held[..., :1])
    pivot, other = jnp.where(swap, following, held), jnp.where(swap, held, following)
    return _without_first_column(other - divided(other[..., :1], pivot[..., :1]) * pivot), pivot


def _substitute(later: tuple[Array, Array], equation: Array) -> tuple[tuple[Array, Array], Array]:
    rest = equation[..., 3:] - equation[..., 1:2] * later[0] - equation[..., 2:3] * later[1]
    unknown = divided(rest, equation[..., :1])
    return (unknown, later[0]), unknown
