"""Factorisations, solves and FFTs against XLA, which on the CPU means LAPACK. One compile serves many edge values."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from jax import lax
from rewrite_checks import Compiled, Program, examples, random_generators

from harness.core import dtypes
from harness.ir import xla

DTYPES = [np.float32, np.complex64, np.float64, np.complex128]
BATCHES = [(), (), (2,), (2, 3)]
SIZES = [1, 2, 3, 4, 5, 8, 13, 35]  # the last is summed in groups
FFT_LENGTHS = [1, 2, 3, 8, 17, 64, 67, 100, 134, 360]  # one stage, Bluestein's method, several stages
ROUNDINGS_ALLOWED = 200


@dataclass
class Example:
    function: Callable
    input_sets: list
    platform: str = "cpu"
    canonical: Callable = list  # turns the results into what is unique about them


def pick(random, items):
    return items[random.integers(len(items))]


def flags(random, *names):
    return {name: bool(random.integers(2)) for name in names}


def normal(random, shape, dtype):
    imaginary = 1j * random.normal(size=shape) if np.dtype(dtype).kind == "c" else 0
    return (random.normal(size=shape) + imaginary).astype(dtype)


def adjoint(matrix):
    return matrix.conj().swapaxes(-1, -2)


def at_every_scale(matrix):
    """The squares of the large and the small one are out of range."""
    factor = float(ml_dtypes.finfo(matrix.dtype).max) ** 0.7
    return [(matrix * each).astype(matrix.dtype) for each in (1, factor, 1 / factor)]


def identity_like(matrix):
    return np.broadcast_to(np.eye(*matrix.shape[-2:], dtype=matrix.dtype), matrix.shape).copy()


def well_conditioned(random, shape, dtype):
    u, values, vh = np.linalg.svd(normal(random, shape, dtype), full_matrices=False)
    return (u * random.uniform(1, 2, values.shape)[..., None, :] @ vh).astype(dtype)


def with_nan(matrix):
    """Only the first of a batch has it."""
    spoiled = matrix.copy()
    spoiled.flat[0] = np.nan
    return spoiled


def cholesky(random, dtype, batch, height, width):
    root = well_conditioned(random, (*batch, height, height), dtype)
    a = np.tril(root @ adjoint(root)) + np.triu(normal(random, root.shape, dtype), 1)
    indefinite = a.copy()
    indefinite.flat[-1] = -1
    matrices = [*at_every_scale(a), identity_like(a), indefinite, np.zeros_like(a)]
    return Example(lax.linalg.cholesky_p.bind, [[each] for each in matrices], pick(random, ["cpu", "iree"]))


def triangular_solve(random, dtype, batch, height, width):
    options = flags(random, "left_side", "lower", "transpose_a", "conjugate_a", "unit_diagonal")
    a = normal(random, (*batch, height, height), dtype) / height
    a += 4 * identity_like(a)
    b = normal(random, (*batch, height, width) if options["left_side"] else (*batch, width, height), dtype)
    is_read = np.tri(height, k=-options["unit_diagonal"], dtype=bool)
    input_sets = [[a, b], [np.where(is_read if options["lower"] else is_read.T, a, np.nan), b], [a, 0 * b]]
    if not options["unit_diagonal"]:
        input_sets += [[scaled, b] for scaled in at_every_scale(a)[1:]]
    return Example(partial(lax.linalg.triangular_solve, **options), input_sets, pick(random, ["cpu", "iree"]))


def lu(random, dtype, batch, height, width):
    a = well_conditioned(random, (*batch, height, width), dtype)
    matrices = [*at_every_scale(a), identity_like(a)[..., ::-1].copy(), np.ones_like(a), np.zeros_like(a)]
    return Example(lax.linalg.lu, [[each] for each in matrices])


def tridiagonal_solve(random, dtype, batch, height, width):
    small, large = normal(random, (2, *batch, height), dtype) / 10
    large += 2
    b = normal(random, (*batch, height, width), dtype)
    # With a zero diagonal, pairs of rows must change places. If one is left over, the matrix is singular.
    is_odd = np.arange(height) % 2 == 1
    paired = [large * is_odd, 0 * small, large * ~is_odd, b]
    return Example(lax.linalg.tridiagonal_solve, [[small, large, small[..., ::-1].copy(), b], paired])


def qr(random, dtype, batch, height, width):
    a = well_conditioned(random, (*batch, height, width), dtype)
    options = flags(random, "full_matrices", "pivoting")
    matrices = [*at_every_scale(a), np.zeros_like(a)]
    if options["pivoting"]:
        return Example(partial(lax.linalg.qr, **options), [[each] for each in matrices])
    matrices += [np.triu(a), -identity_like(a)]
    return Example(partial(lax.linalg.qr, **options), [[each] for each in matrices], pick(random, ["cpu", "iree"]))


def product_with_q(random, dtype, batch, height, width):
    options = flags(random, "left", "transpose")

    def function(a, c):
        reflections, taus = jnp.linalg.qr(a, mode="raw")
        return lax.linalg.ormqr(reflections.mT, taus, c, **options)

    c = normal(random, (*batch, height, 3) if options["left"] else (*batch, 3, height), dtype)
    return Example(function, [[well_conditioned(random, (*batch, height, min(height, width)), dtype), c]])


def hessenberg(random, dtype, batch, height, width):
    size = min(height, 5)  # each step magnifies the rounding of those before
    a = well_conditioned(random, (*batch, size, size), dtype)
    return Example(lax.linalg.hessenberg, [[each] for each in (*at_every_scale(a), np.triu(a), np.zeros_like(a))])


def hard_to_diagonalise(a):
    """With equal, zero and widely spread values."""
    grades = np.logspace(0, -12, a.shape[-1]).astype(a.dtype)
    one_row = a * (np.arange(a.shape[-2]) == 0)[:, None]
    return [*at_every_scale(a), identity_like(a), np.ones_like(a), np.zeros_like(a), a * grades, one_row, with_nan(a)]


def eigh(random, dtype, batch, height, width):
    def canonical(results):
        vectors, values = results
        return [values, vectors * values[..., None, :] @ adjoint(vectors), adjoint(vectors) @ vectors]

    function = partial(lax.linalg.eigh, symmetrize_input=False, **flags(random, "lower"))
    matrices = hard_to_diagonalise(normal(random, (*batch, height, height), dtype))
    if height <= 2:
        matrices.pop()  # LAPACK has closed forms for these, which let a NaN spoil only some of the results
    return Example(function, [[each] for each in matrices], canonical=canonical)


def svd(random, dtype, batch, height, width):
    def canonical(results):
        if len(results) == 1:
            return results
        u, values, vh = results
        count = values.shape[-1]
        return [values, u[..., :count] * values[..., None, :] @ vh[..., :count, :], adjoint(u) @ u, vh @ adjoint(vh)]

    function = partial(lax.linalg.svd, compute_uv=random.random() < 0.8, **flags(random, "full_matrices"))
    matrices = hard_to_diagonalise(normal(random, (*batch, height, width), dtype))
    return Example(function, [[each] for each in matrices], canonical=canonical)


def fft(random, dtype, batch, height, width):
    lengths = [*[pick(random, SIZES) for _ in range(random.integers(3))], pick(random, FFT_LENGTHS)]
    if len(lengths) == 1 and lengths[0] in (1, 2, 8, 64):
        lengths = [height, *lengths]  # or IREE's own would do
    kind = pick(random, ["FFT", "IFFT", "IRFFT"]) if np.dtype(dtype).kind == "c" else "RFFT"
    x = normal(random, (*batch, *lengths[:-1], lengths[-1] // 2 + 1 if kind == "IRFFT" else lengths[-1]), dtype)
    function = partial(lax.fft, fft_type=kind, fft_lengths=tuple(lengths))
    return Example(function, [[each] for each in (*at_every_scale(x), np.ones_like(x), np.zeros_like(x))], "iree")


def complex_pad(random, dtype, batch, height, width):
    x = normal(random, (*batch, height, width), np.result_type(dtype, np.complex64))
    amounts = [(int(random.integers(-1, 3)), int(random.integers(1, 3)), int(random.integers(2))) for _ in x.shape]
    return Example(lambda x: lax.pad(x, x.dtype.type(1 - 2j), amounts), [[x], [with_nan(x)]], "iree")


REWRITE_OF = {
    cholesky: "cholesky",
    triangular_solve: "triangular-solve",
    lu: "lu",
    tridiagonal_solve: "tridiagonal-solve",
    qr: "qr",
    product_with_q: "qr",
    eigh: "eigh",
    svd: "svd",
    fft: "fft",
    complex_pad: "complex-pad",
    hessenberg: "qr",
}


def lowered(function, inputs, platform):
    """jax.export would refuse the newer calls to LAPACK."""
    with jax.enable_x64(dtypes.needs_x64(inputs[0].dtype)):
        return jax.jit(function).trace(*inputs).lower(lowering_platforms=(platform,)).as_text()


def xla_function(text):
    """Compiled once, for many calls."""
    executable = xla.Executable(text, xla.quick_options(), "cpu")

    def call(*inputs):
        with jax.enable_x64():
            return executable(inputs)

    return call


def assert_close(actual, expected):
    """Within some roundings of the result's largest element, and with NaN in the same places."""
    for got, wanted in zip(actual, expected, strict=True):
        if not dtypes.is_inexact(wanted.dtype):
            np.testing.assert_array_equal(got, wanted, strict=True)
            continue
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
        roundings = 4 if wanted.dtype.itemsize == 2 else ROUNDINGS_ALLOWED
        allowed = roundings * float(ml_dtypes.finfo(wanted.dtype).eps)
        got, wanted = dtypes.widened(got), dtypes.widened(wanted)
        np.testing.assert_allclose(got, wanted, rtol=0, atol=allowed * np.nan_to_num(abs(wanted)).max(initial=0))


def check(example, name, on_iree):
    first = example.input_sets[0]
    result = Program(lowered(example.function, first, example.platform), first).rewritten_by(name)
    subject = Compiled(result.text, result.flags) if on_iree else xla_function(result.text)
    reference = xla_function(lowered(example.function, first, "cpu"))
    for inputs in example.input_sets:
        assert_close(example.canonical(subject(*inputs)), example.canonical(reference(*inputs)))


def check_at_random(make, random, on_iree):
    # Hypothesis gives every rewrite the same seeds, and so would give each the same type and size.
    random = np.random.default_rng([random.integers(2**32), list(REWRITE_OF).index(make), on_iree])
    sizes = pick(random, SIZES), pick(random, SIZES)
    check(make(random, pick(random, DTYPES), pick(random, BATCHES), *sizes), REWRITE_OF[make], on_iree)


@pytest.mark.parametrize("make", REWRITE_OF)
@examples(3)
@given(random=random_generators)
def test_the_rewritten_module_means_the_same(make, random):
    check_at_random(make, random, on_iree=False)


@pytest.mark.parametrize(
    "make",
    [each if each in (cholesky, lu, qr, fft) else pytest.param(each, marks=pytest.mark.slow) for each in REWRITE_OF],
)
@examples(2)
@given(random=random_generators)
def test_iree_computes_the_rewritten_module(make, random):
    check_at_random(make, random, on_iree=True)


@pytest.mark.parametrize(
    "make",
    [cholesky, *(pytest.param(each, marks=pytest.mark.slow) for each in (triangular_solve, lu, hessenberg, eigh, svd))],
)
def test_a_dynamic_batch(make):
    example = make(np.random.default_rng(0), np.float32, (3,), 4, 3)
    first = example.input_sets[0]
    program = Program.of(example.function, *first, shapes=["n,..."] * len(first), platform="cpu")
    subject = Compiled(program.rewritten_by(REWRITE_OF[make]).text)
    for count in (1, 3):
        inputs = [each[:count] for each in first]
        expected = xla_function(lowered(example.function, inputs, "cpu"))(*inputs)
        assert_close(example.canonical(subject(*inputs)), example.canonical(expected))


def test_a_matrix_of_dynamic_size_is_left_alone():
    assert Program.of(lax.linalg.cholesky_p.bind, np.eye(3, dtype=np.float32), shapes=["n,n"]).is_left_alone()


def test_a_wrong_rewrite_is_noticed(monkeypatch):
    monkeypatch.setattr("harness.ir.rewrites.cholesky.first_failure", lambda failed: jnp.zeros(failed.shape[:-1], int))
    with pytest.raises(AssertionError, match="nan location mismatch"):
        check(cholesky(np.random.default_rng(0), np.float32, (), 3, 3), "cholesky", on_iree=False)


def test_a_cholesky_factor_in_the_upper_triangle():
    text = """func.func @main(%a: tensor<2x2xcomplex<f32>>) -> tensor<2x2xcomplex<f32>> {
      %u = stablehlo.cholesky %a : tensor<2x2xcomplex<f32>>
      return %u : tensor<2x2xcomplex<f32>>
    }"""
    a = np.array([[4, 2j], [0, 10]], np.complex64)
    (factor,) = xla_function(Program(text, [a]).rewritten_by("cholesky").text)(a)
    np.testing.assert_array_equal(factor, [[2, 1j], [0, 3]])


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_a_triangular_solve_in_half_precision(dtype):
    inputs = [np.array([[2, 1], [7, 4]], dtype), np.array([[1, 3]], dtype)]
    check(Example(lax.linalg.triangular_solve, [inputs], "iree"), "triangular-solve", on_iree=False)


def test_empty_matrices():
    inputs = [np.zeros((3, 0, 0), np.float32)]
    check(Example(lambda a: (jnp.linalg.cholesky(a), *jnp.linalg.eigh(a)), [inputs]), "cholesky", on_iree=False)


def test_a_matrix_that_is_read_both_before_and_after_the_loop():
    """As symmetrising it does. IREE schedules the two reads together unless a barrier follows the loop."""
    check(Example(jnp.linalg.cholesky, [[np.eye(6, dtype=np.float32) + 1]], "iree"), "cholesky", on_iree=True)


def test_a_matrix_of_rank_one_settles():
    """Its columns stay parallel as they shrink, until the square of a rotation's cotangent is out of range."""
    check(Example(jnp.linalg.svdvals, [[np.ones((3, 35), np.float32)]]), "svd", on_iree=True)


def test_a_large_qr_is_about_as_accurate_as_lapack():
    a = normal(np.random.default_rng(0), (400, 200), np.float32)
    result = Program.of(partial(jnp.linalg.qr, mode="r"), a).rewritten_by("qr")
    exact, lapack = np.linalg.qr(a.astype(np.float64), mode="r"), jnp.linalg.qr(a, mode="r")
    (ours,) = Compiled(result.text, result.flags)(a)
    assert np.linalg.norm(ours - exact) < 1.25 * np.linalg.norm(lapack - exact)


def test_an_fft_with_a_dynamic_batch():
    x = normal(np.random.default_rng(0), (5, 16), np.float32)
    result = Program.of(jnp.fft.rfft, x, shapes=["b, 16"]).rewritten_by("fft")
    compiled = Compiled(result.text, result.flags)
    for rows in (x, x[:1]):
        assert_close(compiled(rows), [np.fft.rfft(rows).astype(np.complex64)])


def test_what_iree_can_do_and_what_cannot_be_mended_is_left_alone():
    assert Program.of(lambda x: jnp.fft.irfft(jnp.fft.rfft(x)), np.ones((3, 64), np.float32)).is_left_alone()
    assert Program.of(partial(lax.pad, padding_config=[(1, 1, 0)]), np.ones(2, "F"), np.ones((), "F")).is_left_alone()
    dynamic = Program.of(lax.linalg.cholesky_p.bind, np.eye(3, dtype=np.float32), shapes=["n, n"])
    assert dynamic.is_left_alone()


def test_equal_ops_share_a_function_and_the_module_does_not_grow_with_the_matrix():
    def rewritten_text(function, size):
        return Program.of(function, np.eye(size, dtype=np.float32)).rewritten_by("cholesky").text

    factor = lax.linalg.cholesky_p.bind
    once, twice = rewritten_text(factor, 50), rewritten_text(lambda a: factor(factor(a)), 50)
    assert twice.count("stablehlo.while") == once.count("stablehlo.while") == 1
    assert rewritten_text(factor, 500).count("stablehlo.") == once.count("stablehlo.")


def test_strict_settings_of_the_user_do_not_reach_the_rewrite():
    program = Program.of(jnp.linalg.qr, np.eye(3, dtype=np.complex64))
    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        strict = program.rewritten_by("qr")
    assert strict.text == program.rewritten_by("qr").text
