"""IREE reads an update from the very buffer that it is writing, as in `x.at[1:].set(x[:-1])`, and so smears it.

It fuses the ops that make an update, or a scatter's indices, with the op that writes in place. Whatever may come from
the same data as the destination is copied behind a barrier, so that it is complete before the first write.
"""

from typing import Any

from harness.ir.rewrites import Fault, _edit, _in_place
from harness.ir.rewrites._origins import Origins

MENDS = Fault.WRONG_RESULT
MARKS = _in_place.MARKS


def rewrite(module: Any) -> bool:
    origins, changed = Origins(module), False
    for write in _in_place.writes(module):
        operation = write.operation
        written = origins.of_destinations(write)
        for position in write.sources:
            source = operation.operands[position]
            if not (written.isdisjoint(origins.of(source)) or _in_place.is_fenced(source)):
                _edit.replace_operand(operation, position, _in_place.fenced)
                changed = True
    return changed
