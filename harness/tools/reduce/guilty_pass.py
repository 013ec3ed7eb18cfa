"""Finds where in IREE's compiler a reduced program first goes wrong.

A wrong result is traced by running the compiler's own IR after each pass. A pass is named only if the IR before it
gives the expected values, and the IR after it gives the very values that the device gave.
"""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from harness.backends.iree import passes
from harness.backends.iree.backend import Iree
from harness.backends.iree.passes import Place
from harness.backends.iree.rows import DEVICES
from harness.core.errors import StageError, UsageError
from harness.core.outcome import Kind, Outcome, Stage, Verdict
from harness.core.target import Target
from harness.core.trial import Arrays, Trial
from harness.ir import dialects, edits, mlir
from harness.ir.lowered.evaluation import evaluated
from harness.ir.lowered.machine import Undecided
from harness.oracle.numerics import error_ratio, stated_allowance
from harness.oracle.oracle import static_module
from harness.run.engine import Engine
from harness.run.workarounds import as_compiled

_MOST_OPS = 60  # the compiler prints the whole module twice for each pass and kernel
_WITNESS = "vmvx"
NOT_KNOWN = "it is not known where in the compiler it goes wrong"


@dataclass(frozen=True)
class Guilt:
    summary: str  # one line
    evidence: tuple[str, ...] = ()
    place: Place | None = None  # if one pass is to blame
    before: str = ""  # the module as that pass got it and left it, where that was run
    after: str = ""


_NEVER_RIGHT = Guilt(NOT_KNOWN, ("it was not seen to be right even as the compiler got it",))
_RIGHT_TO_THE_END = Guilt(NOT_KNOWN, ("the compiler's IR is right for as long as it was followed",))


def guilt(engine: Engine, target: Target, trial: Trial, outcome: Outcome) -> Guilt | None:
    """None for another backend than IREE."""
    backend = engine.backends.of(target)
    if not isinstance(backend, Iree):
        return None
    compiled, limits = as_compiled(trial, target), engine.settings.limits(trial.timeout)
    compiling = (backend.compiler(target), compiled.trial.module, compiled.target, limits)
    try:
        if outcome.stage is Stage.COMPILE and outcome.verdict is not Verdict.TIMEOUT:
            place = passes.failing_pass(*compiling, is_crash=outcome.verdict is Verdict.CRASH)
            return Guilt(f"the compiler stops {_in(place)}", place=place) if place else Guilt(NOT_KNOWN)
        if outcome.kind is not Kind.VALUES or not outcome.actual:
            return Guilt(NOT_KNOWN, ("only a wrong value, a refusal or a crash of the compiler can be traced",))
        if edits.count_operations(compiled.trial.module) > _MOST_OPS:
            found = Guilt(NOT_KNOWN, (f"a module of over {_MOST_OPS} ops is not followed from pass to pass",))
        else:
            found = _first_wrong(_Judge(engine, trial, outcome.actual), passes.changes(*compiling))
    except StageError as error:
        return Guilt(NOT_KNOWN, (error.outcome.message,))
    return found if found.place else replace(found, evidence=(*found.evidence, *_testimony(engine, target, trial)))


@dataclass(frozen=True)
class _Judge:
    engine: Engine
    trial: Trial
    actual: Arrays

    def is_right(self, text: str) -> bool:
        """False if the module gives what the device gave. Raises Undecided for anything else."""
        oracle, call = self.engine.oracle, self.trial.calls[-1]
        expected, found = oracle.expected(self.trial, call), self._results(text)
        if [(each.shape, each.itemsize) for each in found] != [(each.shape, each.itemsize) for each in expected]:
            raise Undecided("its results have other types")
        outputs = [each.view(like.dtype) for each, like in zip(found, expected, strict=True)]
        if not oracle.compare(self.trial, call, outputs).findings:
            return True
        for own, actual, bound in zip(outputs, self.actual, oracle.bounds(self.trial, call), strict=True):
            floor = stated_allowance(actual)
            allowed = floor if bound.allowed is None or floor is None else np.maximum(bound.allowed, floor)
            if (error_ratio(own, actual, allowed) > 1).any():
                raise Undecided("it gives neither the expected values nor the device's")
        return False

    def _results(self, text: str) -> Arrays:
        inputs = self.trial.calls[-1].inputs
        if "stablehlo." not in text:
            return evaluated(text, inputs)
        with suppress(StageError, UsageError), mlir.parsed(text) as module:
            if not dialects.foreign_dialects(module):
                return self.engine.oracle.reference.evaluate(static_module(text, inputs), inputs)
        raise Undecided("XLA cannot run it")


def _first_wrong(judge: _Judge, changes: Iterable[tuple[Place, str]]) -> Guilt:
    right: tuple[Place, str] | None = None
    unknown: list[tuple[Place, str]] = []  # the passes since the last right module, each with why it cannot be judged
    for place, text in changes:
        try:
            if not judge.is_right(text):
                return _between(right, unknown, place, text)
            right, unknown = (place, text), []
        except Undecided as error:
            unknown.append((place, str(error)))
    if not (right and unknown):
        return _RIGHT_TO_THE_END if right else _NEVER_RIGHT
    lost_at, why = unknown[0]
    return Guilt(NOT_KNOWN, (f"it is still right {_after(right[0])}", f"it cannot be judged {_after(lost_at)}: {why}"))


def _between(right: tuple[Place, str] | None, unknown: list[tuple[Place, str]], place: Place, wrong: str) -> Guilt:
    if right is None:
        return _NEVER_RIGHT
    if not unknown:
        evidence = "before that pass the compiler's IR gives the expected values, and after it the device's wrong ones"
        return Guilt(f"it first goes wrong {_in(place)}", (evidence,), place, right[1], wrong)
    first = unknown[0][0].phase
    phases = f"the phase {first}" if first == place.phase else f"one of the phases {first} to {place.phase}"
    seen = (f"it is still right {_after(right[0])}", f"it gives the device's wrong values {_after(place)}")
    return Guilt(f"it first goes wrong in {phases}; the pass is not known", seen)


def _testimony(engine: Engine, target: Target, trial: Trial) -> tuple[str, ...]:
    if target.device.name == _WITNESS:
        return ()
    verdict = engine.judge(trial, engine.probe(Target(DEVICES[_WITNESS], config=target.config))).verdict
    said = {Verdict.PASS: "right", Verdict.MISMATCH: "wrong too"}.get(verdict)
    return (f"{_WITNESS}, which shares the front end and has its own code generator, is {said}",) if said else ()


def _in(place: Place) -> str:
    dispatch = f", on the dispatch {place.dispatch}" if place.dispatch else ""
    return f"in the phase {place.phase}, in the pass {place.name}{dispatch}"


def _after(place: Place) -> str:
    return f"after the pass {place.name} of the phase {place.phase}" if place.name else "as the compiler gets it"
