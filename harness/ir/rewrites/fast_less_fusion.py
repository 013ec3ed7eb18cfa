"""When it optimises, IREE fuses more into a dispatch than it can then compile, or than runs well.

A layer norm beside a matmul or an embedding overflows the stack. Masked attention's gradient is refused, and so is a
tiled product that feeds two results, as a gradient feeds a weight and its momentum. Attention's products are slow with
their transposes. This keeps them apart. A bias or an activation is still fused with its product.
"""

from collections.abc import Collection
from typing import Any

from jax.extend.mlir import ir
from jax.extend.mlir.dialects import stablehlo

from harness.ir import mlir
from harness.ir.rewrites import _edit
from harness.ir.rewrites._fusion import VIEW, behind_a_view, is_of_static_floats

_PRODUCT, _REDUCTION = "stablehlo.dot_general", "stablehlo.reduce"

MARKS = (_PRODUCT, "stablehlo.convolution", "stablehlo.gather")

# What may not be fused into each. A mask is a select, which jnp.where puts in a function of its own.
_KEPT_FROM = {_PRODUCT: (_REDUCTION,), _REDUCTION: (*MARKS, "stablehlo.select", "func.call")}
_NOT_FUSED_THROUGH = {_PRODUCT, _REDUCTION, "stablehlo.convolution", VIEW, *mlir.CONTROL_FLOW}
_DONE = "harness.unfused"


def rewrite(module: Any) -> bool:
    changed = False
    for operation in _edit.find(module, _KEPT_FROM):
        if _DONE in operation.attributes or not mlir.is_on_whole_tensors(operation):
            continue
        apart = [each for each in dict.fromkeys(operation.operands) if _follows(each, _KEPT_FROM[operation.name])]
        if operation.name == _PRODUCT and (_is_batched(operation) or _results_fed(operation.result) > 1):
            apart.append(operation.result)
        for value in filter(is_of_static_floats, apart):
            with operation.location:
                mlir.interpose(value, behind_a_view)
            operation.attributes[_DONE], changed = ir.UnitAttr.get(), True
    return changed


def _is_batched(product: Any) -> bool:
    return bool(stablehlo.DotDimensionNumbers(product.attributes["dot_dimension_numbers"]).lhs_batching_dimensions)


def _follows(value: Any, names: Collection[str]) -> bool:
    """Whether it comes from an op of one of these names, with nothing between them that ends a dispatch."""
    waiting, seen = [value], set()
    while waiting:
        source = mlir.defining_op(waiting.pop())
        if source is None or source in seen:
            continue
        seen.add(source)
        if source.name in names:
            return True
        if source.name not in _NOT_FUSED_THROUGH:
            waiting += source.operands
    return False


def _results_fed(value: Any) -> int:
    """How many values that a function or a loop hands on could be computed in the same dispatch as this one."""
    waiting, seen, handed_on = [value], set(), set()
    while waiting:
        current = waiting.pop()
        for user in (use.owner.operation for use in current.uses):
            if user.name in ("func.return", "stablehlo.return"):
                handed_on.add(current)
            elif user not in seen and user.name not in _NOT_FUSED_THROUGH:
                seen.add(user)
                waiting += user.results
    return len(handed_on)
