"""IREE lowers a convolution at a dynamic size only if that is its batch, and it is neither grouped nor transposed.

The input is padded and dilated first. The rest is one loop nest, in which the groups are a loop of their own.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from jax.extend.mlir import ir
from jax.extend.mlir.dialects import stablehlo

from harness.ir.rewrites import Fault, _edit
from harness.ir.rewrites._linalg import Place, sum_of_products
from harness.ir.rewrites._tensor import Size, Tensor, entries, window_count

MENDS = Fault.REFUSAL
MARKS = ("stablehlo.convolution", "stablehlo.dynamic_conv")
NEEDS = ("dynamic-pad", "dynamic-reshape")


def rewrite(module: Any) -> bool:
    return _edit.replace_each(module, MARKS, _as_loop_nest)


@dataclass(frozen=True)
class _Window:
    """Each list has an entry for each spatial axis."""

    strides: Sequence[int]
    input_dilations: Sequence[int]
    kernel_dilations: Sequence[int]
    are_reversed: Sequence[int]
    lows: Sequence[Size]
    highs: Sequence[Size]


def _window(convolution: Any, count: int) -> _Window:
    lists = [_edit.integers(convolution, name, [1] * count) for name in ("window_strides", "lhs_dilation")]
    dilations = _edit.integers(convolution, "rhs_dilation", [1] * count)
    given = _edit.operands(convolution)[2:]
    padding: Sequence[Size] = entries(*given) if given else _edit.integers(convolution, "padding", [0, 0] * count)
    are_reversed = _edit.integers(convolution, "window_reversal", [0] * count)
    return _Window(lists[0], lists[1], dilations, are_reversed, padding[::2], padding[1::2])


def _as_loop_nest(convolution: Any) -> list[Tensor] | None:
    numbers = stablehlo.ConvDimensionNumbers(convolution.attributes["dimension_numbers"])
    feature_groups, batch_groups = (convolution.attributes[f"{of}_group_count"].value for of in ("feature", "batch"))
    groups = feature_groups * batch_groups  # at most one of them is over 1
    if convolution.name == "stablehlo.convolution" and (
        not _edit.is_dynamic(convolution) or (groups == 1 and _is_plain(convolution, numbers))
    ):
        return None
    (images, kernel), (result,) = _edit.operands(convolution)[:2], _edit.results(convolution)
    window = _window(convolution, result.rank - 2)

    # The loops are the result's axes, with one for the groups before its features. Then come those that are summed.
    feature = numbers.output_feature_dimension
    is_grouped = groups > 1
    loop_of = [axis + (is_grouped and axis >= feature) for axis in range(result.rank)]
    *taps, channel = range(result.rank + is_grouped, 2 * result.rank + is_grouped - 1)
    in_images: dict[int, Place] = {
        numbers.input_batch_dimension: loop_of[numbers.output_batch_dimension],
        numbers.input_feature_dimension: channel,
    }
    in_kernel: dict[int, Place] = {
        numbers.kernel_output_feature_dimension: loop_of[feature],
        numbers.kernel_input_feature_dimension: channel,
    }
    images = _padded(images.signless(), numbers.input_spatial_dimensions, window).convert(images.element)
    shape: dict[int, Size] = {
        numbers.output_batch_dimension: images.size(numbers.input_batch_dimension) // batch_groups,
        feature: kernel.size(numbers.kernel_output_feature_dimension),
    }
    spatial = (numbers.input_spatial_dimensions, numbers.kernel_spatial_dimensions, numbers.output_spatial_dimensions)
    for number, (of_images, of_kernel, of_result) in enumerate(zip(*spatial, strict=True)):
        stride, dilation = window.strides[number], window.kernel_dilations[number]
        in_images[of_images] = {loop_of[of_result]: stride, taps[number]: dilation}
        in_kernel[of_kernel] = taps[number]
        shape[of_result] = window_count(images.size(of_images), kernel.size(of_kernel), stride, dilation)
        if window.are_reversed[number]:
            kernel = Tensor(stablehlo.reverse(kernel.signless().value, [of_kernel])).convert(kernel.element)

    sizes = [shape[axis] if size is None else size for axis, size in enumerate(result.declared_shape)]
    places = [[each[axis] for axis in range(result.rank)] for each in (in_images, in_kernel)]
    if not is_grouped:
        return [sum_of_products(images, kernel, places, sizes, result.element)]
    grouped_axis = numbers.input_feature_dimension if feature_groups > 1 else numbers.input_batch_dimension
    images = images.reshape(_in_groups(images.shape, grouped_axis, groups))
    kernel = kernel.reshape(_in_groups(kernel.shape, numbers.kernel_output_feature_dimension, groups))
    places[0].insert(grouped_axis, feature)
    places[1].insert(numbers.kernel_output_feature_dimension, feature)
    return [sum_of_products(images, kernel, places, _in_groups(sizes, feature, groups), result.element).reshape(sizes)]


def _is_plain(convolution: Any, numbers: Any) -> bool:
    """Whether only the batch is dynamic, and the window is one for which IREE has a lowering."""
    images, kernel = _edit.operands(convolution)
    sizes = [size for axis, size in enumerate(images.declared_shape) if axis != numbers.input_batch_dimension]
    if None in sizes or not kernel.is_static or not 1 <= images.rank - 2 <= 3:
        return False
    is_cut = min(_edit.integers(convolution, "padding", [0])) < 0
    is_transposed = max(_edit.integers(convolution, "lhs_dilation", [1])) > 1
    is_reversed = any(_edit.integers(convolution, "window_reversal"))
    return isinstance(images.element, ir.FloatType) and not (is_cut or is_transposed or is_reversed)


def _padded(images: Tensor, axes: Sequence[int], window: _Window) -> Tensor:
    amounts = zip(window.lows, window.highs, (each - 1 for each in window.input_dilations), strict=True)
    return images.pad(0, dict(zip(axes, amounts, strict=True)))


def _in_groups(shape: Sequence[Size], axis: int, groups: int) -> list[Size]:
    return [*shape[:axis], groups, shape[axis] // groups, *shape[axis + 1 :]]
