"""Makes a trial's calls on a device, and has the oracle check each."""

from dataclasses import replace

from harness.backends.base import Backend
from harness.backends.host import Instance, turn_on
from harness.backends.process.child import Limits
from harness.core import dtypes
from harness.core.artifact import Artifact, Figures
from harness.core.errors import StageError
from harness.core.outcome import OVERWROTE, Outcome, Stage, Verdict
from harness.core.target import Target
from harness.core.timing import Stopwatch
from harness.core.trial import Call, Trial
from harness.oracle.evidence import Evidence, evidence_of, passed
from harness.oracle.oracle import Oracle

_PASSES_TO_CLEAR_A_FAILURE = 3


class Execution:
    """Its methods raise StageError if the reference fails, or the trial has an obstacle."""

    def __init__(self, backend: Backend, oracle: Oracle, trial: Trial, target: Target, limits: Limits) -> None:
        self._backend, self._oracle, self._trial, self._target, self._limits = backend, oracle, trial, target, limits
        self._host = backend.host(target)
        self._instance: Instance | None = None
        self._evidence: list[Evidence] = []

    def run_and_confirm(self, artifact: Artifact) -> Outcome:
        """An earlier program may have corrupted the worker, so only a failure in a fresh one counts."""
        was_fresh = self._host.is_fresh
        first = self.run(artifact)
        if not first.verdict.is_failure or was_fresh:
            return first
        for _ in range(_PASSES_TO_CLEAR_A_FAILURE):
            again = self.run(artifact)
            if again.verdict is not Verdict.PASS:
                return again
        return replace(again, message=f"passed in a fresh worker, after a {first.signature} in a used one")

    def run(self, artifact: Artifact) -> Outcome:
        trial, target = self._trial, self._target
        if not target.present:
            return Outcome(Verdict.COMPILED, Stage.COMPILE, f"compiled, not run: {target.device_name} is absent")
        if trial.obstacle:
            raise StageError.of(trial.obstacle)
        if not trial.calls:
            return Outcome(Verdict.COMPILED, Stage.COMPILE, "there are no expected values to check a run against")
        # First, so that a program which is at fault itself, as one that never ends, is not laid on the backend.
        elements = sum(value.size for call in trial.calls for value in self._oracle.expected(trial, call))
        self._instance, self._evidence, spoiled = None, [], None
        agreed: list[Outcome] = []
        for number, call in enumerate(trial.calls):
            outcome = self._call(artifact, call)
            if outcome.overwritten:  # a wrong result of a later call is the greater news
                spoiled = spoiled or self._at_call(outcome, number)
            elif outcome.has_agreed:
                agreed.append(outcome)
            else:
                return replace(self._failed(outcome, number), agreed=tuple(agreed))
        if spoiled:
            return spoiled
        if trial.needs_elements and not elements:
            return Outcome(Verdict.SKIPPED, Stage.NUMERICS, "it ran, but empty outputs are no evidence of support")
        return replace(passed(self._evidence, max(each.margin or 0.0 for each in agreed)), agreed=tuple(agreed))

    def _call(self, artifact: Artifact, call: Call) -> Outcome:
        try:
            with turn_on(self._target):
                self._instance = self._instance or self._backend.load(artifact, self._target, self._limits)
                outputs = self._instance.call(call.function, call.inputs, self._limits)
                changed = self._instance.overwritten(self._limits)
        except StageError as error:
            return error.outcome
        agreement = self._oracle.compare(self._trial, call, outputs)
        if agreement.problem:
            return Outcome(Verdict.MISMATCH, Stage.NUMERICS, agreement.problem, actual=tuple(outputs))
        donated = self._oracle.donated(self._trial, call) if changed else ()
        if overwritten := tuple(each for each in changed if each not in donated):
            return Outcome(Verdict.MISMATCH, Stage.NUMERICS, _overwriting(call, overwritten), overwritten=overwritten)
        evidence = list(evidence_of(call, self._oracle.expected(self._trial, call), agreement))
        self._evidence += evidence
        return passed(evidence, agreement.margin)

    def _failed(self, outcome: Outcome, number: int) -> Outcome:
        if outcome.verdict.is_failure:
            self._host.restart()
        if outcome.verdict is Verdict.MISMATCH and (doubt := self._oracle.doubt(self._trial)):
            return replace(doubt, log=outcome.message)
        return self._at_call(outcome, number)

    def _at_call(self, outcome: Outcome, number: int) -> Outcome:
        label = self._trial.calls[number].label
        return replace(outcome, message=f"at {label}: {outcome.message}" if label else outcome.message, call=number)

    def time(self, stopwatch: Stopwatch) -> dict[int, Figures]:
        """After a pass: the first call of each function at each size, by number. The rest are on edge values."""
        assert self._instance
        firsts: dict[tuple[object, ...], int] = {}
        for number, call in enumerate(self._trial.calls):
            firsts.setdefault((call.function, *call.sizes.items()), number)
        timed = {number: self._trial.calls[number] for number in firsts.values()}
        limits = replace(self._limits, seconds=5 * self._limits.seconds + 1)  # for several calls
        try:
            with turn_on(self._target):
                return {
                    number: self._instance.time(call.function, call.inputs, limits, stopwatch)
                    for number, call in timed.items()
                }
        except StageError:
            self._host.close()
            raise


def _overwriting(call: Call, positions: tuple[int, ...]) -> str:
    arguments = [f"argument {i}, {dtypes.describe(call.inputs[i].dtype, call.inputs[i].shape)}" for i in positions[:3]]
    return f"{OVERWROTE}\nchanged on the device: {'; '.join(arguments)}"
