"""Finds the op that a failure is about, in the module with its Python locations."""

import functools
import itertools
from dataclasses import dataclass
from typing import Any

from harness.core.failure import Blamed
from harness.core.outcome import Kind, Outcome, Stage
from harness.core.trial import Trial
from harness.ir import edits, mlir
from harness.ir.places import call_stack, first_calls, place_lines

_HOLD_OTHERS = ("func.func", "builtin.module")
_WRITERS = {
    Kind.OVERWRITTEN: ("stablehlo.scatter", "stablehlo.dynamic_update_slice"),
    Kind.WRITE_OUTSIDE_BUFFER: ("stablehlo.scatter",),
}


@dataclass(frozen=True)
class Line:
    """Ops in a row of @main that come from one line of Python."""

    positions: tuple[int, ...]
    place: tuple[str, ...]


def blamed(trial: Trial, outcome: Outcome) -> Blamed:
    """The op that the compiler names, or that writes where it must not. Empty where the failure points at none."""
    text = trial.located or trial.module
    with mlir.parsed(text) as module:
        if named := _at_lines(trial.module, module, outcome.lines):
            return _describe(named)
        suspects = _WRITERS.get(outcome.findings[0].kind, ())
        if len(writers := [op for op in mlir.walk(module.operation) if op.name in suspects]) == 1:
            return _describe(writers[0])
    return only_line(text) if outcome.stage is Stage.COMPILE or suspects else Blamed()


def only_line(text: str) -> Blamed:
    """The line that the whole module comes from, if there is just one."""
    with mlir.parsed(text) as module:
        working = [op for op in edits.operations(module) if op.name != "stablehlo.constant" and not mlir.callee(op)]
        calls = functools.cache(lambda block: list(first_calls(block.owner.operation)))  # each walks the whole module
        places = filter(None, (place_lines(call_stack(op, calls(op.block))) for op in working))
        if (first := next(places, None)) is None or any(place[0] != first[0] for place in places):
            return Blamed()
        return _describe(working[0]) if len(working) == 1 else Blamed(place=first)


def lines_of(text: str) -> list[Line]:
    """In order. For a module without calls."""
    with edits.opened(text) as (_, main):
        working = [(i, op) for i, op in enumerate(mlir.children(main)[:-1]) if op.name != "stablehlo.constant"]
        runs = itertools.groupby(working, lambda each: place_lines(call_stack(each[1], ())))
        return [Line(tuple(position for position, _ in run), place) for place, run in runs]


def _at_lines(text: str, located: Any, lines: tuple[int, ...]) -> Any:
    """The text has the same ops as the located module, and parsing gives each its line."""
    if not lines:
        return None
    with mlir.parsed(text) as plain:
        numbers = [getattr(op.location, "start_line", 0) for op in mlir.walk(plain.operation)]
    operations = list(mlir.walk(located.operation))
    if len(operations) != len(numbers):
        return None
    by_line = {line: op for line, op in zip(numbers, operations, strict=True) if op.name not in _HOLD_OTHERS}
    return next((by_line[line] for line in lines if line in by_line), None)


def _describe(operation: Any) -> Blamed:
    is_dynamic = any("?" in str(value.type) for value in (*operation.operands, *operation.results))
    name = mlir.custom_call_target(operation) or operation.name.rpartition(".")[2]
    place = place_lines(call_stack(operation))
    is_a_rewrites_own = not operation.name.startswith(("stablehlo.", "chlo."))
    return Blamed(place=place) if is_a_rewrites_own else Blamed(name, is_dynamic, place)
