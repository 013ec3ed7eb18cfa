"""Shrinks a failing module, step by step, for as long as it fails with the same signature."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from harness.checks.numerics import error_ratio, stated_allowance
from harness.frontend.ill_defined import why_ill_defined
from harness.history.failures import Failure
from harness.model.device import Target
from harness.model.errors import StageError, UsageError
from harness.model.result import Outcome, Stage, Verdict
from harness.model.trial import Allowances, Call, Trial
from harness.pipeline.cases import once
from harness.pipeline.runner import Pipeline
from harness.toolchain.cache import content_key
from harness.triage import edits, resizing
from harness.triage.edits import Edited
from harness.triage.resizing import Resize
from harness.triage.search import minimise

_GROSS = 1e4  # an error this many times what is allowed is as bad as any


@dataclass(frozen=True)
class Program:
    text: str  # with locations
    inputs: tuple[np.ndarray, ...] | None = None  # None: it is only compiled


@dataclass(frozen=True)
class Worst:
    """The element of a mismatch that is furthest off."""

    output: int
    index: tuple[int, ...]
    shape: tuple[int, ...]
    ratio: float


@dataclass(frozen=True)
class Failing:
    """A program that was seen to fail."""

    program: Program
    trial: Trial
    outcome: Outcome

    @functools.cached_property
    def worst(self) -> Worst | None:
        if not self.outcome.actual:
            return None
        call = self.trial.calls()[0]
        found = [
            Worst(number, tuple(map(int, np.unravel_index(ratio.argmax(), ratio.shape))), ratio.shape, ratio.max())
            for number, (got, wanted, allowed) in enumerate(
                zip(self.outcome.actual, call.expected, call.allowances(), strict=False)
            )
            if got.size and got.shape == wanted.shape and got.dtype == wanted.dtype
            for ratio in [error_ratio(got, wanted, allowed)]
        ]
        return max((each for each in found if each.ratio > 1), key=lambda each: each.ratio, default=None)


def why_irreducible(failure: Failure) -> str | None:
    outcome = failure.outcome
    if failure.trial is None or outcome.stage in (Stage.EXPORT, Stage.REFERENCE):
        return f"it failed at the {outcome.stage} stage, before IREE was at fault"
    if outcome.stage is Stage.IR:
        return "it is a failed IR pattern, which an empty module would fail too"
    if outcome.stage is not Stage.COMPILE and not failure.trial.calls():
        return "it is the case's own reference= or raises= that disagrees with the program"
    return None


class Reducer:
    """`best` is always the smallest failing program so far, so the search may be left at any moment."""

    def __init__(self, pipeline: Pipeline, target: Target, failure: Failure, tell: Callable[[str], None]) -> None:
        assert failure.trial
        self._pipeline, self._target, self._tell = pipeline, target, tell
        self._outcome, self._original = failure.outcome, failure.trial
        self._rejected: set[str] = set()
        self._least_error = 1.0
        self._step = ""
        self.tried = 0
        self.best: Failing | None = None

    def run(self) -> None:
        self._confirm()
        steps = (self._specialise, self._drop_results, self._inline, self._remove_operations, self._take_branches)
        before = None
        while before is not self.best:
            before = self.best
            for step in (*steps, self._skip_operations, self._remove_constants, self._shrink_shapes):
                self._step = step.__name__.strip("_").replace("_", " ")
                step()

    @property
    def _program(self) -> Program:
        assert self.best
        return self.best.program

    def _confirm(self) -> None:
        trial, outcome = self._original, self._outcome
        call = None if outcome.stage is Stage.COMPILE else trial.calls()[-1]
        text = trial.module
        if trial.located and edits.without_locations(trial.located()) == edits.without_locations(text):
            text = trial.located()  # unless the module was edited since
        entries = [call.function] if call else edits.public_functions(text)
        seen = outcome
        for entry in entries:
            failing = self._judge(Program(edits.as_main(text, entry), call.inputs if call else None))
            if (seen := failing.outcome).signature == outcome.signature:
                # Otherwise the search could slip from a gross error to some op that is a little off.
                self._least_error = math.sqrt(min(failing.worst.ratio, _GROSS)) if failing.worst else 1
                self.best = failing
                self._tell("confirmed")
                return
        raise UsageError(self._why_unconfirmed(seen))

    def _why_unconfirmed(self, seen: Outcome) -> str:
        if seen.verdict.is_failure:
            return f"the failure does not come again. It was: {self._outcome.signature}. Now: {seen.signature}"
        if self._outcome.verdict is Verdict.MISMATCH:
            stored = self._pipeline.check(self._original, self._target)
            if stored.verdict.is_failure:
                return (
                    "IREE agrees with XLA on this module, so there is no wrong op to find. What differs is the "
                    "stored expected value: look at the case's reference=, or at JAX's export"
                )
        return "the failure does not come again: the module now passes. If the bug is fixed, run.sh exits 0"

    def _judge(self, program: Program) -> Failing:
        self.tried += 1
        module, inputs = edits.without_locations(program.text), program.inputs
        trial = Trial(
            module,
            once(lambda: [] if inputs is None else [self._call(module, inputs)]),
            located=lambda: program.text,
            doubt=lambda: Outcome(Verdict.ERROR, Stage.REFERENCE, why) if (why := why_ill_defined(module)) else None,
            tolerance=self._original.tolerance,
        )
        return Failing(program, trial, self._pipeline.check(trial, self._target))

    def _static(self, text: str, inputs: Sequence[np.ndarray]) -> str:
        try:
            return edits.without_locations(resizing.specialised(text, [array.shape for array in inputs]))
        except UsageError as error:
            raise StageError(Verdict.ERROR, Stage.REFERENCE, str(error)) from None

    def _call(self, module: str, inputs: tuple[np.ndarray, ...]) -> Call:
        reference, static = self._pipeline.reference, self._static(module, inputs)
        expected = reference.evaluate(static, inputs)

        def allowances() -> Allowances:
            if self._original.tolerance != (None, None):
                return [stated_allowance(value, *self._original.tolerance) for value in expected]
            return reference.allowances(static, inputs, expected, expected)

        return Call(inputs, tuple(expected), tuple(f"result[{i}]" for i in range(len(expected))), once(allowances))

    def _accept(self, make: Callable[[], Program]) -> bool:
        """Keeps the candidate if it is valid and fails in the same way."""
        try:
            program = make()
            key, current = _key(program), _key(self._program)
        except (UsageError, StageError):
            return False
        if key == current or key in self._rejected:
            return False
        failing = self._judge(program)
        is_same = failing.outcome.signature == self._outcome.signature
        if not is_same or (failing.worst and failing.worst.ratio < self._least_error):
            self._rejected.add(key)
            return False
        self.best = failing
        self._tell(self._step)
        return True

    def _accept_edit(self, base: Program, edit: Callable[..., Edited], *arguments: object) -> bool:
        def make() -> Program:
            edited = edit(base.text, *arguments)
            if base.inputs is None:
                return Program(edited.text)
            values = list(base.inputs)
            if edited.feeder:
                values += self._pipeline.reference.evaluate(self._static(edited.feeder, values), values)
            return Program(edited.text, tuple(values[source] for source in edited.sources))

        return self._accept(make)

    def _specialise(self) -> None:
        base, calls = self._program, self._original.calls()
        inputs = base.inputs if base.inputs is not None or not calls else calls[0].inputs
        if inputs is not None and (base.inputs is not None or self.tried == 1):
            shapes = [array.shape for array in inputs]
            if len(shapes) == len(resizing.argument_shapes(base.text)):
                self._accept(lambda: replace(base, text=resizing.specialised(base.text, shapes)))

    def _drop_results(self) -> None:
        base = self._program
        results = range(edits.count_results(base.text))
        minimise(results, lambda kept: self._accept_edit(base, edits.keep_results, kept))

    def _inline(self) -> None:
        if not self._accept_edit(self._program, edits.inline_calls):
            calls = range(edits.count_calls(self._program.text))
            while len(calls) <= 8 and any(self._accept_edit(self._program, edits.inline_calls, i) for i in calls):
                calls = range(edits.count_calls(self._program.text))

    def _remove_operations(self, constants: bool = False) -> None:
        base = self._program
        every = edits.removable_operations(base.text, constants)

        def suffices(kept: Sequence[int]) -> bool:
            return self._accept_edit(base, edits.remove_operations, set(every) - set(kept))

        minimise(every, suffices)

    def _remove_constants(self) -> None:
        self._remove_operations(constants=True)

    def _take_branches(self) -> None:
        base = self._program
        any(self._accept_edit(base, edits.take_branch, *branch) for branch in edits.branches(base.text))

    def _skip_operations(self) -> None:
        base = self._program
        every = range(edits.count_skippable(base.text))

        def suffices(kept: Sequence[int]) -> bool:
            return self._accept_edit(base, edits.skip_operations, set(every) - set(kept))

        if every and not suffices([]):
            minimise(every, suffices)

    def _shrink_shapes(self) -> None:
        while any(self._accept(functools.partial(_resized, self._program, each)) for each in self._resizes()):
            pass

    def _resizes(self) -> Iterator[Resize]:
        """Large sizes first, and for each the boldest cut first. The data that is kept holds the worst element."""
        assert self.best
        shapes, worst = resizing.shapes(self._program.text), self.best.worst
        for old in sorted({size for shape in shapes for size in shape if size > 1}, reverse=True):
            repeats = {i for shape in shapes if shape.count(old) > 1 for i, size in enumerate(shape) if size == old}
            for axis in [None, *sorted(repeats)]:
                places = zip(worst.index, worst.shape, strict=True) if worst else ()
                at = next((i for n, (i, size) in enumerate(places) if size == old and axis in (None, n)), 0)
                half = (old + 1) // 2
                for new in dict.fromkeys(size for size in (1, 2, half, min(old, 8) - 1) if size < old):
                    ends = (0, old - new) if new == half and self._program.inputs else ()
                    for start in dict.fromkeys([min(at, old - new), *ends]):
                        yield Resize(old, new, axis, start)


def _key(program: Program) -> str:
    return content_key(edits.without_locations(program.text), program.inputs)


def _resized(base: Program, resize: Resize) -> Program:
    text = resizing.resized(base.text, resize)
    if base.inputs is None:
        return Program(text)
    arrays = list(map(resize.crop, base.inputs, resizing.argument_shapes(base.text)))
    if "stablehlo.scatter" in text:
        # An index that was in bounds must stay so, or the search would slip to another bug.
        for array in arrays:
            if array.dtype.kind in "iu":
                array[(array >= resize.new) & (array < resize.old)] = resize.new - 1
    return Program(text, tuple(arrays))
