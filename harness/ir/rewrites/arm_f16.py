"""On ARM, IREE's runtime has f16 instructions flush what is below 6.1e-5 to zero, which JAX and x86 keep.

The flag does without those instructions. Each op is then done in f32 and rounded, as on x86, which may be slower.
"""

from typing import Any

from harness.core.target import Device
from harness.ir.rewrites import Fault, _edit

MENDS = Fault.WRONG_RESULT
MARKS = ("xf16>", "<f16>")

_TRIPLES = ("--iree-llvmcpu-target-triple=aarch64", "--iree-llvmcpu-target-triple=arm64")
_FEATURES = "--iree-llvmcpu-target-cpu-features="


def flags(module: Any, device: Device) -> tuple[str, ...]:
    if not (any(flag.startswith(_TRIPLES) for flag in device.flags) and _edit.computes_in(module, "f16")):
        return ()
    stated = [flag.removeprefix(_FEATURES) for flag in device.flags if flag.startswith(_FEATURES)]
    return (_FEATURES + ",".join([*filter(None, stated), "-fullfp16"]),)
