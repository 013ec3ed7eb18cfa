"""IREE refuses most forms of `select_and_scatter`, the gradient of max pooling, and breaks ties wrongly in the rest.

A `reduce_window` finds the position that each window selects, and a scatter sends the source there.
"""

from typing import Any

from jax.extend.mlir.dialects import stablehlo

from harness.ir.rewrites import Fault, _edit, _in_place
from harness.ir.rewrites._rows import none_if_empty, scatter_or_drop
from harness.ir.rewrites._tensor import Tensor, as_tensor, iota, product, scalar

MENDS = Fault.WRONG_RESULT
MARKS = ("stablehlo.select_and_scatter",)
NEEDS = (*_in_place.GUARDS, "dynamic-pad", "dynamic-reduce-window", "dynamic-reshape")


def rewrite(module: Any) -> bool:
    return _edit.replace_each(module, MARKS, _in_two_steps)


def _in_two_steps(operation: Any) -> list[Tensor]:
    (operand, source, initial), (result,) = _edit.operands(operation), _edit.results(operation)
    size, count = product(operand.shape), product(source.shape)
    background = initial.convert(result.element).signless().broadcast([size], [])
    if 0 in (*operand.declared_shape, *source.declared_shape):
        return [background.reshape(operand.shape).convert(result.element)]
    positions = _selected(operation, operand.signless(), source).reshape([count])
    updates = source.convert(result.element).signless().reshape([count])
    positions, updates = (none_if_empty(background, each) for each in (positions, updates))
    scattered = scatter_or_drop(background, positions, updates, _edit.on_bits(operation.regions[1]))
    return [scattered.reshape(operand.shape).convert(result.element)]


def _selected(operation: Any, operand: Tensor, source: Tensor) -> Tensor:
    """The flat position for each window, or -1 for one that lies wholly in the padding."""
    ones = [1] * operand.rank
    window, strides = (_edit.integers(operation, name, ones) for name in ("window_dimensions", "window_strides"))
    lows = _edit.integers(operation, "padding", [0, 0] * operand.rank)[::2]
    # Up to the last window's end and no further: IREE refuses some reductions that leave elements over.
    amounts = {
        axis: (low, (source.size(axis) - 1) * strides[axis] + window[axis] - low - operand.size(axis), 0)
        for axis, low in enumerate(lows)
    }
    inputs = [operand, iota([product(operand.shape)], 0).reshape(operand.shape)]
    fillers = [scalar(0, operand.element), as_tensor(-1)]
    padded = [each.pad(filler, amounts).value for each, filler in zip(inputs, fillers, strict=True)]
    types = [source.type_with(each.element) for each in inputs]
    reduction = stablehlo.ReduceWindowOp(
        types, padded, [each.value for each in fillers], window, window_strides=strides
    )

    def choose(value: Tensor, position: Tensor, other_value: Tensor, other_position: Tensor) -> list[Tensor]:
        # `select` is asked about the earlier element first, in whichever order the two are reduced.
        is_earlier = position < other_position
        pair = [is_earlier.where(value, other_value), is_earlier.where(other_value, value)]
        (earlier_wins,) = _edit.apply_region(operation.regions[0], pair)
        wins = (other_position < 0) | ((position >= 0) & is_earlier.where(earlier_wins, ~earlier_wins))
        return [wins.where(value, other_value), wins.where(position, other_position)]

    _edit.fill_region(reduction.body, _edit.scalar_types(inputs * 2), choose)
    return Tensor(reduction.results[1])
