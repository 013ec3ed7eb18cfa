from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from harness import c64, case, f32, weights
from harness.core import inputs
from harness.core.atomic import write_folder
from harness.ir import hoisting, mlir, xla
from harness.ir.widen import widen
from harness.run.engine import Engine
from harness.run.reproducer import failure_of, reproducer_files
from harness.run.settings import Settings
from harness.sources.declared import declared_subjects
from harness.sources.tracing import closures
from harness.store.failures import read_failure

GIB = 2**30


def judged_within(judge, gib, function):
    """A case that may be large is only compiled, for a device that no test machine has."""
    with Engine(Settings(memory_limit=int(gib * GIB))) as engine:
        return judge(function, "metal", using=engine)


@pytest.mark.parametrize(
    "declared", [case(f32["100000,100000"]), case(f32["n"], dynamic={"n": [1, 10**10]})], ids=["static", "dynamic"]
)
def test_inputs_past_the_limit_are_refused(judge, declared):
    outcome = judge(declared(lambda x: -x))
    assert (outcome.verdict, outcome.stage) == ("error", "export") and "--memory-limit" in outcome.message


def test_the_limit_on_inputs_follows_the_memory_limit(judge):
    two_gb = case(f32["20000,25000"])(lambda x: -x)
    assert judged_within(judge, 8, two_gb).verdict.is_success
    assert "over the limit of 1.33 GiB" in judged_within(judge, 4, two_gb).message


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit, jax.checkpoint], ids=["plain", "jitted", "checkpointed"])
def test_a_constant_past_the_limit_is_refused_before_it_is_copied(judge, wrap):
    weights = np.zeros((25_000, 1000), np.float32)
    inner = wrap(lambda x: weights @ x)
    outcome = judged_within(judge, 1, case(f32["1000"])(lambda x: lax.cond(x[0] > 0, inner, inner, x)))
    assert (outcome.verdict, outcome.stage) == ("error", "export")
    assert "would take 0.09 GiB" in outcome.message and "Pass them as arguments" in outcome.message


def test_the_memory_limit_covers_tracing(judge):
    @case(f32["2"])
    def hoarding(x):
        hoard = [np.ones(2**21) for _ in range(250)]
        return x + len(hoard)

    outcome = judged_within(judge, 0.25, hoarding)
    assert (outcome.verdict, outcome.stage) == ("crash", "export") and "memory limit" in outcome.message


def test_values_do_not_depend_on_how_many_are_drawn_at_once(monkeypatch):
    monkeypatch.setattr(inputs, "_DRAWN_AT_ONCE", 4)
    real, imaginary = np.random.default_rng(3).standard_normal((2, 3, 5))
    drawn = inputs.draw(c64["3,5"], {}, np.random.default_rng(3))
    np.testing.assert_array_equal(drawn, (real + 1j * imaginary).astype(np.complex64))


def test_hoisted_constants_reach_every_function_that_needs_them(monkeypatch):
    monkeypatch.setattr(hoisting, "LEAST_HOISTED_ELEMENTS", 16)
    first, second = np.random.default_rng(0).standard_normal((2, 4, 4)).astype(np.float32)
    inner, x = jax.jit(lambda x: jnp.sort(first @ x)), np.arange(4, dtype=np.float32)
    outer = jax.jit(lambda x: lax.fori_loop(0, 2, lambda _, x: inner(x), x) @ second)
    with mlir.parsed(outer.lower(x).as_text()) as module:
        constants = hoisting.hoist_constants(module)
        text = mlir.to_text(module)
    assert len(constants) == 2 and "> : tensor<4x4xf32>" not in text
    np.testing.assert_allclose(xla.Executable(text)([x, *constants])[0], outer(x), rtol=1e-5)


def test_inputs_that_are_widened_inside_give_the_same_values():
    x, n = np.linspace(1, 2, 6).astype(jnp.bfloat16), np.int32(3)
    text = jax.jit(lambda x, n: (jnp.exp(x) * x * n, x)).lower(x, n).as_text()
    with jax.enable_x64(True):
        noise = [np.uint64(5), np.float64(1)]
        inside = xla.Executable(widen(text, narrow_inputs=True))([x, n, *noise])
        outside = xla.Executable(widen(text))([x.astype(np.float64), n, *noise])
    np.testing.assert_array_equal(inside, outside)


@pytest.mark.slow
def test_a_large_models_compile_error_waits_for_no_reference(project):
    project.cases("""
        @case(weights(np.zeros((20_000, 1000), np.float32)), i32["n"], dynamic={"n": [3]})
        def embed(w, ids): return w[ids] ** w[ids]
    """)
    run = project.pytest("cases", "--device=cpu", "--compile-cache=cache", "--iree-compile", project.compiler("exit 1"))
    assert "error at compile" in run.output and "not tried, since the model is large" in run.output
    assert sum(each.stat().st_size for each in run.folder.rglob("*")) < 10**6
    assert not list(project.root.glob("cache/*/*"))


@pytest.fixture
def lifting(monkeypatch):
    monkeypatch.setattr(closures, "LEAST_HOISTED_ELEMENTS", 16)
    monkeypatch.setattr(closures, "_LEAST_LIFTED_BYTES", 64)
    first, second = np.random.default_rng(0).standard_normal((2, 4, 4)).astype(np.float32)
    return lambda w, x: jnp.tanh(x @ first) @ second.T + w


@pytest.mark.parametrize(("wrap", "device"), [(lambda f: f, "cpu"), (partial(jax.jit, donate_argnums=1), "xla")])
def test_a_large_constant_is_in_no_text_but_the_compilers(engine, target, judge, lifting, wrap, device):
    declared = case(weights(np.float32(1)), f32["n,4"], dynamic={"n": [2]})(wrap(lifting))
    trial = engine.trial(declared_subjects("case", declared)[0], target(device))
    built = engine.build(trial, target(device))
    assert len(trial.constants) == 2 and "> : tensor<4x4xf32>" not in trial.module
    assert built.module.count("> : tensor<4x4xf32>") == 2 and list(built.read_weights.values()) == ["model::w"]
    assert judge(declared, device).verdict == judge(declared, device, export="jax-export").verdict == "pass"


def test_a_failure_is_stored_with_its_large_constants_in_place(engine, target, project, lifting):
    wrong = target("cpu", compiler=project.compiler("sed -i s/stablehlo.tanh/stablehlo.sine/ $1"))
    (subject,) = declared_subjects("case", case(weights(np.float32(1)), f32["2,4"])(lifting))
    outcome = engine.judge_subject(subject, wrong)
    write_folder(project.root, reproducer_files(engine, failure_of(engine, "id", subject, wrong, outcome)))
    stored = read_failure(project.root).trial
    assert outcome.verdict == "mismatch" and len(stored.calls[0].inputs) == 2 and "resource" not in stored.module
    assert engine.judge(stored, target("cpu")).verdict == "pass"
