"""IREE crashes on a bitcast between types of different widths at a dynamic size. The parts are shifted into place."""

import functools
from typing import Any

from jax.extend.mlir import ir
from jax.extend.mlir.dialects import stablehlo

from harness.ir.rewrites import Fault, _edit
from harness.ir.rewrites._tensor import Tensor, iota

MENDS = Fault.REFUSAL
MARKS = ("stablehlo.bitcast_convert",)
NEEDS = ("dynamic-reshape",)


def rewrite(module: Any) -> bool:
    return _edit.replace_each(module, MARKS, _by_shifts)


def _by_shifts(bitcast: Any) -> list[Tensor] | None:
    (operand,), (result,) = _edit.operands(bitcast), _edit.results(bitcast)
    if not _edit.is_dynamic(bitcast) or operand.rank == result.rank or isinstance(operand.element, ir.ComplexType):
        return None
    bits = _as(operand, ir.IntegerType.get_signless(operand.element.width))
    integer = ir.IntegerType.get_signless(result.element.width)
    return [_as(_joined(bits, integer) if result.rank < operand.rank else _split(bits, integer), result.element)]


def _as(tensor: Tensor, element: Any) -> Tensor:
    """The same bits in another type of the same width."""
    if isinstance(tensor.element, ir.IntegerType) and isinstance(element, ir.IntegerType):
        return tensor.convert(element)
    return Tensor(stablehlo.bitcast_convert(tensor.type_with(element), tensor.value))


def _joined(parts: Tensor, wide: Any) -> Tensor:
    """The first part along the last axis gives the lowest bits."""
    width, axis = parts.element.width, parts.rank - 1
    widened = parts.convert(wide) & (2**width - 1)
    shifted = [
        widened.section(axis, position).apply(stablehlo.shift_left, position * width)
        for position in range(wide.width // width)
    ]
    return functools.reduce(Tensor.__or__, shifted).reshape(parts.shape[:axis])


def _split(whole: Tensor, narrow: Any) -> Tensor:
    shape = [*whole.shape, whole.element.width // narrow.width]
    shifts = (iota(shape, whole.rank) * narrow.width).convert(whole.element)
    return whole.broadcast(shape, range(whole.rank)).apply(stablehlo.shift_right_logical, shifts).convert(narrow)
