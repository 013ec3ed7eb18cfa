"""Works out what a trial's calls leave open, once for all targets, and compares outputs with it."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeVar
from weakref import WeakKeyDictionary

import numpy as np

from harness.core import dtypes
from harness.core.errors import StageError, UsageError
from harness.core.outcome import Outcome, Stage, Verdict
from harness.core.progress import stage
from harness.core.trial import Ambiguity, Arrays, Call, Form, Trial
from harness.oracle.forms import in_form
from harness.oracle.numerics import Agreement, Bound, Sought, compare_outputs, error_ratio, stated_allowance
from harness.oracle.reference import Reference, Witness

if TYPE_CHECKING:
    from harness.oracle.ambiguity import Moved

Value = TypeVar("Value")

_TITLES = {
    **dict.fromkeys(("outputs", "module", "bare"), "computing the reference"),
    "bounds": "measuring the tolerance",
    "moved": "looking for other right answers",
}


class Oracle:
    """Its methods raise StageError if the reference fails. For a settled trial it needs neither JAX nor XLA."""

    def __init__(self, reference: Reference) -> None:
        self.reference = reference
        self._answers: WeakKeyDictionary[object, dict[str, Any]] = WeakKeyDictionary()

    def expected(self, trial: Trial, call: Call) -> Arrays:
        if len(call.expected) == len(call.paths):
            return call.expected
        own = self._evaluated(trial, call)
        return (*call.expected, *(in_form(call, own, own) if call.form is Form.SELECTED else own)[len(call.expected) :])

    def compare(self, trial: Trial, call: Call, outputs: Arrays) -> Agreement:
        expected = self.expected(trial, call)
        actual = in_form(call, outputs, expected)
        return compare_outputs(call.paths, actual, expected, self._ever_wider(trial, call))

    def _ever_wider(self, trial: Trial, call: Call) -> Iterator[Sequence[Bound]]:
        """A pass shows more the narrower its bound, and measuring is costly, so that comes last."""
        floors = self._floors(trial, call)
        if (call.allowed or call.stated) and trial.tolerance == (None, None):
            yield list(map(_within_the_floor, floors, self.expected(trial, call)))
        yield floors
        if self._can_be_wider(trial, call):
            yield self.bounds(trial, call)

    def bounds(self, trial: Trial, call: Call) -> Sequence[Bound]:
        if not self._can_be_wider(trial, call):
            return self._floors(trial, call)
        if call.unmeasured:
            raise StageError(Verdict.ERROR, Stage.REFERENCE, call.unmeasured)
        if call.history:
            history, step = call.history
            return self._once(history, "bounds", lambda: self.reference.history_bounds(history, trial.timeout))[step]
        measured = self._once(call, "bounds", lambda: self._measured(trial, call))
        if call.stated is None:
            return measured
        return [_at_least(stated, ours) for stated, ours in zip(call.stated, measured, strict=True)]

    def was_measured(self, call: Call) -> bool:
        return "bounds" in self._answers.get(call.history[0] if call.history else call, ())

    def donated(self, trial: Trial, call: Call) -> tuple[int, ...]:
        if call.donated is not None or not ("tf.aliasing_output" in trial.module or "buffer_donor" in trial.module):
            return call.donated or ()
        from harness.ir.donation import donated_arguments  # imports JAX

        return donated_arguments(trial.module, call.function)

    def as_jax_has_it(self, trial: Trial, call: Call) -> Call:
        """The call without the values that its source expects, so that the reference alone judges it."""
        if not call.expected:
            return call

        def bare() -> Call:
            found = replace(call, expected=(), stated=None, reference=self.module(trial, call))
            self._answers[found] = {"outputs": self._evaluated(trial, call)}
            return found

        return self._once(call, "bare", bare)

    def testimony(self, trial: Trial, call: Call, witness: Witness) -> Arrays | None:
        """What the witness gives for the call, or None if it cannot run it."""
        try:
            if call.history:
                history, step = call.history
                play = functools.partial(self.reference.history_testimony, witness, history, trial.timeout)
                return self._once(history, witness, play)[step]
            module = self.module(trial, call)
            return self._once(
                call, witness, lambda: self.reference.testimony(witness, module, call.inputs, trial.timeout)
            )
        except StageError:
            return None

    def rounded_otherwise(self, trial: Trial, call: Call, outputs: Mapping[int, np.ndarray]) -> Arrays | None:
        """The expected values, with these outputs' own wherever they are a jump that rounding alone can make.

        An argmax of floats that are nearly tied is one, and so is the other side of a branch. None if there is none.
        """
        expected = list(self.expected(trial, call))
        try:
            bounds = self.bounds(trial, call)
            sought = [Sought(i, actual, expected[i], bounds[i].allowed) for i, actual in outputs.items()]
            reached = self.reference.reach(self.module(trial, call), call.inputs, sought, trial.timeout)
        except StageError:
            return None
        for can, each in zip(reached, sought, strict=True):
            is_off = error_ratio(each.actual, each.expected, each.allowed) > 1
            if not (is_off.any() and can[is_off].all()):
                return None
            expected[each.position] = np.where(is_off, each.actual, each.expected)
        return expected

    def moved(self, trial: Trial, call: Call) -> Mapping[int, "Moved"]:
        """The outputs that other right choices would change, for these inputs."""
        from harness.oracle.ambiguity import moved_by_other_choices  # imports JAX

        def find() -> Mapping[int, "Moved"]:
            bare = self.as_jax_has_it(trial, call)
            return moved_by_other_choices(
                self.module(trial, call),
                lambda other: self.reference.evaluate(other, call.inputs, trial.timeout),
                lambda: (self._evaluated(trial, bare), self.bounds(trial, bare)),
            )

        return self._once(call, "moved", find)

    def settled(self, trial: Trial, calls: Sequence[Call], measure: bool = True) -> Trial:
        """The trial with these calls and nothing left open, to be stored. Without `measure` they get the floor."""
        filled = tuple(self._settled_call(trial, call, measure) for call in calls)
        return replace(trial, calls=filled)

    def _settled_call(self, trial: Trial, call: Call, measure: bool) -> Call:
        expected, bounds, unmeasured = tuple(self.expected(trial, call)), self._floors(trial, call), call.unmeasured
        try:
            bounds = self.bounds(trial, call) if measure else bounds
        except StageError as error:
            unmeasured = error.outcome.message
        why_open = call.open
        if measure and can_be_evaluated(call) and trial.ambiguity is not Ambiguity.MISMATCH:
            with suppress(StageError):
                why_open = {output: moved.reason for output, moved in self.moved(trial, call).items()}
        return replace(
            call,
            expected=expected,
            allowed=[each.allowed for each in bounds],
            overall=[each.overall for each in bounds],
            scale=[each.scale for each in bounds],
            unmeasured=unmeasured,
            donated=self.donated(trial, call),
            history=None,
            open=why_open,
        )

    def _floors(self, trial: Trial, call: Call) -> Sequence[Bound]:
        """No wider than the bounds, and at hand."""
        if given := call.allowed or call.stated:
            unset = [None] * len(given)
            return list(map(Bound, given, call.overall or unset, call.scale or unset))
        if call.form is Form.SELECTED:
            return [Bound(None)] * len(call.paths)
        return [Bound(stated_allowance(value, *trial.tolerance)) for value in self.expected(trial, call)]

    def _can_be_wider(self, trial: Trial, call: Call) -> bool:
        if call.allowed is not None:
            return call.unmeasured is not None
        if trial.tolerance != (None, None) or call.form is Form.SELECTED:
            return False
        if call.stated is not None:
            return any(bound is not None for bound in call.stated)
        return any(dtypes.is_inexact(value.dtype) for value in self.expected(trial, call))

    def _measured(self, trial: Trial, call: Call) -> Sequence[Bound]:
        expected = self.expected(trial, call)
        if call.sizes and call.reference:
            # At a dynamic size the module computes, and rounds, what a trace at a static size has as constants.
            # Its own error comes from that module too, so a wrong export cannot widen its tolerance.
            with suppress(StageError):  # XLA cannot make every module static
                module = static_module(trial.module, call.inputs)
                own = self.reference.evaluate(module, call.inputs, trial.timeout)
                return self.reference.bounds(module, call.inputs, expected, own, trial.timeout)
        module = self.module(trial, call)
        return self.reference.bounds(module, call.inputs, expected, self._evaluated(trial, call), trial.timeout)

    def _evaluated(self, trial: Trial, call: Call) -> Arrays:
        return self._once(
            call, "outputs", lambda: self.reference.evaluate(self.module(trial, call), call.inputs, trial.timeout)
        )

    def module(self, trial: Trial, call: Call) -> str:
        """What XLA evaluates for the call."""
        return call.reference or self._once(call, "module", lambda: static_module(trial.module, call.inputs))

    def _once(self, owner: object, question: str, answer: Callable[[], Value]) -> Value:
        """A failure is remembered too: a reference that hangs is waited for once, not on each target."""
        answers = self._answers.setdefault(owner, {})
        if question not in answers:
            try:
                with stage(_TITLES.get(question, "asking a second witness")):
                    answers[question] = answer()
            except StageError as error:
                answers[question] = error.outcome
        if isinstance(answers[question], Outcome):
            raise StageError.of(answers[question])
        return answers[question]


def can_be_evaluated(call: Call) -> bool:
    """Whether the reference can run the call alone. A stored call brings its answers, and may have no JAX at hand."""
    is_comparable = call.form in (Form.PLAIN, Form.EIGENVECTORS, Form.SINGULAR_VECTORS)
    return is_comparable and call.allowed is None and not (call.unmeasured or call.history)


def _within_the_floor(bound: Bound, expected: np.ndarray) -> Bound:
    floor = stated_allowance(expected)
    return bound if bound.allowed is None or floor is None else Bound(np.asarray(np.minimum(bound.allowed, floor)))


def _at_least(stated: np.ndarray | None, ours: Bound) -> Bound:
    """Exact where a test file says so. Elsewhere the file's bound, which admits any scale within it, or else ours."""
    if stated is None or ours.allowed is None:
        return Bound(stated)
    overall = None if ours.overall is None else np.maximum(stated, ours.overall)
    return Bound(np.asarray(np.maximum(stated, ours.allowed)), overall)


def static_module(module: str, inputs: Arrays) -> str:
    from harness.ir import edits, resizing  # imports JAX

    try:
        return edits.without_locations(resizing.specialised(module, [array.shape for array in inputs]))
    except UsageError as error:
        raise StageError(Verdict.ERROR, Stage.REFERENCE, str(error)) from None
