"""IREE leaves out most terms of a sum or product if it finds that they are all one constant.

It moves the constant into the reduction's body, and then takes one term for each vector of them. The gradient of a
normal log density has such a sum, of -0.5 for each sample. The terms pass a `select` that it cannot see through.
"""

from collections.abc import Sequence
from typing import Any

from jax.extend.mlir import ir

from harness.ir import mlir
from harness.ir.rewrites import Fault, _edit
from harness.ir.rewrites._in_place import BARRIERS, READ_ONLY_A_SIZE, SLICES, VIEWS, copied, is_a_copy

MENDS = Fault.WRONG_RESULT
MARKS = ("stablehlo.reduce", "stablehlo.dynamic_reduce_window", *_edit.PRODUCTS)

# For these, one term gives the same as many.
_IDEMPOTENT = {f"stablehlo.{name}" for name in ("maximum", "minimum", "and", "or")}
# Their elements all come from the first operand.
_LAYOUTS = {*VIEWS, *SLICES, "stablehlo.gather", "stablehlo.dynamic_gather"}
_CONSTANT_FOR_TWINS = ("stablehlo.compare", "stablehlo.subtract", "stablehlo.xor")


def rewrite(module: Any) -> bool:
    constants, changed = _may_be_one_constant(module), False
    for operation in mlir.walk(module.operation):
        for position in _at_risk(operation, constants):
            _edit.replace_operand(operation, position, copied)
            changed = True
    return changed


def _at_risk(operation: Any, constants: set[Any]) -> Sequence[int]:
    """The positions of the operands to hide."""
    if operation.name in _edit.PRODUCTS:
        positions = [0] if operation.operands[1] in constants else []
    elif operation.name in ("stablehlo.reduce", "stablehlo.reduce_window"):
        steps = {each.name for each in mlir.children(operation)[:-1]}
        positions = [] if steps <= _IDEMPOTENT else list(range(len(operation.results)))
    elif mlir.custom_call_target(operation) == "stablehlo.dynamic_reduce_window":
        positions = list(range(len(operation.results)))
    else:
        positions = []
    return [at for at in positions if operation.operands[at] in constants and operation.operands[at].type.rank]


def _may_be_one_constant(module: Any) -> set[Any]:
    """The tensors whose elements IREE may find to be one known number, once it has inlined calls and folded ops."""
    pending = [each.result for each in mlir.walk(module.operation) if _starts_as_one(each)]
    found = set(pending)
    while pending:
        for use in pending.pop().uses:
            new = set(_made_from(use.owner.operation, use.operand_number, found)) - found
            found |= new
            pending += new
    return found


def _starts_as_one(operation: Any) -> bool:
    if operation.name != "stablehlo.constant":
        return operation.name in _CONSTANT_FOR_TWINS and operation.operands[0] == operation.operands[1]
    if isinstance(operation.result.type.element_type, ir.ComplexType):  # the bindings cannot give this attribute
        elements = mlir.constant_array(operation).ravel()
        return bool((elements[1:] == elements[:1]).all())
    value = operation.attributes["value"]
    return isinstance(value, ir.DenseElementsAttr) and value.is_splat


def _made_from(user: Any, position: int, found: set[Any]) -> Sequence[Any]:
    if user.name == "stablehlo.while":
        return _edit.handed_on_as(user, position) if _stays(user, position, found) else []
    if user.name == "stablehlo.return" and user.parent.name == "stablehlo.while":
        is_state = user == _edit.terminator(user.parent.regions[1]) and user.parent.operands[position] in found
        return _edit.handed_on_as(user.parent, position) if is_state else []
    if user.name in (*BARRIERS, *READ_ONLY_A_SIZE, *mlir.BRANCHES) or is_a_copy(user):
        return []
    if handed_on := _edit.handed_on_as(user, position):
        return handed_on
    known = [each in found for each in user.operands]
    if user.name == "stablehlo.select":
        return list(user.results) if sum(known) > 1 else []
    return list(user.results) if all(known[:1] if user.name in _LAYOUTS else known) else []


def _stays(loop: Any, position: int, found: set[Any]) -> bool:
    return _edit.is_only_carried(loop, position) or _edit.terminator(loop.regions[1]).operands[position] in found
