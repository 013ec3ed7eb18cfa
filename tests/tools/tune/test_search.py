"""Candidates are really compiled, run and judged. Only the clock is rigged, so that no test depends on a time."""

import math
import time

import jax.numpy as jnp
import pytest
from jax import lax

from harness import case, f32
from harness.core.config import Config, settings_of
from harness.core.errors import UsageError
from harness.core.timing import Stopwatch
from harness.core.tuning import Fate
from harness.run.listing import Listing
from harness.run.options import Options
from harness.run.setup import Setup
from harness.sources.declared import declared_subjects
from harness.store.record import RunRecord
from harness.store.runs import RunWriter
from harness.tools.tune import tuner, workload
from harness.tools.tune.space import Move

O3, O2, IDLE = "--iree-opt-level=O3", "--iree-opt-level=O2", "--iree-opt-outer-dim-concat"
SPACE = [Move((O3,), is_likely=True), Move((IDLE,), is_likely=True), Move((O2,), is_a_fallback=True), Move(threads=1)]


def squashed():
    @case(f32["8"])
    def squashed(x):
        return jnp.tanh(x)

    return squashed


@pytest.fixture
def tune(project, monkeypatch):
    """tune(seconds by config, cases, **options) is the Tuning."""

    def run(seconds, *functions, space=SPACE, budget=600, **options):
        real = workload.Workload.time

        def rigged(self, candidate):
            return [seconds(candidate.target.config)] * len(real(self, candidate))

        monkeypatch.setattr(workload.Workload, "time", rigged)
        monkeypatch.setattr(workload.Candidate, "runs_as", lambda *_: False)
        monkeypatch.setattr(workload, "STOPWATCH", Stopwatch(1e-4))
        monkeypatch.setattr(tuner, "moves_for", lambda *_: space)
        monkeypatch.setattr(tuner, "nearest_baseline", lambda *_: None)
        with Setup(Options(device=["vmvx"], no_batch=True, **options), project.root) as setup:
            subjects = [declared_subjects(each.__name__, each)[0] for each in functions or [squashed()]]
            listings = [Listing("mine.py", each, setup.targets[0], setup.rules_file(None)) for each in subjects]
            writer = RunWriter(project.root / "runs" / "1", RunRecord())
            return tuner.Tuner(setup, writer, tuner.Progress(print, print), time.monotonic(), budget).tune(listings)

    return run


def by_level(config):
    return 1 if O3 in config.flags else 2 if O2 in config.flags else 4


def under(flag, fragment):
    return f'case "$*" in *{flag}*) {fragment};; esac'


def test_what_adds_nothing_is_taken_out_again(tune):
    tuning = tune(by_level)
    assert (settings_of(tuning.config), tuning.ratio) == (O3, pytest.approx(0.25))
    assert [each.change for each in tuning.attempts] == [f"with {O3} {IDLE}", "with threads=1", f"without {IDLE}"]


def test_a_flag_under_which_the_compiler_is_wrong_is_not_chosen(tune, project, run_sh):
    tuning = tune(by_level, compile=project.compiler(under(O3, 'sed -i s/stablehlo.tanh/stablehlo.sine/ "$1"')))
    assert settings_of(tuning.config) == O2
    wrong = next(each for each in tuning.attempts if each.added == (O3,))
    assert (wrong.fate, wrong.ratio) == (Fate.WRONG, None) and "mismatch" in wrong.problem
    assert run_sh(project.root / "runs" / "1" / wrong.failure)[0] == 1


def test_a_gain_that_does_not_come_again_is_not_named(tune):
    lucky = iter([0.5] * 2)
    tuning = tune(lambda config: next(lucky, 1) if config.flags else 1, space=SPACE[:1])
    assert tuning.attempts[0].fate is Fate.KEPT and not tuning.has_gain


def test_an_interruption_gives_the_best_so_far(tune):
    def seconds(config):
        if config.threads:
            raise KeyboardInterrupt
        return by_level(config)

    tuning = tune(seconds)
    assert tuning.was_interrupted and O3 in tuning.config.flags and tuning.rounds >= 4


def test_a_budget_that_is_spent_leaves_the_start(tune):
    tuning = tune(by_level, budget=0.001)
    assert tuning.config == Config() and not tuning.attempts and "ran out" in tuning.notes[0]


def test_a_flag_from_the_command_line_stays(tune):
    assert tune(by_level, space=SPACE[:1], compile_flag=[O2]).config.flags == (O2,)


def test_a_weaker_pass_is_not_chosen(tune, project):
    @case(f32["64"].between(-1, 1))
    def cancelling(x):
        return lax.optimization_barrier(jnp.tanh(x) + 1e6) - 1e6

    exact = under(O3, 'sed -i s/1.000000e+06/0.000000e+00/ "$1"')
    tuning = tune(by_level, cancelling, space=SPACE[:1], compile=project.compiler(exact))
    (attempt,) = tuning.attempts
    assert attempt.fate is Fate.WEAKER and not tuning.has_gain
    assert (project.root / "runs" / "1" / attempt.failure / "failure.json").is_file()


@pytest.mark.slow
def test_a_flag_must_be_right_for_every_case_and_at_sizes_that_are_not_listed(tune, project):
    @case(f32["n"], dynamic={"n": [4]})
    def capped(x):
        return x + jnp.minimum(x.shape[0], 1000)

    wrong = project.compiler(under(O3, "sed -i 's/dense<1000>/dense<4>/' \"$1\""))
    (attempt,) = tune(by_level, squashed(), capped, space=SPACE[:1], compile=wrong).attempts
    assert attempt.fate is Fate.WRONG and "capped" in attempt.id and "does not list" in attempt.problem


@pytest.mark.slow
def test_a_start_that_needs_a_workaround_gets_it(tune):
    @case(f32["n,2"], dynamic={"n": [3]})
    def flat(x):
        return x.reshape(-1)

    tuning = tune(by_level, flat, space=SPACE[:1])
    assert "dynamic-reshape" in tuning.config.rewrites and O3 in tuning.config.flags


@pytest.mark.slow
def test_a_known_failure_is_not_timed_and_must_get_no_worse(tune, project):
    @case(f32["8"])
    def waves(x):
        return jnp.cos(x)

    project.write(
        "rules.toml",
        '[[issue]]\ncase = "waves"\nstage = "compile"\nverdict = "error"\nmessage = "no cosine"\nreason = "r"\n',
    )
    refusal = 'if grep -q cosine "$1"; then echo "error: no cosine" >&2; exit 1; fi'
    silent = f'case "$*" in *{O3}*) sed -i s/stablehlo.cosine/stablehlo.sine/ "$1";; *) {refusal};; esac'
    tuning = tune(by_level, squashed(), waves, compile=project.compiler(silent), known_issues="rules.toml")
    assert settings_of(tuning.config) == O2 and [each.id for each in tuning.cases] == ["mine.py::squashed"]
    assert "waves[vmvx] was not timed (known)" in tuning.notes[0]


def test_only_a_refusal_cannot_be_tuned(tune):
    @case(f32["8"], raises=TypeError)
    def refused(x):
        return x.reshape(3)

    with pytest.raises(UsageError, match="no case can be timed"):
        tune(lambda _: math.nan, refused)
