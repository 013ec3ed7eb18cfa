"""IREE refuses a long sort, or one of a dynamic size, if one of the sorted arrays is never read, as in `argsort`.

It sorts that array on the kernel's stack. A barrier that reads the array gives it a buffer.
"""

import math
from typing import Any

from jax.extend.mlir import ir

from harness.ir import mlir
from harness.ir.rewrites import Fault, _edit
from harness.ir.rewrites._in_place import hidden, readers
from harness.ir.rewrites._tensor import Tensor

MENDS = Fault.REFUSAL
MARKS = ("stablehlo.sort",)

_STACK_BYTES = 32768


def rewrite(module: Any) -> bool:
    at_risk = {sort: results for sort in _edit.find(module, MARKS) if (results := _too_large_for_the_stack(sort))}
    for sort, results in at_risk.items():
        _edit.mark_mended(sort)
        with ir.InsertionPoint.after(sort), sort.location:
            for result in results:
                hidden(Tensor(result))
    return bool(at_risk)


def _too_large_for_the_stack(sort: Any) -> list[Any]:
    if _edit.is_mended(sort) or len(sort.results) == 1:
        return []
    if _edit.is_dynamic(sort):  # a reader may itself be dropped, as in `top_k`
        return list(sort.results)
    unread = [result for result in sort.results if not readers(result)]
    size = sum(math.prod(each.type.shape) * mlir.tensor_type(each.type).dtype.itemsize for each in unread)
    return unread if size > _STACK_BYTES else []
