"""IREE refuses most dots that name their algorithm, as `jax.nn.dot_product_attention` does in 16 bits.

It is given a plain dot that adds in f32 or wider. As on XLA's CPU backend, the operands keep all their digits.
"""

from typing import Any

from jax.extend.mlir import ir
from jax.extend.mlir.dialects import stablehlo

from harness.ir import mlir
from harness.ir.rewrites import Fault, _edit
from harness.ir.rewrites._tensor import Tensor

MENDS = Fault.REFUSAL
MARKS = ("algorithm",)


def rewrite(module: Any) -> bool:
    return _edit.replace_each(module, ["stablehlo.dot_general"], _plain)


def _plain(dot: Any) -> list[Tensor] | None:
    attributes = mlir.attributes(dot)
    if "algorithm" not in attributes:
        return None
    algorithm = stablehlo.DotAlgorithm(attributes.pop("algorithm"))
    operands, (result,) = _edit.operands(dot), _edit.results(dot)
    summed_in = result.element
    if isinstance(result.element, ir.FloatType):
        summed_in = max(ir.F32Type.get(), algorithm.accumulation_type, result.element, key=lambda each: each.width)
    widened = [each.convert(summed_in).value for each in operands]
    return _edit.results(ir.Operation.create(dot.name, [result.type_with(summed_in)], widened, attributes))
