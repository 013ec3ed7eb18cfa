"""Finds the loops and branches in an op, and reads what kind of loop a `while` is."""

from collections.abc import Iterator
from typing import Any

from jax.extend.mlir import ir

from harness.ir import mlir
from harness.ir.rewrites import _edit
from harness.ir.rewrites._ranges import known_value


def is_counted(loop: Any) -> bool:
    """Whether it counts up to a constant, as a scan does. IREE makes another kind of loop of that."""
    test = mlir.defining_op(_edit.terminator(loop.regions[0]).operands[0])
    if test is None or test.name != "stablehlo.compare" or known_value(test.operands[1]) is None:
        return False
    seen = list(loop.regions[0].blocks[0].arguments)
    return test.operands[0] in seen and is_a_counter(loop, seen.index(test.operands[0]))


def is_a_counter(loop: Any, position: int) -> bool:
    step = mlir.defining_op(_edit.terminator(loop.regions[1]).operands[position])
    last = loop.regions[1].blocks[0].arguments[position]
    return step is not None and step.name == "stablehlo.add" and last in list(step.operands)


def changed_state(loop: Any) -> list[int]:
    """The positions of the tensors that the body does not just hand on."""
    tensors = [at for at, result in enumerate(loop.results) if isinstance(result.type, ir.RankedTensorType)]
    return [at for at in tensors if not _edit.is_only_carried(loop, at)]


def control_flow_in(outer: Any) -> Iterator[Any]:
    """In the functions that it calls too."""
    for operation in mlir.walk(outer):
        yield from control_flow_of(operation)


def control_flow_of(operation: Any) -> Iterator[Any]:
    """The op if it is a loop or a branch, and all of those in its function if it is a call."""
    if operation.name in mlir.CONTROL_FLOW:
        yield operation
    elif mlir.callee(operation):
        yield from control_flow_in(_edit.callee(operation).owner.operation)
