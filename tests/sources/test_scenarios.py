from dataclasses import replace

import numpy as np
import pytest

from harness import Program, UsageError, f32, scenario
from harness.core.declaration import DECLARATIONS
from harness.core.outcome import Stage, Verdict
from harness.sources.scenarios import scenario_subjects


class Average(Program):
    _mean = np.ones(4, np.float32)
    _calls = np.int32(0)

    def update(self, x=Program.like(f32["4"])):
        self._mean = 0.99 * self._mean + 0.01 * x
        self._calls = self._calls + 7

    def mean(self):
        return self._mean


@scenario(Average)
def _hundred_steps(program):
    x = np.zeros(4, np.float32)
    for step in range(100):
        x[:] = np.random.default_rng(step).uniform(1, 2, 4)  # one buffer, reused
        program.update(x)
    program.mean()[:] = 0  # nor does this reach what is expected


hundred_steps = getattr(_hundred_steps, DECLARATIONS)[0]
del _hundred_steps


@pytest.fixture(scope="module")
def trial(engine):
    return engine.trials.with_calls(scenario_subjects("hundred_steps", hundred_steps)[0])


def with_fault(trial, right, wrong):
    assert right in trial.module
    return replace(trial, module=trial.module.replace(right, wrong))


def test_it_passes_again_on_the_same_worker(trial, engine, target):
    for _ in range(2):
        assert engine.judge(trial, target("vmvx")).verdict is Verdict.PASS


def test_a_small_error_that_builds_up_is_a_mismatch_that_names_the_call(trial, engine, target):
    outcome = engine.judge(with_fault(trial, "9.900000e-01", "9.900005e-01"), target("vmvx"))
    assert outcome.verdict is Verdict.MISMATCH and outcome.message.startswith("at call 101, mean(): result[0] f32[4]")


def test_state_that_no_call_returns_is_compared_at_the_end(trial, engine, target):
    outcome = engine.judge(with_fault(trial, "dense<7>", "dense<8>"), target("vmvx"))
    assert outcome.verdict is Verdict.MISMATCH and outcome.message.startswith("at the final state: state._calls i32[]")


def test_other_roundings_of_the_same_history_are_allowed(engine, trial):
    *updates, mean, _ = (call for call in trial.calls if not call.is_extra)
    rate, rest = np.float32(0.01), np.float32(0.99)
    for step in (
        lambda m, x: rest * m + rate * x,
        lambda m, x: (np.float64(rest) * m + rate * x).astype(np.float32),  # a fused multiply-add
        lambda m, x: np.float64(rest) * m + np.float64(rate) * x,  # no rounding at all
    ):
        value = np.ones(4, np.float32)
        for call in updates:
            value = step(value, call.inputs[0])
        assert engine.oracle.compare(trial, mean, [value.astype(np.float32)]).problem is None
    assert (engine.oracle.bounds(trial, mean)[0].allowed < 1e-5).all()


def fails_its_own_assertion(program):
    assert program.mean()[0] == 2, "the mean is off"


@pytest.mark.parametrize(
    "function, stage, complaint",
    [
        (fails_its_own_assertion, Stage.REFERENCE, "the mean is off"),
        (lambda program: None, Stage.REFERENCE, "calls no method"),
        (lambda program: program.update(np.ones(3, np.float32)), Stage.EXPORT, "at call 1: Average.update: x must be"),
    ],
)
def test_a_wrong_scenario_is_an_error_and_not_blamed_on_iree(function, stage, complaint, judge):
    outcome = judge(scenario(Average)(function), "vmvx")
    assert (outcome.verdict, outcome.stage) == (Verdict.ERROR, stage) and complaint in outcome.message


def test_a_scenario_that_is_declared_wrongly():
    with pytest.raises(UsageError, match="takes a Program class"):
        scenario(fails_its_own_assertion)
    for program, function, complaint in ((dict, lambda p: p, "subclass of Program"), (Average, lambda: 1, "one argu")):
        with pytest.raises(UsageError, match=complaint):
            scenario_subjects("wrong", getattr(scenario(program)(function), DECLARATIONS)[0])


def test_pytest_collects_scenarios(project):
    project.cases("""
        class Counter(Program):
            _n = np.int32(0)
            def bump(self):
                self._n = self._n + 1
                return self._n

        class Wrong(Counter):
            def halve(self):
                self._n = self._n / 2

        @scenario(Counter)
        def counts(counter):
            assert [counter.bump(), counter.bump()] == [1, 2]

        @scenario(Wrong)
        def halves(counter):
            counter.halve()
    """)
    run = project.pytest("cases", "--device", "vmvx")
    assert run.verdicts == {"counts[vmvx]": "pass", "halves[vmvx]": "error"}
    assert "Wrong.halve cannot store to _n" in run.output
