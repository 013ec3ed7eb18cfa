"""Shrinks a failing module, step by step, for as long as it fails with the same signature."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from harness.backends.cache import content_key
from harness.core.errors import StageError, UsageError, reached
from harness.core.failure import Failure
from harness.core.outcome import Kind, Outcome, Stage, Verdict
from harness.core.target import Target
from harness.core.trial import Ambiguity, Arrays, Call, Trial, result_paths
from harness.core.weights import WeightNames, renumbered
from harness.ir import edits, resizing
from harness.ir.donation import donated_arguments, with_donation
from harness.ir.edits import Edited
from harness.ir.resizing import Resize
from harness.ir.stateless import initial_state, without_state
from harness.oracle.numerics import compare_array, error_ratio
from harness.oracle.oracle import Oracle, static_module
from harness.run.engine import Engine
from harness.run.search import minimise

_GROSS = 1e4  # an error this many times what is allowed is as bad as any


@dataclass(frozen=True)
class Candidate:
    text: str  # with locations
    inputs: tuple[np.ndarray, ...] | None = None  # None: it is only compiled
    weights: WeightNames = field(default_factory=dict)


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

    program: Candidate
    trial: Trial
    outcome: Outcome
    worst: Worst | None


def _worst(oracle: Oracle, trial: Trial, outcome: Outcome) -> Worst | None:
    if not outcome.actual:
        return None
    call, found = trial.calls[0], []
    outputs = zip(outcome.actual, oracle.expected(trial, call), oracle.bounds(trial, call), strict=False)
    for number, (got, wanted, bound) in enumerate(outputs):
        if got.size and got.shape == wanted.shape and got.dtype == wanted.dtype:
            ratio = error_ratio(got, wanted, bound.allowed)
            worst = compare_array("", got, wanted, *bound).margin
            index = tuple(map(int, np.unravel_index(ratio.argmax(), ratio.shape)))
            found.append(Worst(number, index, ratio.shape, worst))
    return max((each for each in found if each.ratio > 1), key=lambda each: each.ratio, default=None)


def why_irreducible(failure: Failure) -> str | None:
    outcome = failure.outcome
    if not failure.trial.module or outcome.stage in (Stage.EXPORT, Stage.REFERENCE):
        return f"it failed at the {outcome.stage} stage, before IREE was at fault"
    if outcome.stage is Stage.IR:
        return "it is a failed IR pattern, which an empty module would fail too"
    if outcome.kind is Kind.REFERENCE:
        return "the device agrees with XLA, so there is no wrong op to find. Look at the values that the case expects"
    if outcome.kind is Kind.OPEN_CHOICE:
        return "the device's result is right too, and the case's reference= demands another"
    if outcome.stage is not Stage.COMPILE and not failure.trial.calls:
        return "it is the case's own reference= or raises= that disagrees with the program"
    return None


class Reducer:
    """`best` is always the smallest failing program so far, so the search may be left at any moment."""

    def __init__(self, engine: Engine, target: Target, failure: Failure, tell: Callable[[str], None]) -> None:
        self._engine, self._target, self._tell = engine, target, tell
        self._outcome, self._original = failure.outcome, failure.trial
        self._shapes = failure.shapes
        self._rejected: set[str] = set()
        self._least_error = 1.0
        self._step = "fixed the dynamic sizes"
        self.tried = 0
        self.best: Failing | None = None

    def run(self) -> None:
        self._confirm()
        self._specialise()
        steps: dict[str, Callable[[], object]] = {
            "made the weights arguments": lambda: self._accept(lambda: replace(self._program, weights={})),
            "dropped results": self._drop_results,
            "inlined calls": self._inline,
            "removed ops": self._remove_operations,
            "took a branch": self._take_branches,
            "skipped ops": self._skip_operations,
            "removed constants": functools.partial(self._remove_operations, constants=True),
            "shrank shapes": self._shrink_shapes,
        }
        before = None
        while before is not self.best:
            before = self.best
            for self._step, step in steps.items():
                step()

    @property
    def _program(self) -> Candidate:
        assert self.best
        return self.best.program

    def _confirm(self) -> None:
        seen = Outcome(Verdict.PASS, Stage.NUMERICS)
        for program in (replace(each, weights=self._original.weights) for each in self._starts()):
            failing = self._judge(program)
            if failing.outcome.signature == self._outcome.signature:
                # Otherwise the search could slip from a gross error to some op that is a little off.
                self._least_error = math.sqrt(min(failing.worst.ratio, _GROSS)) if failing.worst else 1
                self.best = failing
                self._tell("confirmed")
                return
            seen = failing.outcome if failing.outcome.verdict.is_failure else seen
        raise UsageError(self._why_unconfirmed(seen))

    def _starts(self) -> Iterator[Candidate]:
        """Each function or call in which the failure may lie, as a program of its own."""
        trial = self._original
        text = trial.module
        if trial.located and edits.without_locations(trial.located) == edits.without_locations(text):
            text = trial.located  # unless the module was edited since
        if self._outcome.stage is Stage.COMPILE:
            for entry in edits.public_functions(text):
                alone = edits.as_main(text, entry)
                if trial.stateful:
                    yield Candidate(without_state(alone).text)
                yield Candidate(alone)
        elif trial.stateful:
            state = initial_state(text)
            for call in trial.calls:  # an earlier call may have left a wrong state
                pure = without_state(edits.as_main(text, call.function))
                inputs = (*call.inputs, *(state[name] for name in pure.reads))
                yield Candidate(pure.text, inputs)
                outputs = self._evaluate(pure.text, inputs)
                state.update(zip(pure.writes, outputs[len(call.expected) :], strict=True))
        else:
            call = trial.calls[-1]
            yield Candidate(edits.as_main(text, call.function), call.inputs)

    def _why_unconfirmed(self, seen: Outcome) -> str:
        is_compile_only = self._outcome.stage is Stage.COMPILE
        whole = reached(self._engine.judge(replace(self._original, refusal=None), self._target))
        if whole.signature != self._outcome.signature:
            now = f"ends in {whole.signature}" if whole.verdict.is_failure else "passes"
            return f"the failure does not come again. It was {self._outcome.signature}, and now the module {now}"
        if seen.verdict.is_failure:
            return (
                f"it cannot be reduced: on its own, the function ends in {seen.verdict} at {seen.stage}: {seen.message}"
            )
        if self._original.stateful or is_compile_only:
            return "it cannot be reduced: no one function fails alone. Report the folder as it is, with its run.sh"
        return (
            "the device agrees with XLA on this module, so there is no wrong op to find. What differs is the "
            "stored expected value: look at the case's reference=, or at JAX's export"
        )

    def _judge(self, program: Candidate) -> Failing:
        self.tried += 1
        module, inputs = edits.without_locations(program.text), program.inputs
        calls = () if inputs is None else (Call(inputs, result_paths(edits.count_results(module))),)
        tolerance = self._original.tolerance
        trial = Trial(module, calls, tolerance=tolerance, located=program.text, ambiguity=Ambiguity.ERROR)
        trial = replace(trial, weights=program.weights)
        outcome = reached(self._engine.judge(trial, self._target))
        return Failing(program, trial, outcome, _worst(self._engine.oracle, trial, outcome))

    def _evaluate(self, text: str, inputs: Arrays) -> Arrays:
        return self._engine.oracle.reference.evaluate(static_module(text, inputs), inputs)

    def _accept(self, make: Callable[[], Candidate]) -> bool:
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

    def _accept_edit(self, base: Candidate, edit: Callable[..., Edited], *arguments: object) -> bool:
        def make() -> Candidate:
            edited, donated = edit(base.text, *arguments), donated_arguments(base.text)
            text = with_donation(edited.text, [new for new, old in enumerate(edited.sources) if old in donated])
            weights = renumbered(base.weights, edited.sources)
            if base.inputs is None:
                return Candidate(text, weights=weights)
            values = list(base.inputs)
            if edited.feeder:
                values += self._evaluate(edited.feeder, values)
            return Candidate(text, tuple(values[source] for source in edited.sources), weights)

        return self._accept(make)

    def _specialise(self) -> None:
        base, calls = self._program, self._original.calls
        inputs = calls[0].inputs if base.inputs is None and calls else base.inputs
        shapes = self._shapes if inputs is None else [each.shape for each in inputs]
        if (shapes or inputs is not None) and len(shapes) == len(resizing.argument_shapes(base.text)):
            donated = donated_arguments(base.text)
            self._accept(lambda: replace(base, text=with_donation(resizing.specialised(base.text, shapes), donated)))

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


def _key(program: Candidate) -> str:
    return content_key(edits.without_locations(program.text), program.inputs, list(program.weights))


def _resized(base: Candidate, resize: Resize) -> Candidate:
    text = with_donation(resizing.resized(base.text, resize), donated_arguments(base.text))
    if base.inputs is None:
        return replace(base, text=text)
    arrays = list(map(resize.crop, base.inputs, resizing.argument_shapes(base.text)))
    if "stablehlo.scatter" in text:
        # An index that was in bounds must stay so, or the search would slip to another bug.
        for array in arrays:
            if array.dtype.kind in "iu":
                array[(array >= resize.new) & (array < resize.old)] = resize.new - 1
    return Candidate(text, tuple(arrays), base.weights)
