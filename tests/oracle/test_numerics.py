"""The tolerance: no false alarm on right programs, and no pass for wrong numbers."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from jax import lax

from harness import bf16, c64, case, f16, f32, f64, i32
from harness.core.declaration import DECLARATIONS
from harness.oracle.numerics import Bound, compare_array, compare_outputs, stated_allowance
from harness.sources.cases import case_subjects

FLOATS = arrays.arrays(st.sampled_from([np.float16, np.float32, np.float64]), arrays.array_shapes(min_dims=0))


def problem(actual, expected, dtype=np.float32):
    actual, expected = np.array(actual, dtype), np.array(expected, dtype)
    return compare_array("result[0]", actual, expected, stated_allowance(expected)).problem


@given(FLOATS)
def test_any_array_equals_itself(array):
    assert problem(array, array, array.dtype) is None


@given(FLOATS, st.data())
def test_one_changed_element_fails(array, data):
    position = data.draw(st.integers(0, array.size - 1))
    wrong = array.copy()
    old = float(array.flat[position])
    wrong.flat[position] = old * 0.9 if 1e-3 < abs(old) < np.inf else 1
    assert f"1 of {array.size} elements differ" in problem(wrong, array, array.dtype)


@pytest.mark.parametrize(
    ("actual", "expected"),
    [(np.nan, 1), (1, np.nan), (np.inf, 3e38), (3e38, np.inf), (-np.inf, np.inf), (np.nan, np.inf)],
)
def test_nan_and_infinity_must_be_in_the_same_places(actual, expected):
    assert "same places" in problem([actual], [expected])


def test_each_part_of_a_complex_number_counts():
    assert problem([complex(np.nan, 1)], [complex(np.nan, 2)], np.complex64)


def test_integers_are_exact_past_the_reach_of_float64():
    assert "must be equal" in problem([2**62 + 1], [2**62], np.int64)


def test_shape_and_dtype_must_match():
    ones = np.ones(3, np.float32)
    assert "wrong shape" in compare_array("r", ones[None], ones, None).problem
    assert "wrong dtype" in compare_array("r", ones, ones.astype(np.float64), None).problem


def test_the_message_names_the_worst_element():
    assert problem([[1, 2.5], [9, 4]], [[1, 2], [3, 4]]) == (
        "result[0] f32[2,2]: 2 of 4 elements differ\nworst at (1,0): got 9.0, expected 3.0 (allowed ±1.4e-06)"
    )


def first_call(engine, function, *arguments, **options):
    (subject,) = case_subjects("f", getattr(case(*arguments, **options)(function), DECLARATIONS)[0])
    trial = engine.trials.with_calls(subject)
    return engine.oracle.settled(trial, trial.calls).calls[0]


def compare_call(call, outputs):
    return compare_outputs(
        call.paths, outputs, call.expected, [list(map(Bound, call.allowed, call.overall, call.scale))]
    )


# A program, its arguments, and the smallest relative error in its largest element that must be caught.
SENSITIVITY = {
    "add": (jnp.add, [f32["64"], f32["64"]], 2e-6),
    "softmax": (jax.nn.softmax, [f32["4,100"]], 2e-5),
    "matmul": (jnp.matmul, [f32["8,512"], f32["512,8"]], 1e-4),
    "long sum": (jnp.sum, [f32["100000"].between(0, 1)], 1e-4),
    "sum of ones": (jnp.sum, [np.ones(10**6, np.float32)], 1e-6),
    "floor of an exact product": (lambda x: jnp.floor(x * 2), [np.float32([1.5, 4])], 2e-6),
    "mask from a recomputed tie": (lambda x: x * (jnp.exp(x) == jnp.exp(x).max()), [f32["9"]], 2e-6),
    "overflow on the way": (lambda x: 1 + x / jnp.sqrt(x * x + 1), [np.float32([1e30])], 2e-6),
    "loop": (lambda x: lax.fori_loop(0, 20, lambda _, y: jnp.tanh(y + x), x), [f32["8"]], 2e-5),
    "bits": (lambda x: lax.bitcast_convert_type(x, jnp.float32) * 3, [np.int32([0x3F9D70A4])], 2e-6),
    "solve": (lambda a, b: jnp.linalg.solve(a + 9 * jnp.eye(4), b), [f32["4,4"], f32["4"]], 2e-5),
    "fft": (jnp.fft.fft, [c64["64"]], 1e-5),
    "scatter": (lambda x, k: jax.ops.segment_sum(x, k, 3), [f32["40"], i32["40"].between(0, 2)], 3e-5),
    "f64": (jnp.matmul, [f64["4,16"], f64["16,4"]], 1e-13),
    "f16": (jnp.multiply, [f16["16"], f16["16"]], 1e-2),
    "bf16 matmul": (jnp.matmul, [bf16["16,1024"], bf16["1024,16"]], 0.15),
}


@pytest.mark.parametrize("name", SENSITIVITY)
def test_a_small_error_in_one_element_is_caught(engine, name):
    function, arguments, error = SENSITIVITY[name]
    call = first_call(engine, function, *arguments)
    wrong = np.array(call.expected[0])
    largest = np.abs(wrong.astype(np.complex128)).argmax()
    wrong.flat[largest] = wrong.flat[largest].item() * (1 + error)
    assert "1 of" in compare_call(call, [wrong]).problem


def test_a_wrong_small_output_beside_a_large_one_is_caught(engine):
    call = first_call(engine, lambda x: x * np.float32([1e12, 1e-12]), np.float32([1.1, 1.3]))
    assert "worst at (1)" in compare_call(call, [call.expected[0] * np.float32([1, 1.001])]).problem


@pytest.mark.parametrize("values", ["equal", "positive", "cancelling", "sorted"])
def test_any_order_of_a_long_sum_passes(engine, values):
    normal = np.random.default_rng(0).standard_normal(300_000).astype(np.float32)
    x = {"equal": np.full_like(normal, 0.1), "positive": abs(normal), "cancelling": normal, "sorted": np.sort(normal)}
    call = first_call(engine, jnp.sum, x[values])
    for lanes in (1, 8, 1000):
        total = np.cumsum(np.cumsum(x[values].reshape(-1, lanes), axis=0)[-1])[-1]
        assert compare_call(call, [np.asarray(total)]).problem is None, lanes


def test_a_long_sum_passes_on_iree(judge):
    outcome = judge(case(np.full(10**6, 0.1, np.float32))(lambda x: x.sum()))
    assert outcome.verdict == "pass"
    assert 0 < outcome.margin < 1


def test_a_wrong_reference_cannot_widen_the_tolerance(judge):
    outcome = judge(case(f32["4"], reference=lambda x: x * np.float32(2.001))(lambda x: x * 2))
    assert (outcome.verdict, outcome.stage) == ("mismatch", "numerics")


def test_a_stated_tolerance_replaces_the_measured_one(judge):
    def off(**tolerance):
        return judge(case(f32["4"], reference=lambda x: x * np.float32(2.002), **tolerance)(lambda x: x * 2)).verdict

    assert (off(rtol=2e-3), off(rtol=5e-4), off(atol=0.1)) == ("pass", "mismatch", "pass")


@pytest.mark.parametrize(
    ("reference", "complaint"),
    [
        (lambda x: [x * 2], "wrong tree structure"),
        (lambda x: x.astype(np.float64) * 2, "wrong dtype"),
        (lambda x: (x * 2)[None], "wrong shape"),
    ],
)
def test_the_reference_must_have_the_same_structure(judge, reference, complaint):
    outcome = judge(case(f32["4"], reference=reference)(lambda x: x * 2))
    assert outcome.verdict == "mismatch"
    assert complaint in outcome.message


def test_a_reference_that_raises_is_not_blamed_on_iree(judge):
    outcome = judge(case(f32["4"], reference=lambda x: 1 / 0)(lambda x: x * 2))
    assert (outcome.verdict, outcome.stage) == ("error", "reference")


def test_a_reference_that_sorts_in_place_leaves_the_inputs_alone(judge):
    def sort_in_place(x):
        x.sort()
        return x

    assert judge(case(np.float32([3, 1, 2, 0]), reference=sort_in_place)(lambda x: x)).verdict == "mismatch"


def test_an_ill_defined_reduction_is_not_blamed_on_iree(judge):
    outcome = judge(case(np.ones(4096, np.int32))(lambda x: lax.reduce(x, np.int32(3), lax.add, (0,))))
    assert (outcome.verdict, outcome.stage) == ("error", "reference")
    assert "not the identity" in outcome.message


def test_a_wrong_gradient_is_caught_and_named(engine, target):
    (subject,) = case_subjects("f", getattr(case(f32["4"], grad=True)(lambda x: jnp.sin(x)), DECLARATIONS)[0])
    trial = engine.trials.with_calls(subject)
    assert engine.judge(trial, target("vmvx")).verdict == "pass"
    wrong = replace(trial, module=trial.module.replace("stablehlo.cosine", "stablehlo.sine"))
    assert engine.judge(wrong, target("vmvx")).message.startswith("grad[x] f32[4]: 4 of 4")
