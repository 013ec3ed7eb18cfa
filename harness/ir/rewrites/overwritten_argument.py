"""IREE does `dynamic_update_slice` and scatter in the caller's buffer, although the argument was not donated.

Such an argument is copied first, by a `select` on a condition that the compiler may not look at.
"""

from collections.abc import Iterator
from typing import Any

from jax.extend.mlir import ir

from harness.ir import mlir
from harness.ir.donation import donated_positions
from harness.ir.rewrites import Fault, _edit, _in_place
from harness.ir.rewrites._ranges import known_value
from harness.ir.rewrites._tensor import Tensor

MENDS = Fault.WRONG_RESULT
MARKS = _in_place.MARKS

# Ops whose result may be the buffer of either operand, if the other is a constant such as 0 or 1.
_FOLDABLE = {f"stablehlo.{name}" for name in ("add", "subtract", "multiply", "divide", "and", "or", "xor")}


def rewrite(module: Any) -> bool:
    public = filter(mlir.is_public, mlir.functions(module).values())
    overwritten = [each for function in public for each in _lent_arguments(function) if _may_be_overwritten(each)]
    for argument in overwritten:
        _copy(argument)
    return bool(overwritten)


def _lent_arguments(function: Any) -> Iterator[Any]:
    donated = donated_positions(function)
    for position, argument in enumerate(mlir.entry_block(function).arguments):
        if isinstance(argument.type, ir.RankedTensorType) and position not in donated:
            yield argument


def _may_be_overwritten(argument: Any) -> bool:
    seen, pending = {argument}, [argument]
    while pending:
        for use in pending.pop().uses:
            user = use.owner.operation
            if _writes_in_place(user, use.operand_number):
                return True
            found = set(_aliases(user, use.operand_number)) - seen
            seen |= found
            pending += found
    return False


def _writes_in_place(user: Any, position: int) -> bool:
    write = _in_place.as_write(user)
    return write is not None and position in write.destinations


def _aliases(user: Any, position: int) -> list[Any]:
    """The values that may share a buffer with this operand."""
    if user.name in _in_place.VIEWS or (user.name in _in_place.SLICES and user.result.type == user.operands[0].type):
        return [user.result] if position == 0 else []
    if user.name in _FOLDABLE:
        return [] if known_value(user.operands[1 - position]) is None else [user.result]
    if _in_place.is_a_fence(user):
        return []
    if user.name in _in_place.BARRIERS:
        return [user.results[position]]
    return _edit.handed_on_as(user, position)


def _copy(argument: Any) -> None:
    uses = [(use.owner, use.operand_number) for use in argument.uses]
    with ir.InsertionPoint.at_block_begin(argument.owner), uses[0][0].location:
        copy = _in_place.copied(Tensor(argument))
    for user, position in uses:
        user.operands[position] = copy.value
