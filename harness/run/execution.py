"""Runs an artifact and checks what it gives. It needs only NumPy and the IREE runtime, so bundles carry it."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from harness.backends.process.child import Limits
from harness.backends.runtime import Runtime, turn_on
from harness.core.errors import StageError
from harness.core.outcome import Outcome, Stage, Verdict
from harness.core.target import Target
from harness.core.trial import Call, Trial
from harness.oracle.numerics import Comparison, compare_call, stated_allowance

_PASSES_TO_CLEAR_A_FAILURE = 3


def execute_and_confirm(runtime: Runtime, trial: Trial, target: Target, binary: bytes, limits: Limits) -> Outcome:
    """An earlier program may have corrupted the worker, so only a failure in a fresh one counts."""
    runtime.select(target.device)
    was_fresh = runtime.is_fresh
    first = execute(runtime, trial, target, binary, limits)
    if not first.verdict.is_failure or was_fresh:
        return first
    for _ in range(_PASSES_TO_CLEAR_A_FAILURE):
        again = execute(runtime, trial, target, binary, limits)
        if again.verdict is not Verdict.PASS:
            return again
    return replace(again, message=f"passed in a fresh worker, after a {first.signature} in a used one")


def execute(runtime: Runtime, trial: Trial, target: Target, binary: bytes, limits: Limits, prefix: str = "") -> Outcome:
    """Makes the trial's calls on the device and checks each. Raises StageError if the reference fails."""
    calls = trial.calls()
    if not calls:
        return Outcome(Verdict.COMPILED, Stage.COMPILE, "there are no expected values to check a run against")
    margin = 0.0
    for number, call in enumerate(calls):
        where = f"at {call.label}: " if call.label else ""
        try:
            with turn_on(target):
                if number == 0:
                    runtime.load(target, binary, limits, reuse=bool(prefix))
                outputs = runtime.call(prefix + call.function, call.inputs, limits)
        except StageError as error:
            runtime.replace_worker()
            return replace(error.outcome, message=where + error.outcome.message, call=number)
        comparison = _compare(call, outputs)
        margin = max(margin, comparison.margin)
        if comparison.problem:
            runtime.replace_worker()
            if doubt := trial.doubt():
                return replace(doubt, log=comparison.problem)
            return Outcome(
                Verdict.MISMATCH, Stage.NUMERICS, where + comparison.problem, call=number, actual=tuple(outputs)
            )
    if trial.needs_elements and not any(value.size for call in calls for value in call.expected):
        return Outcome(Verdict.SKIPPED, Stage.NUMERICS, "it ran, but empty outputs are no evidence of support")
    return Outcome(Verdict.PASS, Stage.NUMERICS, margin=margin)


def _compare(call: Call, outputs: Sequence[np.ndarray]) -> Comparison:
    try:
        return compare_call(call, outputs)
    except StageError:
        # No float64 evaluation. A result within the floor is right all the same; any other cannot be judged.
        floors = [stated_allowance(value) for value in call.expected]
        comparison = compare_call(replace(call, allowances=lambda: floors), outputs)
        if comparison.problem:
            raise
        return comparison
