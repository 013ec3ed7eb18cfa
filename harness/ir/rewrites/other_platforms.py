"""IREE refuses a call of cuSOLVER even in a branch that is never taken, as in an export for several platforms.

Where a program calls such an export, its platform is a constant. The branches for the others are removed.
"""

from typing import Any

from harness.ir import platforms
from harness.ir.rewrites import Fault, _edit

MENDS = Fault.REFUSAL
MARKS = (platforms.INDEX,)


def rewrite(module: Any) -> bool:
    return bool(_edit.find(module, ["stablehlo.custom_call"])) and platforms.take_known_branches(module)
