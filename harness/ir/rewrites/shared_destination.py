"""IREE lets two updates write into one buffer, if that holds an array made from no other, such as `jnp.eye(n)`.

It means to compute such an array anew for each of its users, and does so only once. Zeros of a dynamic size are among
them. The array is passed through a `select` that reads a buffer, which makes it an ordinary one.

The turns of a loop likewise share an array from outside the loop that each of them updates.
"""

from functools import partial
from typing import Any

from harness.ir.rewrites import Fault, _edit, _in_place
from harness.ir.rewrites._origins import Origins
from harness.ir.rewrites._ranges import is_one_number

MENDS = Fault.WRONG_RESULT
MARKS = _in_place.MARKS


def rewrite(module: Any) -> bool:
    origins, changed = Origins(module), False
    for write in _in_place.writes(module):
        operation = write.operation
        for position in write.destinations:
            destination = operation.operands[position]
            is_shared_by_turns = origins.outlives_a_turn([destination], operation)
            if (is_shared_by_turns or not origins.reads_a_buffer(destination)) and not is_one_number(destination):
                _edit.replace_operand(operation, position, partial(_in_place.copied, apart=is_shared_by_turns))
                changed = True
    return changed
