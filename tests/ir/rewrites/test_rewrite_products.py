"""With no config, the library gets right the products that IREE widens or adds up wrongly."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import harness
from harness import f16, i8, u8, u16

RANDOM = np.random.default_rng(0)
X, W = (RANDOM.integers(100, 256, shape).astype(np.uint8) for shape in [(5, 16), (16, 3)])
SIGNED = (W - 170).astype(np.int8)


def products(x, w, signed, wide):
    image, kernel = x.reshape(5, 16, 1), w.T[..., None]
    return [
        lax.dot(x, w, preferred_element_type=jnp.uint32),
        x.astype(jnp.int32) @ w.astype(jnp.int32),
        jax.jit(lambda a, b: a @ b)(x.astype(jnp.float32), jax.jit(lambda a: a.astype(jnp.float32))(w)),
        lax.conv(image, kernel, (1,), "VALID", preferred_element_type=jnp.uint32)[..., 0],
        lax.dot(x, signed, preferred_element_type=jnp.int32),
        lax.dot(wide, wide.T, preferred_element_type=jnp.uint32),
    ]


@pytest.mark.parametrize("config", [None, "O2+workarounds"])
def test_unsigned_operands_are_widened_as_unsigned(config):
    wide = np.array([[40000, 3], [2, 33000]], np.uint16)
    module = harness.export(products, u8["5,16"], u8["16,3"], i8["16,3"], u16["2,2"])
    wanted = [*[X.astype(int) @ W] * 4, X.astype(int) @ SIGNED, wide.astype(int) @ wide.T]
    with module.compile(config=config) as run:
        np.testing.assert_equal(run(X, W, SIGNED, wide), wanted)


def test_a_conversion_is_kept_apart_on_every_way_to_a_product():
    def products(x, w, large):
        left, right = x.astype(jnp.int32), w.astype(jnp.int32)
        return [
            (left - 0) @ (right * 1),
            lax.fori_loop(0, 1, lambda _, total: total + left @ right, jnp.zeros((5, 3), jnp.int32)),
            lax.dot_general((x[0] > 150).astype(jnp.float32), w.T.astype(jnp.float32), (((0,), (1,)), ((), ()))),
            lax.dot(large, large, preferred_element_type=jnp.float32),
        ]

    large = np.full((2, 2), 2**31 + 2**30, np.uint32)
    wanted = [*[X.astype(int) @ W] * 2, (X[0] > 150).astype(int) @ W, large.astype(float) @ large]
    with harness.export(products, X, W, large).compile(config="O2+workarounds") as run:
        np.testing.assert_equal(run(X, W, large), wanted)


def test_a_sum_in_8_bits_does_not_stop_at_16():
    def squared(x):
        return (x.astype(jnp.float8_e4m3fn) @ x.astype(jnp.float8_e4m3fn).T).astype(jnp.float32)

    with harness.export(squared, ones := np.ones((2, 128), np.float32)).compile() as run:
        assert (run(ones) == 128).all()


def test_iree_alone_takes_them_for_signed():
    with harness.export(lambda x, w: x.astype(int) @ w.astype(int), X, W).compile(config="default") as run:
        assert (run(X, W) != X.astype(int) @ W).all()


@pytest.mark.parametrize("rows", ["2", "n"])
def test_a_long_f16_sum_does_not_stop_at_2048(rows):
    def sums(x, w):
        return x @ w, lax.conv(w.T[..., None], w.T[..., None], (1,), "VALID")[..., 0]

    with harness.export(sums, f16[f"{rows},3000"], f16["3000,3"]).compile() as run:
        for result in run(np.ones((2, 3000), np.float16), np.ones((3000, 3), np.float16)):
            assert result.dtype == np.float16 and (result == 3000).all()
