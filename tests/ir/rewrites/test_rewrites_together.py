"""Rewritten ops beside, after and inside each other. NumPy gives the values: XLA is wrong on some of these too."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from rewrite_checks import Compiled, Program, assert_same

from harness import case, export, f32
from harness.backends.devices import BUILT_IN
from harness.core.outcome import Verdict
from harness.ir.rewrites import mending_wrong_results, needed_by, rewrite_names, rewritten

CPU = BUILT_IN["cpu-sync"]
O2 = ("--iree-opt-level=O2",)


def counting(*shape):
    return np.arange(1, 1 + np.prod(shape), dtype=np.float32).reshape(shape)


def ids(*values):
    return np.array(values, np.int32)


def check(function, expected, inputs_at, sizes, shapes=None, flags=(), names=None, constraints=()):
    """One compile is run at each size. It must leave its arguments as they were."""
    text = Program.of(function, *inputs_at(sizes[-1]), shapes=shapes, constraints=constraints).text
    compiled = Compiled(rewritten(text, rewrite_names() if names is None else names, CPU).text, flags)
    for size in sizes:
        results, arguments = compiled.with_arguments_after(*inputs_at(size))
        assert_same(results, expected(*inputs_at(size)))
        assert_same(arguments, inputs_at(size))


def updated(array, place, values):
    copy = array.copy()
    copy[place] = values
    return copy


def added(array, at, values):
    copy, fits = array.copy(), at < len(array)
    np.add.at(copy, at[fits], np.broadcast_to(values, (len(at), *array.shape[1:]))[fits])
    return copy


def shifts(x, at):
    twice, thrice, half = x * 2, x * 3, x / 2
    return (
        x.at[1:].set(x[:-1]),
        twice.at[1:].set(twice[:-1]),
        lax.dynamic_update_slice(thrice, thrice[:, :-1], (0, 1))[None],
        half.at[at].add(half),
        lax.fori_loop(0, 2, lambda _, c: lax.dynamic_update_slice(c, c[:, :-1] + 1, (0, 1)), x),
    )


def shifted_by_numpy(x, at):
    down, right = updated(x, np.s_[1:], x[:-1]), updated(x, np.s_[:, 1:], x[:, :-1])
    once = updated(x, np.s_[:, 1:], x[:, :-1] + 1)
    twice = updated(once, np.s_[:, 1:], once[:, :-1] + 1)
    return down, 2 * down, 3 * right[None], added(x / 2, at, x / 2), twice


def matrix_and_rows(n):
    return counting(n, 40), ids(*range(1, n + 1))


@pytest.mark.parametrize("shapes", [None, ["n, _", "n"]])
def test_an_update_that_comes_from_its_own_destination(shapes):
    check(shifts, shifted_by_numpy, matrix_and_rows, [1, 2, 6] if shapes else [6], shapes)


def test_iree_smears_such_an_update():
    def shift(x):
        return lax.dynamic_update_slice(x * 5, (x * 5)[:, :-1], (0, 1))

    x = counting(3, 40)
    (result,) = Compiled(Program.of(shift, x).text)(x)
    assert (result != updated(x * 5, np.s_[:, 1:], x[:, :-1] * 5)).any()


def into_a_ramp(x, at):
    ramp = jnp.arange(50.0)
    return ramp.at[at].add(x), lax.dynamic_update_slice(ramp, x, (at[0],)), lax.dynamic_update_slice(ramp, x, (at[1],))


def test_updates_of_one_array_that_is_made_from_no_other():
    ramp = np.arange(50, dtype=np.float32)

    def expected(x, at):
        return added(ramp, at, x), updated(ramp, np.s_[3:5], x), updated(ramp, np.s_[20:22], x)

    check(into_a_ramp, expected, lambda _: (counting(2), ids(3, 20)), [2])
    assert Program.of(into_a_ramp, counting(2), ids(3, 20)).fails_as_it_is()


def test_pads_of_dynamic_length_each_have_their_own_zeros():
    def padded(x, numpy=jnp):
        return [numpy.pad(part, ((0, 8 - x.shape[0]), (0, 0))) for part in numpy.split(x * 2, 3, -1)]

    check(padded, lambda x: padded(x, np), lambda n: [counting(n, 6)], [1, 5, 8], ["n, _"], constraints=["n <= 8"])


def test_the_rewrites_for_wrong_results_bring_along_what_they_need():
    """Two sums into zeros of a dynamic size, and one into an array that may be empty."""

    def sums(x, at):
        into = [jax.ops.segment_sum(each, at, x.shape[0]) for each in (x, x * 10)]
        return *into, x[1:].at[at[:1]].add(1.0, mode="drop")

    def expected(x, at):
        return added(0 * x, at, x), added(0 * x, at, x * 10), added(x[1:], at[:1], 1)

    def inputs(n):
        return counting(n, 3), ids(*range(n)) // 2

    check(sums, expected, inputs, [1, 2, 7], ["n, _", "n"], O2, [*mending_wrong_results()])


def test_each_turn_of_a_loop_updates_an_array_from_outside_afresh():
    def turns(x, y):
        base = x * 2 + y
        return [lax.fori_loop(0, 3, lambda i, c: c * 2 + lax.dynamic_update_slice(base, c[:2], (i,)), y)]

    def expected(x, y):
        carried = y
        for turn in range(3):
            carried = carried * 2 + updated(x * 2 + y, np.s_[turn : turn + 2], carried[:2])
        return [carried]

    check(turns, expected, lambda n: (counting(n), -counting(n) * 7), [7])


def test_a_scatter_into_a_slice():
    def into_slices(x):
        parts = [lax.pad(x, 0.0, [(2, -2, 0)]), jax.jit(lambda x: x[1:])(x)]
        return [part.at[1:].set(part[:-1]) for part in parts]

    def expected(_):
        return np.float32([0, 0, 0, 1, 2]), np.float32([2, 2, 3, 4])

    check(into_slices, expected, lambda n: [counting(n)], [5])


def test_a_barrier_keeps_its_value_from_a_later_update():
    def both(x, at):
        kept, changed = lax.optimization_barrier((x * 2).reshape(-1)), (x * 2).at[at].add(1.0)
        return changed, kept + changed.reshape(-1)

    def expected(x, at):
        return added(x * 2, at, 1), (x * 2 + added(x * 2, at, 1)).ravel()

    check(both, expected, lambda n: (counting(n, 2), ids(0, 3)), [9])


def test_windows_side_by_side_at_every_size():
    def pools(x, y):
        sums = [lax.reduce_window(each, 0.0, lax.add, (3,), (2,), "VALID") for each in (x, y)]
        return *sums, lax.reduce_window(x, -np.inf, lax.max, (3,), (1,), "SAME")

    def expected(x, y):
        sums = [np.float32([each[at : at + 3].sum() for at in range(0, len(x) - 2, 2)]) for each in (x, y)]
        return *sums, np.float32([x[max(at - 1, 0) : at + 2].max() for at in range(len(x))])

    check(pools, expected, lambda n: (counting(n), -counting(n) * 7), [*range(1, 19), 64], ["n", "n"])


def test_cumulative_sums_side_by_side_indexed_and_in_a_loop():
    def sums(x, at):
        looped = lax.fori_loop(0, 2, lambda _, carried: jnp.cumsum(carried) - x, x)
        return jnp.cumsum(x)[at], jnp.cumsum(x * x), looped

    def expected(x, at):
        return x.cumsum()[at], (x * x).cumsum(), (x.cumsum() - x).cumsum() - x

    check(sums, expected, lambda n: (counting(n), ids(*range(n))[::-1].copy()), [1, 2, 5, 17, 40], ["n", "n"], O2)


def test_a_loops_result_is_not_freed_with_its_counter():
    """It is a race on the device with threads, which most calls would lose."""
    module = export(lambda x, y: y + lax.fori_loop(0, 2, lambda _, c: c + x, x), f32["n,2"], f32["n,2"])
    with module.compile("cpu") as run:
        assert run.rewrites == ("dynamic-control-flow",)
        assert {run(counting(5, 2), counting(5, 2)).sum() for _ in range(50)} == {4 * counting(5, 2).sum()}


def test_nonzero_at_a_dynamic_size():
    def positives_first(x):
        return x[jnp.nonzero(x > 0, size=x.shape[0])[0]]

    def expected(x):
        return [np.concatenate([x[x > 0], np.full((x <= 0).sum(), x[0])])]

    check(positives_first, expected, lambda n: [counting(n) % 3 - 1], [1, 3, 7, 20], ["n"])


def test_what_a_rewrite_needs_exists_and_edits_modules():
    assert {"dynamic-reshape", "overlapping-update"} <= needed_by(rewrite_names()) <= set(rewrite_names())
    assert {"scatter", "shared-destination"} <= set(mending_wrong_results())
    assert "cholesky" not in mending_wrong_results()


def badly_scaled(dtype, shape):
    """Matrices with a column, a row or a corner whose squares underflow, and with none that is not tiny or huge."""
    random, tiny = np.random.default_rng(0), float(np.finfo(dtype).tiny)
    matrices = []
    for factor in (tiny**0.25, tiny**0.5, tiny**0.6, tiny**0.9, tiny, 0.0):
        for part in (np.s_[:, -1], np.s_[:, 1:], np.s_[0], np.s_[2:, 2:], np.s_[2:]):
            matrices.append(random.standard_normal(shape))
            matrices[-1][part] *= factor
    matrices += [random.standard_normal(shape) * factor for factor in (tiny**0.7, tiny**-0.7)]
    return np.array(matrices, dtype)


@pytest.mark.parametrize("dtype", [np.float32, pytest.param(np.float64, marks=pytest.mark.slow)])
def test_singular_values_and_eigenvalues_of_badly_scaled_matrices(dtype):
    def values(tall, square):
        return jnp.linalg.svd(tall, compute_uv=False), jnp.linalg.eigvalsh(square)

    tall, square = badly_scaled(dtype, (16, 6)), badly_scaled(dtype, (6, 6))
    square = np.where(abs(square) < abs(square.mT), square, square.mT)
    singular, eigen = Compiled(Program.of(values, tall, square, platform="cpu").rewritten_by("svd").text)(tall, square)
    wanted = np.linalg.svd(tall.astype(float), compute_uv=False), np.linalg.eigvalsh(square.astype(float))
    for got, right in zip((singular, eigen), wanted, strict=True):
        assert (abs(got - right) <= 16 * np.finfo(dtype).eps * abs(right).max(-1, keepdims=True)).all()
    if dtype is np.float32:  # A short column keeps its own digits too.
        np.testing.assert_allclose(singular[[0, 5, 10]], wanted[0][[0, 5, 10]], rtol=1e-5)


def test_a_resize_at_a_dynamic_size_is_allowed_the_rounding_of_its_scale(judge):
    """The module computes 1 / (8 / 7) in f32, where a trace at the static size has the constant 0.875."""

    @case(f32["h,w,3"], dynamic={"h": [7], "w": [5]})
    def resized(image):
        return jax.image.resize(image, (8, 8, 3), "bilinear")

    outcome = judge(resized, rewrites=("*",))
    assert outcome.verdict is Verdict.PASS and outcome.resolution < 1e-5
