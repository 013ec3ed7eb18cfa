"""Candidates are really compiled, run and judged. Only the clock is rigged, so that no test depends on a time."""

import itertools
import math
import time

import jax.numpy as jnp
import pytest
from jax import lax

from harness import case, f32, i32
from harness.backends.in_worker import WorkerHost, WorkerInstance
from harness.core.config import Config, settings_of
from harness.core.errors import UsageError
from harness.core.outcome import Finding, Kind, Stage, Verdict, failure_with
from harness.core.timing import Stopwatch
from harness.core.tuning import Fate
from harness.report.text.tuning import telling_findings
from harness.run.listing import Listing
from harness.run.options import Options
from harness.run.setup import Setup
from harness.sources.declared import declared_subjects
from harness.store.record import RunRecord
from harness.store.runs import RunWriter
from harness.tools.tune import search, tuner, workload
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

    def run(seconds, *functions, space=SPACE, budget=600, same_binary=lambda *_: False, **options):
        real = workload.Workload.time

        def rigged(self, candidate):
            return [seconds(candidate.target.config)] * len(real(self, candidate))

        monkeypatch.setattr(workload.Workload, "time", rigged)
        monkeypatch.setattr(workload.Candidate, "runs_as", same_binary)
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


def test_of_two_flags_that_were_wrong_together_the_one_that_is_not_chosen_is_named(tune, project):
    wrong = project.compiler(under(IDLE, 'sed -i s/stablehlo.tanh/stablehlo.sine/ "$1"'))
    tuning = tune(by_level, space=SPACE[:2], compile=wrong)
    (finding,) = telling_findings(tuning)
    assert (settings_of(tuning.config), finding.change, bool(finding.failure)) == (O3, f"with {IDLE}", True)


def test_a_gain_that_does_not_come_again_is_not_named(tune):
    lucky = iter([0.5] * 2)
    tuning = tune(lambda config: next(lucky, 1) if config.flags else 1, space=SPACE[:1])
    assert tuning.attempts[0].fate is Fate.KEPT and not tuning.has_gain


def test_a_setting_that_noise_made_look_idle_is_put_back(tune):
    lucky = iter([1] * 3)  # in the rounds that take out the second flag

    def seconds(config):
        return 1 if len(config.flags) == 2 else next(lucky, 4) if config.flags == (O3,) else 4

    assert tune(seconds, space=SPACE[:2]).config.flags == (O3, IDLE)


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


@pytest.fixture
def wrong_once(monkeypatch):
    """wrong_once(flags, n) spoils the nth call that is judged under exactly these flags, and the `more` after it."""

    def plant(flags, nth, more=0):
        load, call, loaded, count = WorkerHost.load, WorkerInstance.call, [], itertools.count(1)

        def loading(self, artifact, target, *rest):
            loaded.append(target.config.flags)
            return load(self, artifact, target, *rest)

        def calling(self, *arguments):
            is_wrong = loaded[-1] == flags and nth <= next(count) <= nth + more
            return [each + is_wrong for each in call(self, *arguments)]

        monkeypatch.setattr(WorkerHost, "load", loading)
        monkeypatch.setattr(WorkerInstance, "call", calling)

    return plant


def test_a_flag_that_is_wrong_only_once_is_not_chosen_nor_its_binary_under_another_name(tune, wrong_once):
    def same_binary(one, other):
        return bool(one.target.config.flags) == bool(other.target.config.flags)

    wrong_once((O3,), 2)
    tuning = tune(by_level, space=[SPACE[0], SPACE[2]], same_binary=same_binary)
    assert [each.fate for each in tuning.attempts] == [Fate.WRONG, Fate.SAME_AS_REFUSED] and not tuning.has_gain
    assert "may be a race" in tuning.attempts[0].problem


def test_a_winner_that_turns_out_wrong_does_not_give_way_to_itself_with_more_flags(tune, wrong_once):
    wrong_once((O3,), 5, more=1)  # the first three are the rounds that take out the idle flag
    tuning = tune(by_level, space=SPACE[:2])
    assert [each.fate for each in tuning.attempts] == [Fate.KEPT, Fate.KEPT, Fate.WRONG] and not tuning.has_gain


def test_the_budget_ends_a_step_that_no_limit_of_a_worker_covers(tune, monkeypatch):
    real, slept = WorkerHost.load, []

    def loading(self, artifact, target, *rest):
        if target.config.flags:  # as an upload to a board is
            time.sleep(30)
            slept.append(True)
        return real(self, artifact, target, *rest)

    monkeypatch.setattr(WorkerHost, "load", loading)
    monkeypatch.setattr(search.Search, "_seconds_left", lambda _: 2)
    tuning = tune(by_level, space=SPACE[:1])
    assert not (slept or tuning.attempts or tuning.was_interrupted) and f"with {O3} was stopped" in tuning.notes[1]


@pytest.mark.parametrize(("config", "rewrites"), [([], ("gather-clamp",)), (["default"], ())])
def test_a_tuned_config_keeps_the_workarounds_that_guard_other_inputs(tune, config, rewrites):
    @case(f32["8,2"], i32["3"].between(0, 7))
    def looked_up(table, rows):
        return table[rows]

    assert tune(by_level, looked_up, space=[], config=config).config.rewrites == rewrites


@pytest.mark.slow
def test_a_size_at_which_the_start_fails_is_named_and_the_others_are_still_judged(tune, project):
    @case(f32["n"], dynamic={"n": [4]})
    def clipped(x):
        return x + jnp.minimum(x.shape[0], 1000) + jnp.maximum(x.shape[0], -1000)

    faults = "sed -i 's/dense<1000>/dense<4>/' \"$1\"; " + under(O3, "sed -i 's/dense<-1000>/dense<4>/' \"$1\"")
    tuning = tune(by_level, clipped, space=SPACE[:1], compile=project.compiler(faults))
    assert [each.fate for each in tuning.attempts] == [
        Fate.WRONG
    ] and "no config was judged there: n=5" in tuning.notes[0]


def test_a_known_mismatch_must_not_spread():
    def wrong_in(count):
        return failure_with(
            [Finding(Kind.VALUES, Verdict.MISMATCH, Stage.NUMERICS, "", wrong=count, size=99, error=0.1)]
        )

    assert [workload._is_worse(wrong_in(count), wrong_in(2)) for count in (1, 2, 50)] == [False, False, True]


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
