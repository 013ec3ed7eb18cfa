"""IREE lets two updates write into one buffer, if that holds an array made from no other, such as `jnp.eye(n)`.

It means to compute such an array anew for each of its users, and does so only once. Zeros of a dynamic size are among
them. The array is passed through a `select` that reads a buffer, which makes it an ordinary one.

The turns of a loop likewise share an array from outside the loop that each of them updates.
"""

from typing import Any

from jax.extend.mlir import ir

from harness.ir.rewrites import Fault, _in_place
from harness.ir.rewrites._origins import Origins
from harness.ir.rewrites._ranges import is_one_number
from harness.ir.rewrites._tensor import Tensor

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
                with ir.InsertionPoint(operation), operation.location:
                    operation.operands[position] = _in_place.copied(Tensor(destination), is_shared_by_turns).value
                changed = True
    return changed
