"""Chooses what to compile for on a card."""

from dataclasses import replace

from harness.backends.base import PROBE_LIMITS
from harness.backends.iree.compiler import Compiler
from harness.core.errors import StageError
from harness.core.target import Target

_CUDA_CHIPS = (120, 100, 90, 89, 87, 86, 80, 75, 70, 60)
SMALLEST_KERNEL = """
func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  %y = stablehlo.add %x, %x : tensor<4xf32>
  return %y : tensor<4xf32>
}
"""


def with_known_chip(target: Target, chip: str, compiler: Compiler) -> Target:
    """The chip itself or, for CUDA, the nearest lower one that IREE knows: it refuses an H100's sm_90."""
    if not chip.startswith("sm_"):
        return replace(target, chip=chip)
    own = int(chip.removeprefix("sm_"))
    for number in (own, *(lower for lower in _CUDA_CHIPS if lower < own)):
        candidate = replace(target, chip=f"sm_{number}")
        try:
            compiler.compile(SMALLEST_KERNEL, candidate, PROBE_LIMITS)
        except StageError as error:
            if "GPU target" in error.outcome.log:
                continue
        return candidate  # any other failure will show in the cases
    return replace(target, chip=chip)
