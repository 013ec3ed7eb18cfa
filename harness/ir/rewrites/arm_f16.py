"""On ARM, IREE's runtime has f16 instructions flush what is below 6.1e-5 to zero, which JAX and x86 keep.

The flag does without those instructions. Each op is then done in f32 and rounded, as on x86, which may be slower.
"""

from typing import Any

from harness.core.cpu_flags import FEATURES_FLAG, architecture_of, value_of
from harness.core.target import Device
from harness.ir.rewrites import Fault, _edit

MENDS = Fault.WRONG_RESULT
MARKS = ("xf16>", "<f16>")


def flags(module: Any, device: Device) -> tuple[str, ...]:
    if architecture_of(device.flags) != "aarch64" or not _edit.computes_in(module, "f16"):
        return ()
    features = filter(None, [value_of(FEATURES_FLAG, device.flags), "-fullfp16"])
    return (f"{FEATURES_FLAG}={','.join(features)}",)
