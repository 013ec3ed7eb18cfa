"""IREE lets each turn of a loop go on from the last one's totals, if a window in the loop has a like one outside it.

It fills one array with the starting value for both, and the `reduce_window` in the loop adds into that array. The
starting value of that one passes a barrier.
"""

from collections.abc import Iterator
from typing import Any

from jax.extend.mlir import ir

from harness.ir import mlir
from harness.ir.rewrites import Fault, _edit
from harness.ir.rewrites._in_place import hidden

MENDS = Fault.WRONG_RESULT
MARKS = ("stablehlo.while",)

_GUARDED = "harness.own_start"


def rewrite(module: Any) -> bool:
    if not _edit.find(module, ["stablehlo.reduce_window"]):
        return False
    public = filter(mlir.is_public, mlir.functions(module).values())
    windows = [each for function in public for each in _windows(function, ())]
    places = {(result.type, loops) for window, loops in windows for result in window.results}
    at_risk = {
        window
        for window, loops in windows
        if _GUARDED not in window.attributes
        and any((result.type, loops[:depth]) in places for result in window.results for depth in range(len(loops)))
    }
    for window in at_risk:
        window.attributes[_GUARDED] = ir.UnitAttr.get()
        for position in range(len(window.results), len(window.operands)):
            _edit.replace_operand(window, position, hidden)
    return bool(at_risk)


def _windows(outer: Any, loops: tuple[Any, ...]) -> Iterator[tuple[Any, tuple[Any, ...]]]:
    """Each with the loops around it, as if every call were inlined."""
    for operation in mlir.children(outer):
        if operation.name == "stablehlo.reduce_window":
            yield operation, loops
        elif operation.name in mlir.CONTROL_FLOW:
            yield from _windows(operation, loops if operation.name in mlir.BRANCHES else (*loops, operation))
        elif mlir.callee(operation):
            yield from _windows(_edit.callee(operation).owner.operation, loops)
