"""Values that random inputs miss: NaN, infinities, signed zeros, extremes and indices out of range."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from harness import case, f32, i32, u32

FLOATS = f32["320"].edges()  # room for every pair of edge values in one call
INTEGERS = i32["64"].edges()


@case(FLOATS, FLOATS)
def edge_arithmetic(x, y):
    return x + y, x - y, x * y


@case(FLOATS, FLOATS)
def edge_division(x, y):
    return x / y


@case(FLOATS, FLOATS)
def edge_minimum_maximum(x, y):
    return jnp.minimum(x, y), jnp.maximum(x, y)


@case(FLOATS, FLOATS)
def edge_comparisons(x, y):
    return [compare(x, y).astype(jnp.int32) for compare in (lax.eq, lax.ne, lax.lt, lax.ge)]


@case(f32["8"].edges(0.0, -0.0))
def edge_signed_zeros(x):
    """Zeros compare equal, so their sign is read through a division."""
    return 1 / x, 1 / -x, 1 / jnp.abs(x)


@case(FLOATS)
def edge_rounding(x):
    return jnp.floor(x), jnp.ceil(x)


@case(FLOATS)
def edge_exp(x):
    return jnp.exp(x)


@case(FLOATS)
def edge_log(x):
    return jnp.log(x)


@case(FLOATS)
def edge_tanh(x):
    return jnp.tanh(x)


@case(f32["4"].between(1, 2).edges(1e6, 1e20, -1e30))
def edge_sine_of_huge(x):
    return jnp.sin(x)


@case(f32["16"].between(0.5, 2).edges(-2, -0.5, 0), f32["16"].edges(0, 2, 3))
def edge_power_of_negative(x, y):
    return x**y


@case(f32["4,6"].edges(-np.inf, 1e30, -1e30))
def edge_softmax(x):
    return jax.nn.softmax(x, axis=0)


@case(f32["3,5"].edges(np.nan, np.inf))
def edge_argmax(x):
    return x.max(1), x.argmax(1)


@case(f32["24"].edges())
def edge_sort(x):
    return jnp.sort(x)


@case(INTEGERS, INTEGERS)
def edge_integer_wraparound(x, y):
    return x + y, x * y, -x, jnp.abs(x)


@case(INTEGERS, i32["64"].between(1, 9).edges(1, -2, 7, 2**31 - 1))
def edge_integer_division(x, y):
    return x // y, x % y


@case(u32["64"].edges(), u32["64"].between(0, 31).edges(0, 31, 32, 33))
def edge_shifts(x, by):
    return x << by, x >> by


@case(f32["6"], i32["12"].between(0, 5).edges(), static={"mode": ["clip", "fill"]})
def edge_gather_out_of_range(x, index, *, mode):
    return x.at[index].get(mode=mode)


@case(f32["6"], i32[""].between(0, 3).edges())
def edge_slice_is_clamped(x, start):
    return lax.dynamic_slice(x, (start,), (3,))
