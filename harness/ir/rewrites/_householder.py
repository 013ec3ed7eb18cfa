"""Householder reflections, with LAPACK's signs and storage: each is 1 - tau v v*, with v below a diagonal of ones."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from harness.ir.rewrites._matrices import (
    adjoint,
    column,
    divided,
    entry,
    identities,
    indices,
    length,
    loop,
    outer,
    rough_size,
    row,
    total,
    with_column,
    zeros,
)


class Factoring(NamedTuple):
    matrix: Array  # R, with the reflections' vectors below it
    taus: Array
    excess: Array  # what rounding has added to each element. The next step takes it off, so that it does not pile up

    @classmethod
    def of(cls, a: Array) -> "Factoring":
        return cls(a, zeros((*a.shape[:-2], min(a.shape[-2:])), a.dtype), zeros(a.shape, a.dtype))


def factor(a: Array) -> tuple[Array, Array]:
    end = loop(min(a.shape[-2:]), clear_column, Factoring.of(a))
    return end.matrix, end.taus


def clear_column(k: Array, state: Factoring) -> Factoring:
    """One step of `factor`."""
    a, taus, excess = state
    height, width = a.shape[-2:]
    values = column(a, k)
    head, below = entry(values, k), indices(height) > k
    is_clear = (jnp.where(below, rough_size(values), 0).max(-1, keepdims=True) == 0) & (head.imag == 0)
    size = length(jnp.where(indices(height) >= k, values, 0))
    new_head = jnp.where(is_clear, head.real, jnp.where(jnp.signbit(head.real), size, -size))
    tau = jnp.where(is_clear, 0, divided(new_head - head, new_head))
    values = jnp.where(below & ~is_clear, divided(values, head - new_head), values)
    values = jnp.where(indices(height) == k, new_head, values)

    change = _taken_by_reflection(a, k, values, tau.conj()) + excess
    reflected = a - change
    return Factoring(
        jnp.where(indices(width) > k, reflected, with_column(a, k, values)),
        jnp.where(indices(taus.shape[-1]) == k, tau, taus),
        (reflected - a) + change,
    )


def hessenberg(a: Array) -> tuple[Array, Array]:
    """Each step clears a column as in a QR of all rows but the first, and then reflects the columns likewise."""

    def step(k: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        a, taus = state
        lower, taus, _ = clear_column(k, Factoring.of(a[..., 1:, :])._replace(taus=taus))
        a = jnp.concatenate([a[..., :1, :], lower], -2)
        taken = _taken_by_reflection(adjoint(a[..., 1:]), k, column(lower, k), entry(taus, k).conj())
        return jnp.concatenate([a[..., :1], a[..., 1:] - adjoint(taken)], -1), taus

    steps = a.shape[-1] - 1
    start = a, zeros((*a.shape[:-2], steps), a.dtype)
    return loop(steps, step, start) if steps else start


def q_times(reflections: Array, taus: Array, c: Array, adjoint: bool = False) -> Array:
    """Q c or Q* c, where Q is the product of the reflections."""
    count = taus.shape[-1]

    def reflect(step: Array, c: Array) -> Array:
        k = step if adjoint else count - 1 - step
        tau = entry(taus, k)
        return c - _taken_by_reflection(c, k, column(reflections, k), tau.conj() if adjoint else tau)

    return loop(count, reflect, c) if count else c


def q_columns(reflections: Array, taus: Array, count: int) -> Array:
    """The first columns of Q."""
    return q_times(reflections, taus, identities((*reflections.shape[:-1], count), reflections.dtype))


def _taken_by_reflection(matrix: Array, k: Array, stored: Array, tau: Array) -> Array:
    rows = indices(matrix.shape[-2])
    # Row k weighs most, and comes last so that the other terms are not rounded to its size.
    shares = total(jnp.where(rows[:, None] > k, stored.conj()[..., None] * matrix, 0), -2) + row(matrix, k)
    return jnp.where(rows[:, None] >= k, outer(jnp.where(rows == k, 1, stored), tau * shares), 0)
