"""Times single steps of the engine. None of them is served from a cache, and a wrong result is never timed."""

import time
from collections.abc import Sequence

import jax

from harness.backends.iree.compiler import Artifact
from harness.backends.runtime import turn_on
from harness.core.errors import StageError
from harness.core.outcome import Outcome, Stage, Verdict
from harness.core.target import Target
from harness.core.trial import Call, Subject, Trial
from harness.run.engine import Engine
from harness.run.execution import execute_and_confirm
from harness.sources.guard import LEAST_JAX_SECONDS, user_code

RUN_BUDGET = 0.05  # seconds of calls behind one sample
_YARDSTICK_STEPS = 400_000

Figures = dict[str, float]  # by metric


class Rejected(StageError):
    """An artifact that was compiled to be timed failed its check."""

    def __init__(self, outcome: Outcome) -> None:
        super().__init__(outcome.verdict, outcome.stage, outcome.message)
        self.outcome = outcome


def time_export(engine: Engine, subject: Subject) -> tuple[Trial, float]:
    jax.clear_caches()
    started = time.perf_counter()
    with user_code(Stage.EXPORT, subject.timeout or engine.settings.timeout):
        trial = subject.prepare(engine)
    return trial, time.perf_counter() - started


def compile_figures(artifact: Artifact) -> Figures:
    assert artifact.cost is not None, "a timed artifact never comes from the cache"
    return {
        "compile_seconds": artifact.cost.wall_seconds,
        "compile_cpu_seconds": artifact.cost.cpu_seconds,
        "compile_peak_bytes": artifact.cost.peak_bytes,
    }


def timed_calls(trial: Trial) -> list[Call]:
    """The first call of each function at each size. The rest are on edge values, which only the check needs."""
    firsts: dict[tuple[object, ...], Call] = {}
    for call in trial.calls():
        firsts.setdefault((call.function, *call.sizes.items()), call)
    return list(firsts.values())


def time_runs(
    engine: Engine, trial: Trial, target: Target, artifact: Artifact, calls: Sequence[Call], whole: bool = False
) -> list[Figures]:
    """Loads the artifact and checks all the trial's calls, then times the given ones. Raises StageError."""
    limits = engine.settings.limits(trial.timeout)
    outcome = execute_and_confirm(engine.runtime, trial, target, artifact.binary, limits)
    if outcome.verdict is not Verdict.PASS:
        raise Rejected(outcome)
    repeated = engine.settings.limits(_many_calls(limits.seconds))
    try:
        with turn_on(target):
            return [engine.runtime.time_call(call.function, call.inputs, repeated, RUN_BUDGET, whole) for call in calls]
    except StageError:
        engine.runtime.close()
        raise


def time_xla(engine: Engine, trial: Trial, call: Call) -> Figures:
    """Empty where there is no JAX program behind the call, or XLA cannot run it: the case has its own reference."""
    if call.xla_module is None:
        return {}
    limits = engine.settings.limits(_many_calls(engine.settings.limits(trial.timeout).seconds) + LEAST_JAX_SECONDS)
    try:
        request = {"module": call.xla_module(), "inputs": list(call.inputs), "budget": RUN_BUDGET / 2}
        return engine.reference.worker.ask("time_call", Stage.REFERENCE, limits, **request)
    except StageError:
        return {}


def _many_calls(seconds_for_one: float) -> float:
    return 5 * seconds_for_one + 1


def yardstick() -> float:
    """The seconds of a piece of work that no change to a case, JAX or IREE can alter."""
    started, value = time.perf_counter(), 1
    for step in range(_YARDSTICK_STEPS):
        value = (value * 31 + step) % 65_521
    return time.perf_counter() - started
