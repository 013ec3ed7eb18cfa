"""IREE puts static reshapes around a `dot_general` at a dynamic size, unless it is a plain product of matrices.

The product is written as one loop nest over the operands as they are, which IREE recognises as a contraction.
"""

from typing import Any

from jax.extend.mlir.dialects import stablehlo

from harness.ir.rewrites import Fault, _edit
from harness.ir.rewrites._linalg import sum_of_products
from harness.ir.rewrites._tensor import Tensor

MENDS = Fault.REFUSAL
MARKS = ("stablehlo.dot_general",)


def rewrite(module: Any) -> bool:
    return _edit.replace_each(module, MARKS, _as_loop_nest)


def _as_loop_nest(dot: Any) -> list[Tensor] | None:
    numbers = stablehlo.DotDimensionNumbers(dot.attributes["dot_dimension_numbers"])
    (left, right), (result,) = _edit.operands(dot), _edit.results(dot)
    if not _edit.is_dynamic(dot) or _is_plain(left, right, numbers):
        return None
    # The loops are the result's axes, and after them the contracted ones.
    free = iter(range(len(numbers.lhs_batching_dimensions), result.rank))
    left_loops = _loops(left, numbers.lhs_batching_dimensions, numbers.lhs_contracting_dimensions, free, result.rank)
    right_loops = _loops(right, numbers.rhs_batching_dimensions, numbers.rhs_contracting_dimensions, free, result.rank)
    sizes = dict(zip([*right_loops, *left_loops], [*right.shape, *left.shape], strict=True))
    shape = [sizes[loop] for loop in range(result.rank)]
    return [sum_of_products(left, right, [left_loops, right_loops], shape, result.element)]


def _is_plain(left: Tensor, right: Tensor, numbers: Any) -> bool:
    if 1 in (*left.declared_shape, *right.declared_shape) or left.is_unsigned or right.is_unsigned:
        return False
    batching = (numbers.lhs_batching_dimensions, numbers.rhs_batching_dimensions)
    contracted = (numbers.lhs_contracting_dimensions, numbers.rhs_contracting_dimensions)
    if left.rank == right.rank == 2:
        return batching == ([], []) and len(contracted[0]) == 1
    return left.rank == right.rank == 3 and batching == ([0], [0]) and contracted == ([2], [1])


def _loops(operand: Tensor, batching: list[int], contracting: list[int], free: Any, first_sum: int) -> list[int]:
    shared = {axis: loop for loop, axis in (*enumerate(batching), *enumerate(contracting, first_sum))}
    return [shared[axis] if axis in shared else next(free) for axis in range(operand.rank)]
