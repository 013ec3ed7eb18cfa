"""Judges the very binary that is to be shipped, and says why it may not be."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from harness.core.calling import Calling
from harness.core.errors import StageError
from harness.core.outcome import Outcome, Verdict
from harness.core.trial import Call, Trial
from harness.run.built import Built
from harness.run.listing import Listing
from harness.run.setup import Setup
from harness.run.verdicts import before_it_is_fixed


@dataclass(frozen=True)
class Order:
    """One binary that is asked for."""

    name: str  # of its file
    case: str  # what `load` calls it, with its other variants
    listing: Listing
    more_calls: Sequence[Call] = ()  # beside the case's own
    bucket: Mapping[str, Any] = field(default_factory=dict)  # for the manifest
    is_shipped: bool = True  # False for one that only has to pass, as the gradient of a function that is shipped


@dataclass(frozen=True)
class Passed:
    order: Order
    trial: Trial
    built: Built
    outcome: Outcome
    calling: Calling

    @property
    def notes(self) -> list[str]:
        """An export's caveat says how to get the module that passed, which is what is shipped."""
        return [each for each in self.outcome.hints if self.built.artifact.origin or each != self.trial.caveat]


def judged(setup: Setup, order: Order) -> tuple[Outcome, Passed | None]:
    """With the second unless `objection` has one."""
    engine, subject, target = setup.engine, order.listing.subject, order.listing.target
    if not subject.is_for(target):
        return engine.judge_subject(subject, target), None
    trial = engine.trial(subject, target)
    trial = replace(trial, calls=(*trial.calls, *order.more_calls)) if order.more_calls and trial.calls else trial
    try:
        built = engine.build(trial, target)
    except StageError as error:
        return engine.judge(trial, target) if trial.refusal else error.outcome, None
    outcome = engine.with_all_checks(subject, trial, target, engine.judge(trial, target, built=built))
    outcome = before_it_is_fixed(setup, order.listing, outcome)
    if objection(order, outcome):
        return outcome, None
    return outcome, Passed(order, trial, built, outcome, engine.trials.calling(subject, target))


def objection(order: Order, outcome: Outcome) -> str | None:
    """A known issue excuses nothing here."""
    if outcome.verdict.is_failure:
        return f"{outcome.verdict} at {outcome.stage}"
    if order.listing.subject.refusal:
        return "it expects a refusal (raises=), so it has no binary. Leave it out, as with --deselect"
    if outcome.verdict is not Verdict.PASS:
        return f"it was not shown to be right: {outcome.message}"
    if outcome.is_unsteady:  # `load` runs all the binaries of a folder in one process
        return (
            "it failed after the cases before it had run, and passed only in a fresh process. One of them may write "
            "outside its buffers, or this one may read memory that it has not set"
        )
    return f"its pass shows too little: {outcome.message}" if outcome.weak else None
