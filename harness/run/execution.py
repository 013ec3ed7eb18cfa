"""Makes a trial's calls on a device, and has each of them checked."""

from dataclasses import replace
from functools import partial

from harness.backends.base import Instance, ParameterValues, TimesCalls, WatchesArguments
from harness.backends.turns import turn_on
from harness.core.artifact import Figures
from harness.core.errors import StageError
from harness.core.outcome import Kind, Outcome, Stage, Verdict, failure_with, joined
from harness.core.progress import stage
from harness.core.size_limits import are_large, is_huge
from harness.core.target import Target
from harness.core.timing import Stopwatch, steady_seconds
from harness.core.trial import Call, Trial, timed_calls
from harness.core.weights import without_weights
from harness.oracle.evidence import Evidence, advice_on_width, all_nan, passed
from harness.run import checks
from harness.run.built import Built
from harness.run.made import Bench, Made
from harness.run.values import judged_values

_PASSES_TO_CLEAR_A_FAILURE = 3
_MOST_TIMEOUTS = 2  # each takes the whole of the time that is allowed


class Execution:
    def __init__(self, bench: Bench, trial: Trial, target: Target) -> None:
        self._bench, self._oracle, self._trial, self._target = bench, bench.oracle, trial, target
        self._limits, self._host = bench.settings.limits(trial.timeout), bench.backends.host(target)
        self._instance: Instance | None = None
        self._built: Built | None = None
        self._parameters: ParameterValues = {}
        self._evidence: list[Evidence] = []

    def in_a_batch(self, built: Built) -> Outcome | None:
        """Only right results count from a batch. None for anything else that the device did there."""
        try:
            outcome = self._run(built, to_the_end=False)
        except StageError as error:
            return replace(error.outcome, rewrites=built.rewrites)
        return replace(outcome, rewrites=built.rewrites) if outcome.has_no_wrong_result else None

    def alone(self, built: Built) -> Outcome:
        try:
            outcome = self._run_and_confirm(built)
        except StageError as error:
            outcome = error.outcome
        return replace(outcome, rewrites=built.rewrites, artifact=built.artifact)

    def _run_and_confirm(self, built: Built) -> Outcome:
        """An earlier program may have corrupted the worker, so only a failure in a fresh one counts."""
        was_fresh = self._host.is_fresh
        first = self._run(built, to_the_end=was_fresh)
        if not first.verdict.is_failure or was_fresh or first.has_no_wrong_result:
            return first
        for _ in range(_PASSES_TO_CLEAR_A_FAILURE):
            again = self._run(built)
            if again.verdict is not Verdict.PASS:
                return again
        message = f"passed in a fresh worker, after a {first.signature} in a used one"
        return replace(again, message=message, cleared=first)

    def _run(self, built: Built, to_the_end: bool = True) -> Outcome:
        """Every call is made, so that one failure hides no other. A caller that will try again may stop early.

        Raises StageError if the reference fails, or the trial has an obstacle.
        """
        trial, target = self._trial, self._target
        if not target.present:
            return Outcome(
                Verdict.COMPILED, Stage.COMPILE, f"compiled, not run on {target.device_name}: {target.absence}"
            )
        if trial.obstacle:
            raise StageError.of(trial.obstacle)
        if not trial.calls:
            return Outcome(Verdict.COMPILED, Stage.COMPILE, "there are no expected values to check a run against")
        # First, so that a program which is at fault itself, as one that never ends, is not laid on the backend.
        elements = 0
        for number, call in enumerate(trial.calls):
            with stage(_title(trial, number)):
                elements += sum(value.size for value in self._oracle.expected(trial, call))
        self._instance, self._evidence = None, []
        outcomes = self._calls(built, to_the_end)
        if any(each.verdict.is_failure and not each.has_no_wrong_result for each in outcomes):
            self._host.restart()  # a worker that survived a failure may be corrupt
        outcome = self._concluded(outcomes, has_elements=bool(elements))
        notes = next((each.hints for each in [outcome, *outcomes] if each.hints), ())
        return replace(outcome, calls=tuple(outcomes), hints=notes, message=outcome.message or "\n".join(notes))

    def _concluded(self, outcomes: list[Outcome], has_elements: bool) -> Outcome:
        failures = [each for each in outcomes if each.verdict.is_failure]
        if self._trial.doubt and any(each.actual for each in failures):
            return replace(self._trial.doubt, log=failures[0].message)
        if self._trial.refuses_nan and all(each.has_no_wrong_result for each in outcomes):
            failures += [failure_with([finding]) for finding in all_nan(self._evidence)]
        if failures:
            return joined(failures)
        listed = [each for each, call in zip(outcomes, self._trial.calls, strict=False) if not call.is_extra]
        if unjudged := next((each for each in listed or outcomes if not each.has_agreed), None):
            return unjudged
        if self._trial.needs_elements and not has_elements:
            return Outcome(Verdict.SKIPPED, Stage.NUMERICS, "it ran, but empty outputs are no evidence of support")
        return passed(self._evidence, max(each.margin or 0.0 for each in outcomes), advice_on_width(self._trial))

    def _calls(self, built: Built, to_the_end: bool) -> list[Outcome]:
        outcomes: list[Outcome] = []
        is_suspect, timeouts = False, 0
        for number, call in enumerate(self._trial.calls):
            with stage(_title(self._trial, number)):
                outcome = self._call(built, call)
            if is_suspect and _has_stopped(outcome) and not self._trial.stateful:
                self._start_afresh()  # the wrong result before it may have come with a write to the worker's memory
                outcome = self._call(built, call)
            outcomes.append(_at_call(outcome, number, call))
            if outcome.has_no_wrong_result:
                continue
            is_suspect, timeouts = not _has_stopped(outcome), timeouts + (outcome.verdict is Verdict.TIMEOUT)
            is_lost = outcome.stage is Stage.LOAD or (self._trial.stateful and _has_stopped(outcome))
            if is_lost or timeouts == _MOST_TIMEOUTS or (outcome.verdict.is_failure and not to_the_end):
                break
            if _has_stopped(outcome) and call is not self._trial.calls[-1]:
                self._start_afresh()
        return outcomes

    def _start_afresh(self) -> None:
        self._host.restart()
        self._instance = None

    def _loaded_for(self, built: Built, call: Call) -> Instance:
        """A check may have loaded another program since the last call, and this call may have other weights."""
        parameters = built.parameters(call.inputs)
        has_the_same = all(each is self._parameters.get(name) for name, each in parameters.items())
        if not (self._instance and built.is_loaded and has_the_same):
            self._instance = None
            self._instance, self._built, self._parameters = built.load(parameters), built, parameters
        return self._instance

    def _call(self, built: Built, call: Call) -> Outcome:
        try:
            with stage(f"running on {self._target.device_name}"), turn_on(self._target):
                instance = self._loaded_for(built, call)
                outputs = instance.call(call.function, built.arguments(call.inputs), self._limits)
                changed = instance.overwritten(self._limits) if isinstance(instance, WatchesArguments) else []
        except StageError as error:
            if error.outcome.kind is Kind.CONNECTION:  # no later call or fresh worker is to make up for it
                raise
            return error.outcome
        if not self._trial.stateful and (is_huge(call.inputs) or are_large(self._trial.constants)):
            self._host.close()  # the reference is about to need as much memory again
        positions = without_weights(range(len(call.inputs)), built.weights)
        made = Made(self._bench, self._trial, self._target, call, outputs, tuple(positions[i] for i in changed))
        values = judged_values(made)
        self._evidence += () if call.is_extra else values.evidence
        if findings := [*values.findings, *checks.findings_of(made)]:
            actual = tuple(outputs) if values.findings else ()
            overwritten = checks.overwritten_arguments(made)
            return failure_with(findings, actual=actual, overwritten=overwritten, hints=values.notes)
        if values.undecided:
            return Outcome(Verdict.SKIPPED, Stage.NUMERICS, values.undecided)
        return replace(passed(values.evidence, values.margin), hints=values.notes)

    def timed(self, outcome: Outcome, stopwatch: Stopwatch) -> Outcome:
        """A pass gets the times of the first call of each function at each size."""
        if outcome.verdict is not Verdict.PASS or self._target.is_emulated:
            return outcome
        try:
            with turn_on(self._target):
                timings = {
                    number: self._time(self._trial.calls[number], stopwatch) for number in timed_calls(self._trial)
                }
        except StageError as error:
            self._host.close()
            return replace(error.outcome, rewrites=outcome.rewrites)
        return replace(outcome, timings=timings)

    def _time(self, call: Call, stopwatch: Stopwatch) -> Figures:
        assert self._built
        instance = self._loaded_for(self._built, call)
        limits = replace(self._limits, seconds=5 * self._limits.seconds + 1)  # for several calls
        inputs = self._built.arguments(call.inputs)
        if isinstance(instance, TimesCalls):
            return instance.time(call.function, inputs, limits, stopwatch)
        if not stopwatch.whole:  # from here, a run cannot be told from its transfers
            return {}
        whole_call = partial(instance.call, call.function, inputs, limits)
        return {"call_seconds": steady_seconds(whole_call, stopwatch.budget)}


def _title(trial: Trial, number: int) -> str:
    return f"call {number + 1} of {len(trial.calls)}"


def _has_stopped(outcome: Outcome) -> bool:
    """Whether the call gave no outputs."""
    return outcome.stage in (Stage.LOAD, Stage.RUN) and outcome.kind in (None, Kind.STOPPED, Kind.OUT_OF_MEMORY)


def _at_call(outcome: Outcome, number: int, call: Call) -> Outcome:
    if outcome.has_agreed:
        return outcome
    prefix = f"at {call.label}: " if call.label else ""
    found = tuple(replace(each, at=call.label, message=prefix + each.message) for each in outcome.findings)
    return replace(outcome, message=prefix + outcome.message, call=number, found=found)
