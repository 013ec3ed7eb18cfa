"""Where StableHLO leaves a choice open, any valid one passes, and nothing else is excused by it."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from harness import case, f32, i32
from harness.core.outcome import Kind
from harness.ir.pinning import pinning
from harness.oracle.invariants import broken_invariant
from harness.sources.declared import declared_subjects

KEYS, PLACES = i32["2,40"].between(0, 3), i32["12"].between(0, 3)
MENDED = {"rewrites": ("*",)}


def by_keys(keys, x):
    return lax.sort((keys, x), is_stable=False, num_keys=1)[1]


def to_integers(x):
    return (x * 3e9).astype(jnp.int32)


def in_a_loop(x):
    return lax.fori_loop(
        0, 2, lambda _, total: total ^ to_integers(jnp.tanh(x)) >> 20 ^ 1 + total, jnp.zeros(x.shape, jnp.int32)
    )


def trial_of(engine, declared):
    (subject,) = declared_subjects("f", declared)
    return engine.trials.with_calls(subject)


def with_sine(trial):
    assert "stablehlo.tanh" in trial.module
    return replace(trial, module=trial.module.replace("stablehlo.tanh", "stablehlo.sine"), located="")


# In each, IREE chooses otherwise than XLA, and the tanh comes after the choice.
CHOOSING = {
    "ties": case(KEYS, f32["2,40"])(lambda keys, x: jnp.tanh(by_keys(keys, x))),
    "unfit": case(f32["20"])(lambda x: jnp.tanh(to_integers(x) * 1e-9)),
    "svd": case(f32["5,3"])(lambda a: [jnp.tanh(each) for each in jnp.linalg.svd(a)]),
    "eigh": case(f32["4,4"])(lambda a: jnp.tanh(jnp.linalg.eigh(a + a.T)[1])),
}
# In each, the tanh is beside an op that could choose.
BESIDE = {
    "ties": case(KEYS, f32["2,40"])(lambda keys, x: (by_keys(keys, x), jnp.tanh(x))),
    "eigvalsh": case(f32["4,4"])(lambda a: jnp.linalg.eigvalsh(jnp.tanh(a + a.T))),
    "scatter": case(f32["6"], PLACES, f32["12"])(lambda x, at, new: jnp.tanh(x).at[at].set(new)),
}


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=pytest.mark.slow) if name == "svd" else name for name in CHOOSING]
)
def test_a_valid_choice_passes_and_excuses_nothing_that_follows(engine, target, name):
    trial, cpu = trial_of(engine, CHOOSING[name]), target("cpu", **MENDED)
    outcome = engine.judge(trial, cpu)
    assert outcome.verdict == "pass" and not outcome.weak and "is as right" in outcome.message
    assert engine.judge(with_sine(trial), cpu).kind is Kind.VALUES


@pytest.mark.parametrize("name", BESIDE)
def test_a_choice_excuses_nothing_beside_it(engine, target, name):
    trial = trial_of(engine, BESIDE[name])
    outcome = engine.judge(with_sine(trial), target("cpu", **MENDED))
    assert [(each.kind, each.output) for each in outcome.findings] == [(Kind.VALUES, trial.calls[0].paths[-1])]


def test_a_choice_inside_a_loop_excuses_only_the_elements_that_it_can_move(engine, target):
    trial = trial_of(engine, case(f32["40"])(in_a_loop))
    outcome = engine.judge(trial, target("cpu"))
    assert (outcome.verdict, outcome.stage) == ("skipped", "numerics") and "does not fit" in outcome.message
    assert engine.judge(with_sine(trial), target("cpu")).kind is Kind.VALUES


def test_a_choice_that_did_not_arise_excuses_nothing(engine, target):
    trial = trial_of(engine, case(f32["40"].between(-0.6, 0.6))(in_a_loop))
    assert engine.judge(with_sine(trial), target("cpu")).kind is Kind.VALUES


def test_a_compiler_that_breaks_the_sort_itself_is_caught(judge, project):
    backwards = project.compiler("sed -i 's/compare  *LT/compare GT/' \"$1\"")
    outcome = judge(CHOOSING["ties"], compiler=backwards)
    assert outcome.kind is Kind.VALUES and outcome.hints[0].endswith("the sort's keys are not in order")


def test_a_reference_that_demands_one_order_is_a_mismatch_and_not_irees(judge):
    def stably(keys, x):
        return np.take_along_axis(x, np.argsort(keys, kind="stable"), -1)

    outcome = judge(case(i32["1,12"].between(0, 1), f32["1,12"], reference=stably)(by_keys))
    assert outcome.verdict == "mismatch" and not outcome.kind.is_the_backends


def test_a_stored_call_excuses_only_its_open_outputs(engine, target):
    trial = trial_of(engine, BESIDE["ties"])
    settled = engine.oracle.settled(trial, trial.calls)
    assert list(settled.calls[0].open) == [0]
    assert engine.judge(settled, target("cpu")).verdict == "skipped"
    assert [each.output for each in engine.judge(with_sine(settled), target("cpu")).findings] == ["result[1]"]


def test_an_integer_that_rounding_can_change_is_no_mismatch_and_any_other_is(engine, target):
    def largest(x):
        return jnp.argmax(jnp.stack([jnp.sin(x) ** 2 + jnp.cos(x) ** 2, jnp.exp(x) * jnp.exp(-x), jnp.tanh(x) - 1]), 0)

    trial = trial_of(engine, case(f32["200"].between(0.5, 3))(largest))
    outcome = engine.judge(trial, target("cpu"))
    assert outcome.verdict == "pass" and "as rounding alone can make them" in outcome.message
    wrong = replace(trial, module=trial.module.replace("stablehlo.tanh", "stablehlo.exponential"))
    assert engine.judge(wrong, target("cpu")).kind is Kind.VALUES


def test_a_branch_and_a_count_may_differ_only_as_far_as_rounding_takes_them(engine, target):
    def steps(x):
        """Three tenths, less a margin that only the strongest imitated rounding makes up."""
        count, _ = lax.while_loop(lambda s: s[1] < x[1], lambda s: (s[0] + 1, s[1] + x[0]), (0, x[0] * 0))
        return count, jnp.where(count > 3, x[2], 5.0)

    trial = trial_of(engine, case(np.float32([0.1, np.nextafter(np.float32(0.3), np.float32(0)), 7]))(steps))
    assert [each.item() for each in engine.oracle.expected(trial, trial.calls[0])] == [3, 5]

    def judged(count, value):
        given = f"""func.func @main(%x: tensor<3xf32>) -> (tensor<i32>, tensor<f32>) {{
          %count = stablehlo.constant dense<{count}> : tensor<i32>
          %value = stablehlo.constant dense<{value}> : tensor<f32>
          return %count, %value : tensor<i32>, tensor<f32>
        }}"""
        artifact = engine.build(replace(trial, module=given), target("cpu")).artifact
        return engine.judge(replace(trial, artifact=artifact), target("cpu"))

    assert "as rounding alone can make them" in judged(4, 7.0).message
    assert judged(5, 7.0).kind is judged(4, 7.001).kind is judged(4, 6.0).kind is Kind.VALUES


RANDOM = np.random.default_rng(0)
MATRIX, VALUES = RANDOM.standard_normal((2, 4, 4)).astype(np.float32), np.arange(5, dtype=np.float32)
TIED = np.array([1, 0, 1, 0, 2], np.int32)


def changed(array, index, value):
    copy = array.copy()
    copy[index] = value
    return copy


@pytest.mark.parametrize(
    ("function", "inputs", "result", "spoil", "words"),
    [
        (by_keys, (TIED, VALUES), 1, lambda x: changed(x, 0, x[1]), "not a permutation"),
        (by_keys, (TIED, VALUES), 1, lambda x: x[[2, 1, 0, 3, 4]], "not a permutation"),
        (lambda x, at: x.at[at].set(-x), (VALUES, TIED), 0, lambda x: changed(x, 1, -1), "none of the updates"),
        (lambda x, at: x.at[at].set(-x), (VALUES, TIED), 0, lambda x: changed(x, 4, 0), "no index points at"),
        (to_integers, (VALUES / 2,), 0, lambda x: changed(x, 1, 7), "a float that fits"),
        (jnp.linalg.svd, (MATRIX,), 1, lambda u: u * 1.001, "not orthonormal"),
        (jnp.linalg.svd, (MATRIX,), 2, lambda vt: -vt, "U S Vᵀ is not the matrix"),
        (jnp.linalg.eigh, (MATRIX,), 0, lambda v: v[..., ::-1], "V Λ Vᵀ is not the matrix"),
    ],
)
def test_each_invariant_holds_for_xla_and_fails_for_a_wrong_result(engine, function, inputs, result, spoil, words):
    found, evaluate = pinning(jax.jit(function).lower(*inputs).as_text()), engine.oracle.reference.evaluate
    (site,), shown = found.sites, evaluate(found.showing, [inputs[i] for i in found.arguments])
    assert broken_invariant(site, shown, evaluate) is None
    shown[site.results[result]] = spoil(shown[site.results[result]])
    assert words in broken_invariant(site, shown, evaluate)


def test_any_of_the_updates_to_one_index_may_win(engine):
    found, evaluate = (
        pinning(jax.jit(lambda x, at: x.at[at].set(-x)).lower(VALUES, TIED).as_text()),
        engine.oracle.reference.evaluate,
    )
    (site,), shown = found.sites, evaluate(found.showing, [VALUES, TIED])
    for winner in (-1, -3):
        shown[site.results[0]] = changed(shown[site.results[0]], 0, winner)
        assert broken_invariant(site, shown, evaluate) is None


def test_the_order_of_a_scatter_inside_a_loop_moves_only_repeated_indices(engine):
    looped = case(VALUES, TIED)(lambda x, at: lax.fori_loop(0, 1, lambda _, held: held.at[at].set(-x), x))
    trial = trial_of(engine, looped)
    assert engine.oracle.moved(trial, trial.calls[0])[0].elements.tolist() == [True, True, False, False, False]
