"""The rewrites for sums that IREE gets wrong: those of one constant, and windows that share their start."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from rewrite_checks import Program

import harness

X = np.arange(1, 65, dtype=np.float32)


def halves(*shape):
    """IREE finds these to be constant only after it has left StableHLO."""
    return jnp.ones(shape) / jnp.full(shape, 2.0)


def carried(x):
    return lax.while_loop(lambda s: s[0] < 9, lambda s: (s[0] + (s[1] / 2).sum(), s[1]), (x[0], jnp.ones(64)))[0]


CONSTANT_TERMS = {
    "rows": lambda x: x[:4] + halves(4, 64).sum(1),
    "product": lambda x: x[0] * (halves(20) * 4).prod(),
    "either branch": lambda x: jnp.where(x > 9, halves(64), halves(64)).sum(),
    "known branch": lambda x: jnp.where(jnp.ones(64, bool), halves(64), x).sum(),
    "self-comparison": lambda x: (lambda whole: whole == whole)(x.astype(int)).astype(float).sum(),
    "one of two": lambda x: lax.reduce((x, halves(64)), (0.0, 0.0), lambda a, b: (a[0] + b[0], a[1] + b[1]), (0,)),
    "dot": lambda x: x[:4] + jnp.einsum("ij,ij->i", halves(4, 64), halves(4, 64)),
    "loop": carried,
}


@pytest.mark.parametrize("name", CONSTANT_TERMS)
def test_terms_that_are_one_constant(name):
    program = Program.of(CONSTANT_TERMS[name], X)
    assert program.fails_as_it_is()
    program.check_on_iree("constant-terms")


def test_the_library_gives_the_right_gradient_of_a_log_density_by_default():
    gradient = jax.grad(lambda scale, x: jax.scipy.stats.norm.logpdf(x, 30, scale).sum())
    with harness.export(gradient, np.float32(20), X).compile() as run:
        np.testing.assert_allclose(run(np.float32(20), X), gradient(20.0, X), rtol=1e-4)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (x / 2).sum(),
        lambda x: x + halves(64).max(),
        lambda x: jnp.full(9, x[0]).sum(),
        lambda x: x @ halves(64),
    ],
)
def test_terms_that_vary_or_count_only_once_are_left_alone(function):
    assert Program.of(function, X).is_left_alone()


@pytest.mark.parametrize("dtype", [jnp.complex64, jnp.bfloat16, jnp.float8_e4m3fn, jnp.uint8, jnp.int4, jnp.float16])
def test_constant_terms_of_other_types(dtype):
    def total(x):
        return lax.reduce(jnp.full(3, 2, dtype), np.zeros((), dtype), lax.add, (0,)).astype(jnp.complex64).real * x

    Program.of(total, X).check_on_xla("constant-terms")


def moving_sum(x):
    return lax.reduce_window(x, np.zeros((), x.dtype), lax.add, (3,), (1,), "SAME")


def before_and_inside(step):
    return lambda x: lax.fori_loop(0, 2, lambda _, y: step(y - 1), step(x))


WINDOWS = {
    "unsigned": (before_and_inside(moving_sum), np.uint32),
    "one function": (before_and_inside(jax.jit(moving_sum)), np.float32),
    "maximum": (before_and_inside(lambda x: lax.reduce_window(x, -np.inf, lax.max, (3,), (1,), "SAME")), np.float32),
    "two loops": (lambda x: lax.fori_loop(0, 2, lambda _, y: before_and_inside(moving_sum)(y), x), np.float32),
}


@pytest.mark.parametrize("name", WINDOWS)
def test_a_window_before_a_loop_and_inside_it(name):
    function, dtype = WINDOWS[name]
    program = Program.of(function, X[:5].astype(dtype))
    assert program.fails_as_it_is()
    program.check_on_iree("shared-window-start")


def test_a_window_that_is_only_inside_a_loop_is_left_alone():
    assert Program.of(lambda x: lax.fori_loop(0, 2, lambda _, y: moving_sum(y), x), X).is_left_alone()
