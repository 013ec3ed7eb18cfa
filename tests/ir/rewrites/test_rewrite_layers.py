"""The rewrites that let whole layers and solvers through: convolutions, pooling, attention, resizing and loops."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from jax import lax
from rewrite_checks import Compiled, Program, Refused, assert_same, examples, on_xla, random_generators, small_values

import harness
from harness import bf16, f16
from harness.ir.plain_stablehlo import at_static_sizes

O2 = "--iree-opt-level=O2"


def check_at_o2(program, name, rtol=0.0):
    actual = Compiled(program.rewritten_by(name).text, [O2])(*program.inputs)
    for got, wanted in zip(actual, program.expected(), strict=True):
        np.testing.assert_allclose(got, wanted, rtol=rtol, atol=rtol)


def random_convolution(random):
    """Of any layout, with a dynamic first spatial axis. The values are whole, so the sums are exact."""
    rank, groups, by_batch = int(random.integers(1, 3)), int(random.integers(1, 4)), random.random() < 0.25
    dtype = random.choice([np.float32, np.float16, np.int8, np.uint8, np.int32, np.complex64])
    strides, input_dilation, kernel_dilation = random.integers(1, 3, (3, rank)).tolist()
    padding = random.integers([-1, 0], 3, (rank, 2)).tolist()
    spatial = "HW"[:rank]
    layouts = ["".join(random.permutation(list(axes + spatial))) for axes in ("NC", "OI", "NC")]
    sizes = {"N": 2 * (groups if by_batch else 1), "C": 2 * (1 if by_batch else groups), "H": 7, "W": 6}
    kernel_sizes = {"O": groups * int(random.integers(1, 3)), "I": 2, "H": 3, "W": 2}
    x = small_values(random, [sizes[axis] for axis in layouts[0]], dtype)
    kernel = small_values(random, [kernel_sizes[axis] for axis in layouts[1]], dtype)
    counts = (1, groups) if by_batch else (groups, 1)
    wide = np.int32 if np.dtype(dtype).kind in "iu" else None

    def convolve(x, kernel):
        return lax.conv_general_dilated(
            x, kernel, strides, padding, input_dilation, kernel_dilation, layouts, *counts, preferred_element_type=wide
        )

    shape = ",".join("n" if axis == "H" else "_" for axis in layouts[0])
    return Program.of(convolve, x, kernel, shapes=[shape, "..."], constraints=["n >= 7"])


@examples(3)
@given(random_generators)
def test_convolution(random):
    random_convolution(random).check_on_iree("dynamic-convolution")


@examples(4)
@given(random_generators)
def test_a_rewritten_convolution_turns_back_into_stablehlo(random):
    program = random_convolution(random)
    plain = at_static_sizes(program.rewritten_by("dynamic-convolution").text, "main", [x.shape for x in program.inputs])
    assert_same(on_xla(plain, program.inputs), program.expected())


def test_one_compile_of_same_padding_serves_every_length():
    def convolve(x, kernel):
        return lax.conv(x, kernel, (2,), "SAME")

    random = np.random.default_rng(0)
    kernel = small_values(random, (3, 2, 5), np.float32)
    program = Program.of(convolve, np.ones((1, 2, 3), np.float32), kernel, shapes=["_,_,n", "..."])
    compiled = Compiled(program.rewritten_by("dynamic-convolution").text)
    for length in (1, 2, 6, 33):
        x = small_values(random, (1, 2, length), np.float32)
        assert_same(compiled(x, kernel), [np.asarray(convolve(x, kernel))])


def test_the_gradient_of_a_depthwise_convolution_and_its_pooling():
    def loss(x, kernel):
        features = lax.conv_general_dilated(x, kernel, (1,), "SAME", feature_group_count=2)
        return lax.reduce_window(features, -np.inf, lax.max, (1, 1, 3), (1, 1, 2), "SAME").sum()

    random = np.random.default_rng(0)
    inputs = [small_values(random, shape, np.float32) for shape in [(3, 2, 6), (2, 1, 3)]]
    Program.of(jax.grad(loss, (0, 1)), *inputs, shapes=["n,...", "..."]).check_on_iree("select-and-scatter")


LONE_WINDOWS = {
    "padded": lambda x: lax.reduce_window(x[0, 0], -np.inf, lax.max, (3, 1), (4, 1), [(1, 2), (0, 0)]),
    "two inputs": lambda x: lax.reduce_window(
        (x[0, 0], x[1, 1]), (0.0, 0.0), lambda a, b: (a[0] + b[0], a[1] + b[1]), (2, 2), (2, 3)
    ),
    "convolution": lambda x: lax.conv(x, x[:, :, :2, :2], (2, 2), "VALID"),
    "dilated": lambda x: lax.conv_general_dilated(x, x[:, :, :2, :2], (3, 2), [(0, 1), (0, 0)], rhs_dilation=(2, 2)),
}


@pytest.mark.parametrize("name", LONE_WINDOWS)
def test_a_window_that_fits_once_and_leaves_elements_over(name):
    program = Program.of(LONE_WINDOWS[name], small_values(np.random.default_rng(0), (2, 2, 3, 4), np.float32))
    program.check_on_xla("lone-window")
    program.check_on_iree("lone-window")


def test_a_scattered_mask_that_is_counted_twice():
    def counts(x):
        mask = jnp.ones((2, 4), bool).at[:, 1:].set(x > 2)
        return jnp.cumsum(mask, 1) + 1, jnp.cumsum(mask, 1) * 2

    Program.of(counts, np.arange(6, dtype=np.float32).reshape(2, 3)).check_on_iree("scatter")


def test_a_plain_convolution_of_a_dynamic_batch_is_left_alone():
    inputs = np.ones((2, 2, 6), np.float32), np.ones((3, 2, 3), np.float32)
    assert Program.of(lambda x, k: lax.conv(x, k, (2,), "SAME"), *inputs, shapes=["n,...", "..."]).is_left_alone()


@examples(2)
@given(random_generators)
def test_bitcast(random):
    narrow = random.choice([np.uint8, np.int8, np.int16, np.uint16])
    wide = random.choice([np.uint32, np.int32, np.float32, np.uint64])
    whole = np.abs(random.normal(size=(3, 2)) * 1e9).astype(wide)
    parts = whole[::-1].copy().view(narrow).reshape(3, 2, -1)

    def both_ways(whole, parts):
        return lax.bitcast_convert_type(whole, narrow), lax.bitcast_convert_type(parts, wide)

    Program.of(both_ways, whole, parts, shapes=["n,_", "n,m,_"]).check_on_iree("dynamic-bitcast")


@pytest.mark.parametrize("spec", [f16, pytest.param(bf16, marks=pytest.mark.slow)], ids=str)
def test_attention_in_16_bits_and_its_gradient(spec):
    def gradient(q, k, v):
        return jax.grad(lambda q: jax.nn.dot_product_attention(q, k, v, is_causal=True).astype("f4").var())(q)

    inputs = [np.random.default_rng(heads).normal(size=(1, 5, heads, 4)).astype(spec.dtype) for heads in (4, 2, 2)]
    with harness.export(gradient, *inputs).compile(config="O2+workarounds") as run:
        actual = run(*inputs).astype(np.float32)
    expected = gradient(*(each.astype(np.float32) for each in inputs))
    np.testing.assert_allclose(actual, expected, atol=0.03 * np.abs(expected).max())


def test_a_softmax_whose_logits_nothing_else_reads_is_left_alone():
    assert Program.of(lambda x: jax.nn.softmax(x * 2), np.ones((3, 4), np.float32)).is_left_alone()


@pytest.mark.slow
def test_resizing_from_a_dynamic_size():
    image = np.random.default_rng(0).random((5, 6), np.float32)
    program = Program.of(lambda x: jax.image.resize(x, (8, 8), "bilinear"), image, shapes=["n,m"])
    check_at_o2(program, "normalisation", rtol=1e-5)


def layer_norm(x):
    return (x - x.mean(1, keepdims=True)) * lax.rsqrt(x.var(1, keepdims=True) + 0.1)


def test_the_gradient_of_a_norm_over_a_long_axis():
    x, weights = np.random.default_rng(0).normal(size=(2, 2, 9000)).astype(np.float32)
    program = Program.of(lambda x, weights: jax.vjp(layer_norm, x)[1](weights), x, weights)
    check_at_o2(program, "normalisation", rtol=1e-4)


def test_a_norm_over_a_short_axis_is_left_alone():
    assert Program.of(lambda x: layer_norm(x + 1), np.ones((2, 768), np.float32)).is_left_alone()


def padded_pool(x):
    return lax.reduce_window(x, 0.0, lax.add, (3, 1), (1, 1), "SAME")


@pytest.mark.parametrize(
    "both",
    [
        lambda x, y: (jnp.pad((x + y) * x, 1), jnp.pad(x + y, 1)),
        lambda x, y: (lax.dynamic_update_slice(jnp.zeros((5, 4)), (total := x + y) * x, (1, 0)), padded_pool(total)),
    ],
    ids=["written twice", "a pool and an update"],
)
def test_two_padded_arrays_of_which_one_comes_from_the_other(both):
    program = Program.of(both, *small_values(np.random.default_rng(0), (2, 3, 4), np.float32))
    with pytest.raises(Refused):
        Compiled(program.text, [O2])
    check_at_o2(program, "chained-pads")


def test_two_padded_arrays_that_only_share_a_source_are_left_alone():
    x = np.ones((3, 4), np.float32)
    assert Program.of(lambda x, y: (jnp.pad((x + y) * x, 1), jnp.pad((x + y) * y, 1)), x, x).is_left_alone()


def test_a_short_argsort_and_a_long_top_k_are_left_alone():
    assert Program.of(lambda x: (jnp.argsort(x[:99]), lax.top_k(x, 3)[1]), np.ones(9000, np.float32)).is_left_alone()


def test_the_order_of_a_dynamic_number_of_values():
    def orders(x):
        return jnp.argsort(x), lax.top_k(jnp.pad(x, (0, 2)), 2)[1]

    Program.of(orders, np.float32([3, 1, 4, 2]), shapes=["n"]).check_on_iree("unread-sort")


def test_a_dynamic_size_becomes_unsigned_through_a_call_or_a_float():
    def sizes(x):
        return jax.jit(lambda size: (size - 9).astype(jnp.uint8))(x.shape[0]), jnp.uint32(jnp.float32(x.shape[0]) / 2)

    Program.of(sizes, np.ones(5, np.float32), shapes=["n"]).check_on_iree("unsigned-dimension-size")


def test_every_other_column_of_a_dynamic_batch():
    def spread(x):
        return lax.slice_in_dim(x, 1, 5, 2, axis=1)[:, 1, None] * x

    x = small_values(np.random.default_rng(0), (3, 5), np.float32)
    Program.of(spread, x, shapes=["n,_"]).check_on_iree("dynamic-columns")


def test_a_product_along_an_empty_axis():
    inputs = np.ones((2, 3, 0), np.float32), np.ones((2, 0, 4), np.float32)
    program = Program.of(lambda x, y: (x @ y + 1, x[0] @ y[0, :, :2]), *inputs, shapes=["b,n,_", "b,_,4"])
    program.check_on_iree("empty-product")


@pytest.mark.slow
def test_gmres():
    def solve(a, b):
        return jax.scipy.sparse.linalg.gmres(a @ a.T + 6 * jnp.eye(6), b)[0]

    random = np.random.default_rng(0)
    check_at_o2(Program.of(solve, *(random.random(shape, np.float32) for shape in [(6, 6), 6])), "loop-state", 1e-4)


def test_a_loop_whose_state_becomes_constant_or_another_states_twin():
    def halve(x):
        def step(state):
            value, is_first, _, twin = state
            value = jnp.where(is_first, value + twin, value / 2)
            return value, jnp.where(True, False, is_first), value.max(), value

        return lax.while_loop(lambda state: state[2] > 1, step, (x, True, x.max(), x * 2))[0]

    Program.of(halve, np.float32([3, 40])).check_on_iree("loop-state")


def test_nested_loops_that_update_and_swap_their_state():
    def nested(x):
        def outer(state):
            turn, a, b = state
            _, inner = lax.while_loop(lambda s: s[0] < turn, lambda s: (s[0] + 1, s[1].at[s[0]].add(b[0])), (0, a))
            return turn * 2, b, inner

        _, a, b = lax.while_loop(lambda state: state[0] < 5, outer, (1, x * 2, x * 2))
        return a.at[0].set(7), jnp.cumsum(a) + b

    Program.of(nested, np.float32([1, 2, 3, 4])).check_on_iree("loop-state")


def test_a_scan_from_zeros_is_left_alone():
    assert Program.of(lambda x: lax.fori_loop(0, 3, lambda _, y: y + x, jnp.zeros(2)), np.ones(2, "f4")).is_left_alone()


def test_only_the_branches_for_the_programs_own_platform_stay():
    def twice(x):
        return lax.fori_loop(0, 2, lambda _, x: jnp.linalg.cholesky(x @ x.T + jnp.eye(3)), x)

    x = np.eye(3, dtype=np.float32)
    exported = jax.export.export(jax.jit(twice), platforms=("rocm", "cpu", "cuda"))(x)
    program = Program.of(exported.call, x, platform="cpu")
    assert "cusolver" in program.text
    compiled = Compiled(program.rewritten_by("other-platforms").text)
    assert_same(compiled(x), [np.asarray(twice(x))], rtol=1e-6)


def test_a_platform_that_the_caller_chooses_keeps_its_branch():
    exported = jax.export.export(jax.jit(jnp.linalg.cholesky), platforms=("cuda", "cpu"))(np.eye(3, dtype=np.float32))
    assert "cusolver" in Program(exported.mlir_module(), []).rewritten_by("cholesky").text
