"""VMVX has no arithmetic in f16.

The flag computes in f32. It would widen arguments and results too, so it serves only a module whose f16 stays inside.
"""

from typing import Any

from harness.core.target import Device
from harness.ir import mlir
from harness.ir.rewrites import Fault, _edit

MENDS = Fault.REFUSAL
MARKS = ("xf16>", "<f16>")


def flags(module: Any, device: Device) -> tuple[str, ...]:
    if not any(flag.endswith("=vmvx") for flag in device.flags):
        return ()
    public = [mlir.function_type(each) for each in mlir.functions(module).values() if mlir.is_public(each)]
    fixed = [each for signature in public for each in (*signature.inputs, *signature.results)]
    for bitcast in _edit.find(module, ["stablehlo.bitcast_convert"]):
        fixed += [bitcast.operands[0].type, bitcast.result.type]
    can_widen = _edit.computes_in(module, "f16") and not any(map(_is_f16, fixed))
    return ("--iree-input-promote-f16-to-f32",) if can_widen else ()


def _is_f16(mlir_type: Any) -> bool:
    return str(getattr(mlir_type, "element_type", "")) == "f16"
