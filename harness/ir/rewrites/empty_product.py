"""IREE's compiler crashes on a product along an empty axis. Its result is zeros."""

from typing import Any

from jax.extend.mlir.dialects import stablehlo

from harness.ir.rewrites import Fault, _edit
from harness.ir.rewrites._tensor import Tensor, scalar

MENDS = Fault.REFUSAL
MARKS = ("stablehlo.dot_general",)


def rewrite(module: Any) -> bool:
    return _edit.replace_each(module, MARKS, _as_zeros)


def _as_zeros(dot: Any) -> list[Tensor] | None:
    numbers = stablehlo.DotDimensionNumbers(dot.attributes["dot_dimension_numbers"])
    (left, right), (result,) = _edit.operands(dot), _edit.results(dot)
    if all(left.declared_shape[axis] != 0 for axis in numbers.lhs_contracting_dimensions):
        return None
    shape = [
        *map(left.size, numbers.lhs_batching_dimensions),
        *map(left.size, _free_axes(left, numbers.lhs_batching_dimensions, numbers.lhs_contracting_dimensions)),
        *map(right.size, _free_axes(right, numbers.rhs_batching_dimensions, numbers.rhs_contracting_dimensions)),
    ]
    return [scalar(0, result.element).broadcast(shape, [])]


def _free_axes(operand: Tensor, batching: list[int], contracting: list[int]) -> list[int]:
    return [axis for axis in range(operand.rank) if axis not in (*batching, *contracting)]
