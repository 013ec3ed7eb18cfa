"""From O2 on, IREE cannot both sum an array along a long or dynamic axis and use it, if it computes that array itself.

It keeps the array on the kernel's stack, which holds 32 KiB. `image.resize` and the gradient of a batch norm meet that.
The sums pass a view or a barrier, which ends the kernel there, so that the array gets a buffer.
"""

import math
from typing import Any

from harness.ir import mlir
from harness.ir.rewrites import Fault, _edit
from harness.ir.rewrites._fusion import apart, behind_a_view, fused_into, is_of_static_floats, shifted_logits
from harness.ir.rewrites._in_place import readers
from harness.ir.rewrites._origins import Origins
from harness.ir.rewrites._tensor import Tensor

MENDS = Fault.REFUSAL
MARKS = ("stablehlo.reduce",)
NEEDS = ("barrier",)

_MOST_TERMS = 4095  # the stack holds two such rows of f32


def rewrite(module: Any) -> bool:
    origins, spared = Origins(module), _softmax_terms(module)
    reductions = [each for each in _edit.find(module, MARKS) if each.operands[0] not in spared]
    at_risk = [each for each in reductions if _is_at_risk(each, origins)]
    for reduction in at_risk:
        _edit.mark_mended(reduction)
        with reduction.location:
            for result in reduction.results:
                mlir.interpose(result, _kept_apart)
    return bool(at_risk)


def _kept_apart(sums: Any) -> Any:
    return behind_a_view(sums) if is_of_static_floats(sums) else apart(Tensor(sums)).value


def _is_at_risk(reduction: Any, origins: Origins) -> bool:
    terms = Tensor(reduction.operands[0])
    sizes: list[Any] = [terms.declared_shape[axis] for axis in _edit.integers(reduction, "dimensions")]
    is_long = terms.rank > 1 if None in sizes else math.prod(sizes) > _MOST_TERMS
    if _edit.is_mended(reduction) or not is_long:
        return False
    return any(len(readers(value)) > 1 for value in fused_into(terms.value, origins))


def _softmax_terms(module: Any) -> set[Any]:
    """IREE knows that pattern, and has a kernel for it that needs no stack. A barrier would hide it."""
    shifts = {each: shifted_logits(each) for each in _edit.find(module, ["stablehlo.exponential"])}
    return {value for each, shift in shifts.items() if shift is not None for value in (each.result, shift.operands[0])}
