"""Times single steps of the pipeline. None of them is served from a cache, and a wrong result is never timed."""

import time
from collections.abc import Sequence

import jax

from harness.model.device import Target
from harness.model.errors import StageError
from harness.model.result import Outcome, Stage, Verdict
from harness.model.trial import Call, Subject, Trial
from harness.pipeline.execution import execute_and_confirm
from harness.pipeline.guard import LEAST_JAX_SECONDS, user_code
from harness.pipeline.runner import Pipeline
from harness.toolchain.compiler import Artifact
from harness.toolchain.runtime import turn_on

RUN_BUDGET = 0.05  # seconds of calls behind one sample
_YARDSTICK_STEPS = 400_000

Figures = dict[str, float]  # by metric


class Rejected(StageError):
    """An artifact that was compiled to be timed failed its check."""

    def __init__(self, outcome: Outcome) -> None:
        super().__init__(outcome.verdict, outcome.stage, outcome.message)
        self.outcome = outcome


def time_export(pipeline: Pipeline, subject: Subject) -> tuple[Trial, float]:
    jax.clear_caches()
    started = time.perf_counter()
    with user_code(Stage.EXPORT, subject.timeout or pipeline.settings.timeout):
        trial = subject.prepare(pipeline)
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
    pipeline: Pipeline, trial: Trial, target: Target, artifact: Artifact, calls: Sequence[Call], whole: bool = False
) -> list[Figures]:
    """Loads the artifact and checks all the trial's calls, then times the given ones. Raises StageError."""
    limits = pipeline.settings.limits(trial.timeout)
    outcome = execute_and_confirm(pipeline.runtime, trial, target, artifact.binary, limits)
    if outcome.verdict is not Verdict.PASS:
        raise Rejected(outcome)
    repeated = pipeline.settings.limits(_many_calls(limits.seconds))
    try:
        with turn_on(target):
            return [
                pipeline.runtime.time_call(call.function, call.inputs, repeated, RUN_BUDGET, whole) for call in calls
            ]
    except StageError:
        pipeline.runtime.close()
        raise


def time_xla(pipeline: Pipeline, trial: Trial, call: Call) -> Figures:
    """Empty where there is no JAX program behind the call, or XLA cannot run it: the case has its own reference."""
    if call.xla_module is None:
        return {}
    limits = pipeline.settings.limits(_many_calls(pipeline.settings.limits(trial.timeout).seconds) + LEAST_JAX_SECONDS)
    try:
        request = {"module": call.xla_module(), "inputs": list(call.inputs), "budget": RUN_BUDGET / 2}
        return pipeline.reference.worker.ask("time_call", Stage.REFERENCE, limits, **request)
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
