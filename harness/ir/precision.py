"""Keeps a backend from trading the precision of f32 for speed, as XLA does on NVIDIA's cards with TF32."""

from jax.extend.mlir.dialects import stablehlo as hlo

from harness.ir import mlir
from harness.ir.mlir import ir

_CONTRACTIONS = ("stablehlo.dot_general", "stablehlo.dot", "stablehlo.convolution")


def at_full_precision(text: str) -> str:
    """Every f32 matmul and convolution gets precision=HIGHEST, unless it names an algorithm."""
    if not any(name in text for name in _CONTRACTIONS):
        return text
    with mlir.parsed(text) as module:
        highest = ir.ArrayAttr.get([hlo.PrecisionAttr.get("HIGHEST")] * 2)
        for operation in mlir.walk(module.operation):
            if operation.name in _CONTRACTIONS and "algorithm" not in operation.attributes:
                elements = {str(operand.type.element_type) for operand in operation.operands}
                if elements & {"f32", "complex<f32>"}:
                    operation.attributes["precision_config"] = highest
        return mlir.to_text(module)
