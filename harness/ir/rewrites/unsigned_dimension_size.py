"""IREE cannot ask an unsigned tensor for a dynamic size, or make an unsigned number of such a size.

The same bits are asked as a signed tensor. A number that comes from a size, as the bound in `randint(key, shape, 0, n)`
does, passes a barrier before it becomes unsigned.
"""

from collections.abc import Iterator
from typing import Any

from harness.ir.rewrites import Fault, _edit
from harness.ir.rewrites._fusion import apart
from harness.ir.rewrites._in_place import BARRIERS, readers
from harness.ir.rewrites._tensor import Tensor, as_tensor

MENDS = Fault.REFUSAL
MARKS = ("stablehlo.get_dimension_size",)


def rewrite(module: Any) -> bool:
    sizes = _edit.reached((each.result for each in _edit.find(module, MARKS)), _computed_from)
    converts = [user for size in sizes for user in readers(size) if _makes_unsigned(user)]
    for convert in converts:
        _edit.replace_operand(convert, 0, apart)
    return _edit.replace_each(module, MARKS, _of_signed) or bool(converts)


def _computed_from(size: Any) -> Iterator[Any]:
    """The single numbers, which IREE computes on the host."""
    for use in size.uses:
        user = use.owner.operation
        if handed_on := _edit.handed_on_as(user, use.operand_number):
            yield from handed_on
        elif user.name not in BARRIERS and not user.regions:
            yield from filter(_is_a_signed_number, user.results)


def _is_a_signed_number(value: Any) -> bool:
    return getattr(value.type, "shape", None) in ([], [1]) and not Tensor(value).is_unsigned


def _makes_unsigned(operation: Any) -> bool:
    return operation.name == "stablehlo.convert" and Tensor(operation.result).is_unsigned


def _of_signed(operation: Any) -> list[Tensor] | None:
    (operand,) = _edit.operands(operation)
    return [as_tensor(operand.size(operation.attributes["dimension"].value))] if operand.is_unsigned else None
