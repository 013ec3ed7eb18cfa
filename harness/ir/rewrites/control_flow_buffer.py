"""IREE updates a buffer in place that a branch or a loop has passed through, or is still reading.

After `y = cond(p, lambda: x, ...)`, an update of either `x` or `y` changes both. So it does after a loop that makes no
turn. What is passed through is copied, unless nothing else reads it, or no update in the module could be of it.

IREE also starts an update of `x` without waiting for a branch or a loop that reads `x`. That update gets a copy.
"""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

from jax.extend.mlir import ir

from harness.ir import mlir
from harness.ir.rewrites import Fault, _edit, _in_place
from harness.ir.rewrites._loops import changed_state, control_flow_of, is_counted
from harness.ir.rewrites._origins import Origins
from harness.ir.rewrites._ranges import is_one_number

MENDS = Fault.WRONG_RESULT
MARKS = mlir.CONTROL_FLOW


def rewrite(module: Any) -> bool:
    updates = [(write.operation, at) for write in _in_place.writes(module) for at in write.destinations]
    updates += [(sort, at) for sort in _edit.find(module, ["stablehlo.sort"]) for at in range(len(sort.operands))]
    if not updates:
        return False
    written, origins = {_capacity(user.operands[at]) for user, at in updates} - {None}, Origins(module)
    at_risk = [
        (user, position)
        for operation in _edit.find(module, MARKS)
        if _edit.OWN_LOOP not in operation.attributes
        for user, position in _passages(operation)
        if _capacity(user.operands[position]) in written and _may_be_shared(user.operands[position], user, origins)
    ]
    at_risk += [(user, at) for user, at in updates if _is_read_apart(user.operands[at], user, origins)]
    for user, position in at_risk:
        _edit.replace_operand(user, position, partial(_in_place.copied, apart=True))
    return bool(at_risk)


def _capacity(value: Any) -> int | None:
    """The number of elements, which a reshape keeps. `dynamic-control-flow` copies all that has a dynamic size."""
    is_static = isinstance(value.type, ir.RankedTensorType) and value.type.has_static_shape
    return (math.prod(value.type.shape) or None) if is_static else None


def _passages(operation: Any) -> Iterator[tuple[Any, int]]:
    """The operands that may become its results as they are, each by its user and position."""
    if operation.name in mlir.BRANCHES:
        for end in map(_edit.terminator, operation.regions):
            yield from ((end, at) for at, value in enumerate(end.operands) if not _is_made_for(value, end))
        return
    end, changed = _edit.terminator(operation.regions[1]), changed_state(operation)
    moved = [at for at in changed if not _is_made_for(end.operands[at], end)]
    yield from ((end, at) for at in moved)
    if moved or not is_counted(operation):
        yield from ((operation, at) for at in changed)


def _is_made_for(value: Any, end: Any) -> bool:
    maker = mlir.defining_op(_source(value))
    return maker is not None and maker.block == end.block


def _source(value: Any) -> Any:
    """The value whose buffer it may have, seen through views and through calls that give an argument back."""
    maker = mlir.defining_op(value)
    if maker is not None and maker.name in _in_place.VIEWS and _capacity(maker.operands[0]) == _capacity(value):
        return _source(maker.operands[0])
    if maker is not None and mlir.callee(maker):
        body = _edit.callee(maker)
        returned = _source(_edit.terminator(body).operands[ir.OpResult(value).result_number])
        given = dict(zip(body.blocks[0].arguments, maker.operands, strict=True))
        return _source(given[returned]) if returned in given else value
    return value


def _may_be_shared(value: Any, user: Any, origins: Origins) -> bool:
    """IREE joins like computations, so what an ordinary op makes may have readers that cannot be seen here."""
    if is_one_number(value):
        return False
    rivals = [each for each in _in_place.readers(value) if not _are_alternatives(each, user)]
    maker = mlir.defining_op(value)
    if len(rivals) > 1:
        return True
    if maker is not None and maker.name in _in_place.VIEWS:
        return _may_be_shared(maker.operands[0], maker, origins)
    if maker is not None:
        return not (maker.name in mlir.CONTROL_FLOW or _in_place.is_a_copy(maker) or _in_place.is_a_fence(maker))
    return any(_may_be_shared(call.operands[at], call, origins) for call, at in origins.passings(value))


def _are_alternatives(reader: Any, end: Any) -> bool:
    """Whether they stand in two branches of one choice."""
    return bool(end.parent.name in mlir.BRANCHES and reader.parent == end.parent and reader.block != end.block)


def _is_read_apart(value: Any, writer: Any, origins: Origins) -> bool:
    """Whether a branch or a loop reads it, other than one that the writer stands in."""
    source, around = _source(value), set(_control_flow_around(writer))
    if is_one_number(value):
        return False
    if any(_is_read_apart(call.operands[at], call, origins) for call, at in origins.passings(source)):
        return True
    for reader in _readers_of_any_view(source):
        is_control_flow = any(control_flow_of(reader))
        if (is_control_flow and reader != writer) or not around.issuperset(_control_flow_around(reader)):
            return True
    return False


def _readers_of_any_view(value: Any) -> Iterator[Any]:
    for reader in _in_place.readers(value):
        is_a_view = reader.name in _in_place.VIEWS and reader.operands[0] == value
        yield from _readers_of_any_view(reader.result) if is_a_view else [reader]


def _control_flow_around(operation: Any) -> Iterator[Any]:
    while (operation := operation.parent).name != "func.func":
        yield operation
