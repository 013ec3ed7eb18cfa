"""IREE's embedded CPU executables have no libm, which the trigonometric functions and the remainder need in f64.

The flag links each executable as a shared library. The machine that compiles then needs a linker for the device.
"""

from typing import Any

from harness.core.cpu_flags import is_for_a_cpu
from harness.core.target import Device
from harness.ir import mlir
from harness.ir.merging import needs_math_library
from harness.ir.rewrites import Fault

MENDS = Fault.REFUSAL
MARKS = ("f64",)


def flags(module: Any, device: Device) -> tuple[str, ...]:
    if is_for_a_cpu(device.flags) and any(map(needs_math_library, mlir.walk(module.operation))):
        return ("--iree-llvmcpu-link-embedded=false",)
    return ()
