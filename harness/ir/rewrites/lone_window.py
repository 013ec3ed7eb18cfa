"""IREE refuses a strided window that fits only once along an axis and leaves elements over, as 2×2 pooling of 3 rows.

A convolution is refused likewise. What no window covers is cut off first.
"""

from typing import Any, NamedTuple

import numpy as np
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import stablehlo

from harness.ir import mlir
from harness.ir.rewrites import Fault, _edit

MENDS = Fault.REFUSAL
MARKS = ("stablehlo.reduce_window", "stablehlo.convolution")
NEEDS = ("dynamic-pad",)


class _Axis(NamedTuple):
    """One along which the window moves."""

    of_input: int
    of_result: int
    length: int | None
    dilation: int
    base_dilation: int


def rewrite(module: Any) -> bool:
    changed = False
    for operation in _edit.find(module, MARKS):
        with ir.InsertionPoint(operation), operation.location:
            for number, axis in enumerate(axes := _axes(operation)):
                changed |= _cut_to_one_window(operation, axis, number, len(axes))
    return changed


def _axes(operation: Any) -> list[_Axis]:
    if operation.name == "stablehlo.reduce_window":
        lengths: list[Any] = _edit.integers(operation, "window_dimensions")
        inputs = results = list(range(len(lengths)))
        names = ("window_dilations", "base_dilations")
    else:
        numbers = stablehlo.ConvDimensionNumbers(operation.attributes["dimension_numbers"])
        lengths = [_edit.operands(operation)[1].declared_shape[axis] for axis in numbers.kernel_spatial_dimensions]
        inputs, results = numbers.input_spatial_dimensions, numbers.output_spatial_dimensions
        names = ("rhs_dilation", "lhs_dilation")
    dilations = (_edit.integers(operation, name, [1] * len(lengths)) for name in names)
    return list(map(_Axis, inputs, results, lengths, *dilations))


def _cut_to_one_window(operation: Any, axis: _Axis, number: int, count: int) -> bool:
    given, results = _edit.operands(operation), _edit.results(operation)
    size = given[0].declared_shape[axis.of_input]
    if not (size and axis.length and axis.base_dilation == results[0].declared_shape[axis.of_result] == 1):
        return False
    padding = np.array(_edit.integers(operation, "padding", [0, 0] * count), np.int64).reshape(count, 2)
    low, high = padding[number].tolist()
    end = (axis.length - 1) * axis.dilation + 1 - low  # of the window, counted from the first element
    if not 0 < end < size + high:
        return False
    for position in range(len(results) if end < size else 0):
        operation.operands[position] = given[position].pad(0, {axis.of_input: (0, end - size, 0)}).value
    padding[number, 1] = max(0, end - size)
    operation.attributes["padding"] = mlir.dense_attribute(padding)
    return True
