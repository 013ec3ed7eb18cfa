"""Times a call as JAX itself would run it, to stand beside a device's time."""

from collections.abc import Sequence
from dataclasses import replace

from harness.backends.devices import BUILT_IN
from harness.core.config import Config
from harness.core.errors import StageError
from harness.core.outcome import Verdict
from harness.core.target import Target
from harness.core.timing import Stopwatch
from harness.core.trial import Call, Trial
from harness.run.built import Built
from harness.run.engine import Engine


def baseline_of(target: Target, named: Sequence[Target], engine: Engine) -> Target | None:
    """Where XLA runs beside the target: on the CPU, unless the run also names XLA on the same card."""
    if not (target.device.baseline and target.present):
        return None
    for other in named:
        if other.present and (other.device.name, other.index or 0) == (target.device.baseline, target.index or 0):
            return replace(other, config=Config())
    on_cpu = engine.probe(Target(BUILT_IN["xla"]))
    return on_cpu if on_cpu.present else None


def nearest_baseline(target: Target, engine: Engine) -> Target | None:
    """For a command that names one device: XLA on the same card if JAX has it, and else on the CPU."""
    row = BUILT_IN.get(target.device.baseline or "")
    return baseline_of(target, [engine.probe(Target(row, target.index))] if row and row.exclusive else [], engine)


def as_jax_runs_it(engine: Engine, trial: Trial, call: Call) -> Trial | None:
    """The program at this call's sizes. None if that cannot be had, or depends on state."""
    if trial.stateful:
        return None
    try:
        module = engine.oracle.module(trial, call)
    except StageError:
        return None
    return Trial(module, (call,), timeout=trial.timeout, tolerance=trial.tolerance, weights=trial.weights)


class OnBaseline:
    """Some calls of a trial, each compiled once for XLA."""

    def __init__(self, engine: Engine, trial: Trial, calls: Sequence[Call], baseline: Target) -> None:
        self._engine, self._baseline = engine, baseline
        self._trials = [as_jax_runs_it(engine, trial, call) for call in calls]
        self._built: dict[Trial, Built] = {}

    def seconds(self, stopwatch: Stopwatch) -> float | None:
        """Of the calls together. None unless each of them passes there."""
        total = 0.0
        for trial in self._trials:
            if trial is None:
                return None
            try:
                built = self._built[trial] = self._built.get(trial) or self._engine.build(trial, self._baseline)
            except StageError:
                return None
            outcome = self._engine.judge(trial, self._baseline, stopwatch, built)
            if outcome.verdict is not Verdict.PASS or not outcome.timings:
                return None
            total += outcome.timings[0]["run_seconds"]
        return total
