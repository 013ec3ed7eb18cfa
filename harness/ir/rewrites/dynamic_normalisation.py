"""From O2 on, IREE cannot normalise a table such as `f(x[:, None] - y)` along a dynamic axis, as `image.resize` does.

It keeps the table on the kernel's stack, which cannot hold a dynamic size. Behind a barrier, the table gets a buffer.
"""

from typing import Any

from jax.extend.mlir.dialects import stablehlo

from harness.ir import mlir
from harness.ir.rewrites import Fault, _edit, _in_place
from harness.ir.rewrites._tensor import Tensor

MENDS = Fault.REFUSAL
MARKS = ("stablehlo.dynamic_broadcast_in_dim",)
NEEDS = ("barrier",)

_SPREADING = (*MARKS, "stablehlo.broadcast_in_dim", "stablehlo.dynamic_iota")


def rewrite(module: Any) -> bool:
    tables = dict.fromkeys(each.operands[0] for each in _edit.find(module, ["stablehlo.reduce"]) if _is_at_risk(each))
    for table in tables:
        with table.owner.location:
            mlir.interpose(table, lambda value: stablehlo.OptimizationBarrierOp([value]).results[0])
    return bool(tables)


def _is_at_risk(reduction: Any) -> bool:
    table = Tensor(reduction.operands[0])
    is_dynamic = any(table.declared_shape[axis] is None for axis in _edit.integers(reduction, "dimensions"))
    return is_dynamic and table.rank > 1 and len(_in_place.readers(table.value)) > 1 and _is_a_table(table.value)


def _is_a_table(value: Any) -> bool:
    """Whether it is computed, element by element, only from arrays that are smaller than it."""
    seen, pending = {value}, [value]
    while pending:
        maker = mlir.defining_op(pending.pop())
        if maker is None or maker.regions or maker.name in (*_edit.PRODUCTS, *_in_place.BARRIERS):
            return False
        if maker.name not in _SPREADING:
            alike = {each for each in maker.operands if getattr(each.type, "shape", None) == value.type.shape}
            if not alike:
                return False
            pending += alike - seen
            seen |= alike
    return len(seen) > 1
