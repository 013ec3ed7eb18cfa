"""From O2 on, IREE cannot compile a softmax whose logits are needed elsewhere too, as they are in its gradient.

It computes the logits in the softmax's kernel, and then fails to store them. A barrier keeps the two apart.
"""

from typing import Any

from jax.extend.mlir import ir

from harness.ir import mlir
from harness.ir.rewrites import Fault, _edit
from harness.ir.rewrites._fusion import apart, shifted_logits
from harness.ir.rewrites._in_place import BARRIERS, readers
from harness.ir.rewrites._tensor import Tensor

MENDS = Fault.REFUSAL
MARKS = ("stablehlo.exponential",)
NEEDS = ("barrier",)


def rewrite(module: Any) -> bool:
    changed = False
    for exponential in _edit.find(module, MARKS):
        shift = shifted_logits(exponential)
        if shift is None or _edit.is_mended(shift):
            continue
        logits = shift.operands[0]
        own = [shift, *(each for each in readers(logits) if each.name == "stablehlo.reduce")]
        own = [each for each in own if each.block == shift.block and each.operands[0] == logits]
        if len(readers(exponential.result)) > 2 or len(readers(shift.result)) > 1 or _is_shared(logits):
            first = next(each for each in mlir.walk(shift.parent) if each in own)
            with ir.InsertionPoint(first), shift.location:
                kept_apart = apart(Tensor(logits)).value
            for reader in own:
                reader.operands[0] = kept_apart
            _edit.mark_mended(shift)
            changed = True
    return changed


def _is_shared(logits: Any) -> bool:
    """Whether anything else reads them, or a value from which they are computed element by element."""
    pending = [(logits, 2)]  # with how many readers each has in the softmax or on the way to it
    while pending:
        value, own_readers = pending.pop()
        maker = mlir.defining_op(value)
        if maker is None:  # IREE inlines a private function, whose caller may have computed it
            owner = value.owner.owner.operation
            if owner.name == "func.func" and not mlir.is_public(owner):
                return True
        elif not maker.regions and maker.name not in (*_edit.PRODUCTS, *BARRIERS):
            alike = [each for each in maker.operands if getattr(each.type, "rank", None) == logits.type.rank]
            # IREE joins two ops that compute the same.
            twins = [each for each in readers(alike[0]) if each != maker and each.name == maker.name] if alike else []
            if twins or (alike and len(readers(value)) > own_readers):
                return True
            pending += [(each, 1) for each in alike]
    return False
