"""From O2 on, IREE refuses to pad two arrays if one is computed from the other, element by element.

It computes both in one kernel, which cannot write into two larger arrays. The gradient of `associative_scan` has such
pads. A barrier before the later pad keeps the two apart.
"""

from typing import Any

from harness.ir.rewrites import Fault, _edit
from harness.ir.rewrites._fusion import apart, fused_into, twins
from harness.ir.rewrites._origins import Origins

MENDS = Fault.REFUSAL
MARKS = ("stablehlo.pad", "stablehlo.dynamic_pad", "stablehlo.reduce_window")
NEEDS = ("barrier",)

# The position of the operand that each writes into a larger array.
_INSERTED = {**dict.fromkeys((*MARKS, "tensor.insert_slice"), 0), "stablehlo.dynamic_update_slice": 1}


def rewrite(module: Any) -> bool:
    origins = Origins(module)
    sources = {
        operation: _edit.reached([operation.operands[_INSERTED[operation.name]]], origins.passed_as)
        for operation in _edit.find(module, _INSERTED)
        if _inserts(operation)
    }
    inserted = set().union(*sources.values())

    def follows_another(value: Any) -> bool:
        earlier = fused_into(value, origins) - _edit.reached([value], origins.passed_as)
        return any(inserted.intersection([each, *twins(each)]) for each in earlier)

    later = [operation for operation, values in sources.items() if any(map(follows_another, values))]
    for operation in later:
        _edit.replace_operand(operation, _INSERTED[operation.name], apart)
    return bool(later)


def _inserts(operation: Any) -> bool:
    return operation.name != "stablehlo.reduce_window" or any(_edit.integers(operation, "padding"))
