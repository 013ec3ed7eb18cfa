"""IREE adds the terms of an f16 dot or convolution in f16, where JAX adds them in f32. A sum of ones stops at 2,048.

It does the same in the floats of 8 bits and fewer. Only in bf16 does it add as JAX does.
"""

from typing import Any

from jax.extend.mlir import ir

from harness.ir import mlir
from harness.ir.rewrites import Fault, _edit
from harness.ir.rewrites._tensor import Tensor

MENDS = Fault.WRONG_RESULT
MARKS = ("xf16>", "<f16>", "f8E", "f6E", "f4E")


def rewrite(module: Any) -> bool:
    return _edit.replace_each(module, _edit.PRODUCTS, _summed_in_f32)


def _summed_in_f32(product: Any) -> list[Tensor] | None:
    (result,) = _edit.results(product)
    is_narrow = isinstance(result.element, ir.FloatType) and result.element.width <= 16
    if not is_narrow or isinstance(result.element, ir.BF16Type) or "algorithm" in product.attributes:
        return None
    wide = result.type_with(ir.F32Type.get())
    return _edit.results(ir.Operation.create(product.name, [wide], list(product.operands), mlir.attributes(product)))
