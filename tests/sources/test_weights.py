"""harness.weights: the binary reads them as parameters, and they are judged like any other input."""

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

import harness
from harness import case, f32, lazy, weights
from harness.core.outcome import Verdict
from harness.core.timing import Stopwatch
from harness.ir.interface import Interface
from harness.ir.parameters import declared
from harness.sources.declared import declared_subjects

RNG = np.random.default_rng(0)
W = {"dense.kernel": RNG.standard_normal((8, 4), np.float32), "dense.bias": RNG.standard_normal(4, np.float32)}


def dense(w, x):
    return jnp.tanh(x @ w["dense.kernel"] + w["dense.bias"])


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    """With a count of steps that no result needs, as PyTorch saves one."""
    path = tmp_path_factory.mktemp("weights") / "model.safetensors"
    save_file({**W, "steps": np.array([7], np.int64)}, path)
    return path


def trial_of(engine, function, target):
    (subject,) = declared_subjects("case", function)
    return engine.trial(subject, target)


@pytest.mark.parametrize("device", ["cpu", "xla"])
def test_a_file_is_judged_and_timed_at_dynamic_sizes_as_parameters(engine, target, checkpoint, device):
    trial = trial_of(
        engine, case(weights(checkpoint), f32["n,8"], dynamic={"n": [1, 5]})(jax.jit(dense)), target(device)
    )
    built = engine.build(trial, target(device))
    assert set(declared(built.module)) == {"model::dense.kernel", "model::dense.bias"}
    assert len(Interface(built.module).inputs) == 1 and "i64>" not in built.module.partition("@main")[2].splitlines()[0]
    outcome = engine.judge(trial, target(device), Stopwatch(0.001), built)
    assert outcome.verdict is Verdict.PASS, outcome.message
    assert outcome.timings[1]["run_seconds"] > 0


def test_other_values_compile_nothing_again_and_are_the_ones_that_run(engine, target):
    cpu, doubled = target("cpu"), {name: 2 * each for name, each in W.items()}
    first, second = (
        trial_of(engine, case(weights(each), f32["3,8"])(dense), cpu) for each in (W, lazy(lambda: doubled))
    )
    assert engine.build(first, cpu).artifact is engine.build(second, cpu).artifact
    for trial, values in ((first, W), (second, doubled)):
        np.testing.assert_allclose(engine.outputs(trial, cpu)[0], dense(values, trial.calls[0].inputs[-1]), atol=1e-5)


@pytest.mark.parametrize(
    "device", ["cpu", *(pytest.param(each, marks=pytest.mark.slow) for each in ("xla", "interpreter"))]
)
def test_every_kind_of_leaf_can_be_a_weight(judge, device):
    kinds = (np.uint8, np.uint32, np.int8, np.bool_, np.float16, ml_dtypes.bfloat16, np.complex64, ml_dtypes.int4)
    tree = {"arrays": [np.arange(6).astype(kind) for kind in kinds], "empty": np.zeros((0, 2), np.float32), "rate": 0.5}

    @case(weights(tree), weights({"key": jax.random.key(3)}), f32["6"])
    def everything(w, other, x):
        picked = [
            jnp.real(each).astype(np.float32) * x if each.dtype == np.complex64 else each.astype(np.float32) * x
            for each in w["arrays"]
        ]
        return picked, w["empty"].sum() + w["rate"], jax.random.key_data(other["key"]), w["arrays"][1]

    outcome = judge(everything, device)
    assert outcome.verdict is Verdict.PASS, outcome.message


@pytest.mark.slow
def test_donation_and_gradients_keep_their_places(engine, target, judge):
    step = jax.jit(lambda w, state, x: state.at[0].set(dense(w, x)[0]), donate_argnums=(0, 1))
    declared_step = case(weights(W), f32["5,4"], f32["3,8"])(step)
    built = engine.build(trial_of(engine, declared_step, target("cpu")), target("cpu"))
    assert "%arg0: tensor<5x4xf32> {tf.aliasing_output = 0" in built.module
    assert judge(declared_step).verdict is Verdict.PASS
    assert judge(case(weights(W), f32["3,8"], grad=True)(dense)).verdict is Verdict.PASS


def test_a_plain_export_that_drops_a_weight_reads_the_others(judge, checkpoint):
    outcome = judge(case(weights({"a": W["dense.bias"], **W}), f32["3,8"])(dense), export="jax-export")
    assert outcome.verdict is Verdict.PASS, outcome.message


@pytest.mark.parametrize(
    ("source", "words"),
    [
        (lambda path: weights({"dense.kernel": W["dense.kernel"], "dense.bais": 0.0}), "'dense.bias'. Did you mean"),
        (lambda path: weights(path, like={"dense": {"scale": f32["4"]}}), "unknown weight 'dense.scale'"),
        (lambda path: weights(path, like={"dense.bias": f32["5"]}), "wrong shape: the weight 'dense.bias' is f32[4]"),
        (lambda path: weights(path, like={"dense.bias": harness.f16["4"]}), "wrong dtype: the weight 'dense.bias'"),
        (lambda path: weights(path.with_name("absent.irpa")), "absent.irpa: No such file"),
        (lambda path: weights(path.with_name("cut.safetensors")), "cut.safetensors: not a whole"),
        (lambda path: weights({"a.b": 1.0, "a": {"b": 2.0}}), "would be named 'a.b'"),
        (lambda path: {"a b": weights(W), "a-b": weights(W)}, "would both be named 'w.a.b'"),
        (lambda path: weights({}), "hold no array"),
    ],
)
def test_bad_weights_are_named(judge, checkpoint, source, words):
    checkpoint.with_name("cut.safetensors").write_bytes(checkpoint.read_bytes()[:-3])
    outcome = judge(case(source(checkpoint), f32["3,8"])(dense))
    assert outcome.verdict is Verdict.ERROR and words in outcome.message
