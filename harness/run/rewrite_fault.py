"""Finds out whether a rewritten module fails because of a rewrite, or because of the backend."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

from harness.core.errors import StageError, UsageError
from harness.core.outcome import Outcome, Stage, Verdict
from harness.core.target import Target
from harness.core.trial import Call, Trial
from harness.ir.rewrites import matching
from harness.oracle.forms import in_form
from harness.oracle.numerics import compare_outputs
from harness.run.engine import Engine
from harness.run.search import minimise
from harness.run.workarounds import as_compiled

_MOST_CALLS = 4  # that are evaluated, for a failure that belongs to none of them
_CLEARLY_RIGHT = 0.5  # of the allowance. A rewrite that uses up more may fail by the backend's ordinary rounding


class Culprit(StrEnum):
    REWRITE = "rewrite"
    BACKEND = "backend"
    UNKNOWN = "unknown"


@dataclass(frozen=True)
class Responsibility:
    culprit: Culprit
    evidence: str  # one sentence, with no capital and no full stop
    rewrites: tuple[str, ...] = ()  # if a rewrite is at fault: the fewest with which the fault shows

    def __str__(self) -> str:
        whose = {
            Culprit.REWRITE: f"the fault is in the harness's rewrite {' with '.join(self.rewrites)}",
            Culprit.BACKEND: "the fault is not in a rewrite",
            Culprit.UNKNOWN: "it is not known whether a rewrite is at fault",
        }
        return f"{whose[self.culprit]}: {self.evidence}"


@dataclass(frozen=True)
class _Examination:
    """What the verifier and XLA make of a rewritten module. If it is neither wrong nor right, `words` says why."""

    words: str
    is_wrong: bool = False
    is_right: bool = False


def who_is_at_fault(engine: Engine, trial: Trial, target: Target, outcome: Outcome) -> Responsibility:
    """`trial` is the original, and `outcome` its failure on a target whose config has rewrites.

    This runs the rewritten module on XLA, and the original one on the target, within the trial's own timeout.
    """
    trial = replace(trial, refusal=None)
    if _cannot_be_rewritten(trial, target):
        culprits = _fewest(matching(target.config.rewrites), target, lambda each: _cannot_be_rewritten(trial, each))
        return _by(culprits, "it stopped with an error before the backend saw the module")
    if outcome.stage in (Stage.EXPORT, Stage.REFERENCE):
        return Responsibility(Culprit.UNKNOWN, "the failure came before the backend had a part in it")
    if not (used := as_compiled(trial, target).rewrites):
        return Responsibility(Culprit.BACKEND, "no rewrite changed this module")

    calls = _calls_to_evaluate(trial, outcome)
    found = _examined(engine, trial, target, calls)
    if found.is_wrong:
        return _by(_fewest(used, target, lambda each: _examined(engine, trial, each, calls).is_wrong), found.words)

    plain = engine.judge(trial, _with_only(target, ()))
    if not plain.verdict.is_failure and (plain.verdict.is_success or plain.has_agreed):
        culprits = _fewest(used, target, lambda each: engine.judge(trial, each).signature == outcome.signature)
        led_astray = f", although {found.words}" if found.is_right else ""
        return _by(culprits, f"the program does not fail on {target.device_name} without rewrites{led_astray}")
    if outcome.verdict is Verdict.ERROR and outcome.stage is Stage.COMPILE and plain.signature == outcome.signature:
        return Responsibility(Culprit.BACKEND, "the compiler gives the same error without rewrites")
    if outcome.verdict is Verdict.TIMEOUT:
        return Responsibility(Culprit.UNKNOWN, "a rewritten op may take longer than the original would")
    if outcome.stage is Stage.IR:
        return Responsibility(Culprit.UNKNOWN, "the pattern may be about an op that was rewritten")
    return Responsibility(Culprit.BACKEND if found.is_right else Culprit.UNKNOWN, found.words)


def _by(culprits: tuple[str, ...], evidence: str) -> Responsibility:
    return Responsibility(Culprit.REWRITE, evidence, culprits)


def _with_only(target: Target, names: Sequence[str]) -> Target:
    return replace(target, config=replace(target.config, rewrites=tuple(names)))


def _fewest(names: Sequence[str], target: Target, shows_the_fault: Callable[[Target], bool]) -> tuple[str, ...]:
    """A rewrite brings along those that it needs, so that the fault of one of those would show under its name too."""
    from harness.ir.rewrites import needed_by

    helpers_first = sorted(names, key=lambda name: len(needed_by([name])))
    return tuple(sorted(minimise(helpers_first, lambda some: shows_the_fault(_with_only(target, some)))))


def _cannot_be_rewritten(trial: Trial, target: Target) -> bool:
    try:
        as_compiled(trial, target)
    except StageError:
        return True
    return False


def _calls_to_evaluate(trial: Trial, outcome: Outcome) -> Sequence[Call]:
    return trial.calls[:_MOST_CALLS] if outcome.call is None else trial.calls[outcome.call : outcome.call + 1]


def _examined(engine: Engine, trial: Trial, target: Target, calls: Sequence[Call]) -> _Examination:
    if _cannot_be_rewritten(trial, target):
        return _Examination("the rewrites stopped with an error")
    module = as_compiled(trial, target).trial.module
    if (problem := _verifiers_objection(module)) and not _verifiers_objection(trial.module):
        return _Examination(f"the rewritten module is {problem}", is_wrong=True)
    if trial.stateful or not calls:
        return _Examination("the rewritten module has no call that XLA could make on its own")
    found = [_evaluated(engine, trial, module, call) for call in calls]
    return next((each for each in found if each.is_wrong), None) or min(found, key=lambda each: each.is_right)


def _verifiers_objection(module: str) -> str | None:
    from harness.ir import mlir  # imports JAX

    try:
        with mlir.parsed(module, by_iree=True):
            return None
    except UsageError as error:
        return str(error)


def _evaluated(engine: Engine, trial: Trial, module: str, call: Call) -> _Examination:
    from harness.ir import plain_stablehlo  # imports JAX

    oracle, at = engine.oracle, f" at {call.label}" if call.label else ""

    def margin(text: str) -> float:
        """How much of its allowance the module's result uses up on XLA."""
        static = plain_stablehlo.at_static_sizes(text, call.function, [x.shape for x in call.inputs])
        outputs, expected = oracle.reference.evaluate(static, call.inputs, trial.timeout), oracle.expected(trial, call)
        agreement = oracle.compare(trial, call, outputs)
        if agreement.problem or agreement.margin <= _CLEARLY_RIGHT:
            return float("inf") if agreement.problem else agreement.margin
        return compare_outputs(
            call.paths, in_form(call, outputs, expected), expected, [oracle.bounds(trial, call)]
        ).margin

    try:
        try:
            used_up, wrong = margin(module), f"the rewritten module gives wrong values on XLA too{at}"
        except plain_stablehlo.MisfitError:
            used_up, wrong = float("inf"), f"the sizes in the rewritten module do not add up{at}"
        if used_up <= _CLEARLY_RIGHT:
            return _Examination("the rewritten module is valid, and gives the expected values on XLA", is_right=True)
        if used_up <= 1:
            return _Examination(f"the rewritten module is only just within the tolerance on XLA{at}")
        if margin(trial.module) > 1:
            return _Examination(f"XLA does not give the expected values for the original module either{at}")
    except (StageError, UsageError, plain_stablehlo.MisfitError) as error:
        return _Examination("XLA cannot run the module: " + str(error).partition("\n")[0][:200])
    return _Examination(f"{wrong}, and the original one is right there", is_wrong=True)
