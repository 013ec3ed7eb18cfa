"""fp8, packed integers and complex128, from a spec to a verdict."""

import functools
import platform

import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest

import harness
from harness import UsageError, c128, case, export, f8e4m3fn, f8e5m2, f32, i4, u4
from harness.core import dtypes
from harness.core.inputs import input_sets
from harness.core.packing import packed
from harness.core.spec import ElementType
from harness.core.values import identical
from harness.ir import mlir
from harness.sources.declared import declared_subjects
from harness.store.trials import parse_array, store_array, writer_to

E4M3 = jnp.float8_e4m3fn
IN_IREE = ("f8e4m3fn", "f8e4m3fnuz", "f8e5m2", "f8e5m2fnuz")


@pytest.mark.parametrize("dtype", dtypes.ALL, ids=dtypes.short_name)
def test_every_type_has_a_spec_whose_values_survive_files_and_mlir(dtype):
    element = getattr(harness, dtypes.short_name(dtype).replace("bool", "bool_"))
    assert element == ElementType(dtype)
    for shape in ("", "3,5", "101"):
        (ordinary,), *_, (edges,) = input_sets([element[shape].edges()], {}, 0)
        assert np.isfinite(dtypes.widened(ordinary).astype(complex)).all()
        for array in (ordinary, edges):
            entry = store_array(writer_to(files := {}), "x", array)
            assert identical(parse_array(files[entry["file"]], entry), array)
            with mlir.parsed(""):
                assert identical(mlir.attribute_array(mlir.dense_attribute(array)), array)


def test_nibbles_are_packed_low_bits_first():
    assert packed(np.array([1, -1, -8], ml_dtypes.int4)).tolist() == [0xF1, 0x08]


def test_a_spec_refuses_what_its_type_does_not_hold():
    assert f8e5m2["2"].edges(np.inf, np.nan).edge_values
    for make in (lambda: f8e4m3fn["2"].edges(np.inf), lambda: f8e4m3fn["2"].edges(449), lambda: i4["2"].between(0, 8)):
        with pytest.raises(UsageError, match="of that type"):
            make()


@pytest.mark.parametrize("device", ["cpu", "xla", "interpreter"])
def test_they_cross_the_boundary_both_ways(judge, device):
    specs = [*(getattr(harness, name)["4,8"] for name in IN_IREE), i4["4,8"], u4["4,8"]]

    @case(specs, f32["32"].between(0, 7), c128["3"])
    def both_ways(narrow, x, z):
        return [(each.astype(jnp.float32), x.astype(each.dtype), each.T) for each in narrow], z * z

    outcome = judge(both_ways, device)
    assert outcome.verdict == "pass", outcome.message


@pytest.mark.parametrize("spec", [i4["3,5"], harness.f8e3m4["4,4"]], ids=str)
def test_what_iree_cannot_compile_fails_at_compile(judge, spec):
    transposed = case(spec)(lambda x: x.T)
    assert (judge(transposed).verdict, judge(transposed).stage) == ("error", "compile")
    assert judge(transposed, "xla").verdict == "pass"


@pytest.mark.skipif(platform.machine() != "x86_64", reason="it names x86 processors")
def test_iree_cannot_compile_a_partial_vector_of_nibbles_for_avx512(judge):
    """24 elements fill three of AVX2's vectors, but only one and a half of AVX-512's."""
    widened = case(i4["24"])(lambda x: x.astype(jnp.float32))
    wide = judge(widened, flags=("--iree-llvmcpu-target-cpu=znver4",))
    assert (wide.verdict, wide.stage) == ("error", "compile")
    assert "vector.maskedload" in wide.message
    assert judge(widened, flags=("--iree-llvmcpu-target-cpu=x86-64-v3",)).verdict == "pass"


def test_the_library_takes_and_returns_them():
    module = export(lambda x, k: (x.astype(E4M3), k + k), f32["2"], i4["2"])
    with module.compile() as run:
        narrow, doubled = run([1.06, 1.07], [-3, 2])
    assert identical(narrow, np.array([1, 1.125], E4M3))
    assert identical(doubled, np.array([-6, 4], ml_dtypes.int4))


def allowed(engine, target, function, *arguments):
    (subject,) = declared_subjects("f", case(*arguments)(function))
    trial = engine.trial(subject, target("cpu"))
    return [bound.allowed for bound in engine.oracle.bounds(trial, trial.calls[0])]


def test_a_conversion_or_one_operation_has_no_slack(engine, target):
    def exact(x, a, b):
        return x.astype(E4M3), x.astype(E4M3).astype(jnp.float32), a * b, (x * x).astype(jnp.float8_e5m2)

    narrow, widened, product, squared = allowed(engine, target, exact, f32["200"], f8e4m3fn["200"], f8e4m3fn["200"])
    assert not (narrow.any() or product.any() or squared.any())
    assert widened.max() < 1e-5


def test_only_a_value_near_a_tie_may_round_either_way(engine, target):
    x = np.log(np.float32([1.0625, 1.03]))
    (slack,) = allowed(engine, target, lambda x: jnp.exp(x).astype(E4M3), x)
    assert slack.tolist() == [0.125, 0]


def test_fp8_arithmetic_may_round_in_other_places(engine, target):
    """Each program is judged against results that were rounded at every step, and only at the last."""
    a, b = np.random.default_rng(0).standard_normal((2, 8, 24)).astype(E4M3)
    x = np.random.default_rng(1).standard_normal(2000).astype(jnp.bfloat16)
    (subject,) = declared_subjects("f", case(a, b, x)(lambda a, b, x: (a * b + a, a @ b.T, (x * x + x).astype(E4M3))))
    trial = engine.trial(subject, target("cpu"))
    in_order = functools.reduce(np.add, (a[:, None, k] * b[None, :, k] for k in range(24)))
    stepwise = [a * b + a, in_order, (x * x + x).astype(E4M3)]
    a, b, x = map(dtypes.widened, (a, b, x))
    at_last = [each.astype(E4M3) for each in (a * b + a, a @ b.T, x * x + x)]
    assert not any(map(identical, stepwise, at_last))
    for outputs in (stepwise, at_last):
        assert engine.oracle.compare(trial, trial.calls[0], outputs).problem is None
