"""The compiler segfaults on a pad of complex numbers with a constant, as in a full QR or a zero-padded FFT."""

from functools import partial
from typing import Any

from jax import Array, lax
from jax.extend.mlir import ir

from harness.ir import mlir
from harness.ir.rewrites import Fault
from harness.ir.rewrites._edit import integers, is_dynamic
from harness.ir.rewrites._in_jax import Implementation, replace_with_jax

MENDS = Fault.REFUSAL
MARKS = ("stablehlo.pad",)


def rewrite(module: Any) -> bool:
    return replace_with_jax(module, "complex_pad", _implementation)


def _implementation(operation: Any) -> Implementation | None:
    if operation.name != "stablehlo.pad" or not isinstance(operation.results[0].type.element_type, ir.ComplexType):
        return None
    low, high, gaps = (integers(operation, n) for n in ("edge_padding_low", "edge_padding_high", "interior_padding"))
    if is_dynamic(operation) or _is_input(operation.operands[1]) or not any((*low, *high, *gaps)):
        return None
    return partial(_pad_parts, amounts=list(zip(low, high, gaps, strict=True)))


def _is_input(value: Any) -> bool:
    """Any other value may turn out to be constant once calls are inlined."""
    if mlir.defining_op(value) is not None:
        return False
    owner = value.owner.owner.operation
    return owner.name == "func.func" and mlir.is_public(owner)


def _pad_parts(x: Array, value: Array, amounts: list[tuple[int, int, int]]) -> tuple[Array]:
    return (lax.complex(lax.pad(x.real, value.real, amounts), lax.pad(x.imag, value.imag, amounts)),)
