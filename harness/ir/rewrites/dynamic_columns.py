"""IREE cannot broadcast or index a slice of one column, or of every other, of an array of dynamic size.

It fuses such a slice with what reads it, and then leaves a cast in the kernel. A loop nest reads each element instead.
"""

from typing import Any

from harness.ir.rewrites import Fault, _edit
from harness.ir.rewrites._linalg import arith, element_at, generate, index
from harness.ir.rewrites._ranges import known_value
from harness.ir.rewrites._tensor import Tensor, entries

MENDS = Fault.REFUSAL
MARKS = ("stablehlo.real_dynamic_slice",)


def rewrite(module: Any) -> bool:
    return _edit.replace_each(module, MARKS, _by_elements)


def _by_elements(operation: Any) -> list[Tensor] | None:
    (operand, *bounds), (result,) = _edit.operands(operation), _edit.results(operation)
    if result.rank < 2 or result.is_static:
        return None
    strides = entries(bounds[2])  # this emits nothing for constants
    is_a_column = result.declared_shape[-1] == 1 != operand.declared_shape[-1]
    if strides[-1] == 1 and not (is_a_column and known_value(bounds[0].value) is None):
        return None
    starts, limits = map(entries, bounds[:2])
    shape = [
        (limit - start + stride - 1) // stride if size is None else size
        for size, start, limit, stride in zip(result.declared_shape, starts, limits, strides, strict=True)
    ]
    source, firsts, steps = operand.signless(), list(map(index, starts)), list(map(index, strides))

    def element(position: list[Any]) -> Any:
        offsets = [arith("muli", at, step) for at, step in zip(position, steps, strict=True)]
        return element_at(source, [arith("addi", *pair) for pair in zip(firsts, offsets, strict=True)])

    return [generate(result.type_with(source.element), list(map(index, shape)), element).convert(result.element)]
