"""IREE refuses most layouts of a scatter, and writes an update that is out of range outside the buffer.

Every layout becomes the one that it gets right, whole rows of a matrix. The operand's last axes, as far as each update
covers them, are the columns, and its other axes are the rows. As in XLA, a window is dropped whole if any of it is out
of range. The work is proportional to the updates, as the operand is only reshaped.
"""

from dataclasses import dataclass
from typing import Any

from jax.extend.mlir import ir
from jax.extend.mlir.dialects import stablehlo

from harness.ir.rewrites import Fault, _edit, _in_place
from harness.ir.rewrites._origins import Origins
from harness.ir.rewrites._ranges import surely_within
from harness.ir.rewrites._rows import none_if_empty, scatter_in_range, scatter_or_drop, scatter_together
from harness.ir.rewrites._tensor import Size, Tensor, as_tensor, iota, product

MENDS = Fault.WRONG_RESULT
MARKS = ("stablehlo.scatter",)
NEEDS = (
    *_in_place.GUARDS,
    "dynamic-control-flow",
    "dynamic-gather",
    "dynamic-reshape",
    "gather-clamp",
)


def rewrite(module: Any) -> bool:
    origins = Origins(module)
    # IREE fuses a slice with the scatter into it, and then cannot compile the two.
    into_slices = [each for each in _edit.find(module, MARKS) if origins.may_be_a_slice(each.operands[0])]
    for scatter in into_slices:
        _edit.replace_operand(scatter, 0, _in_place.copied)
    return _edit.replace_each(module, MARKS, _by_rows) or bool(into_slices)


@dataclass(frozen=True)
class _Layout:
    numbers: Any
    operand: Tensor
    indices: Tensor
    updates: Tensor

    @property
    def windows(self) -> dict[int, int]:
        """For each axis of the operand along which a window extends, the updates' axis that does."""
        absent = {*self.numbers.inserted_window_dims, *self.numbers.input_batching_dims}
        axes = [axis for axis in range(self.operand.rank) if axis not in absent]
        return dict(zip(axes, self.numbers.update_window_dims, strict=True))

    @property
    def indexed(self) -> list[int]:
        return list(self.numbers.scattered_dims_to_operand_dims)

    @property
    def batch_axes(self) -> list[int]:
        """The updates' axes that run over the indices."""
        return [axis for axis in range(self.updates.rank) if axis not in self.numbers.update_window_dims]

    @property
    def row_rank(self) -> int:
        """How many of the operand's axes make up the rows."""
        rank = self.operand.rank
        while rank - 1 in self.windows and rank - 1 not in self.indexed:
            size = self.operand.declared_shape[rank - 1]
            if size is None or size != self.updates.declared_shape[self.windows[rank - 1]]:
                break
            rank -= 1
        return rank

    def largest_start(self, axis: int) -> Size:
        return self.operand.size(axis) - (self.updates.size(self.windows[axis]) if axis in self.windows else 1)

    def is_in_range(self) -> bool:
        if not (self.operand.is_static and self.updates.is_static):
            return False
        largest: list[Any] = [self.largest_start(axis) for axis in self.indexed]
        return surely_within(self.indices, self.numbers.index_vector_dim, largest)

    def is_by_rows(self) -> bool:
        leading = list(range(self.row_rank))
        is_one_or_a_list = self.batch_axes in ([], [0]) and self.numbers.index_vector_dim == self.indices.rank - 1
        return bool(leading) and is_one_or_a_list and self.indexed == self.numbers.inserted_window_dims == leading


def _by_rows(scatter: Any) -> list[Tensor] | None:
    count = len(scatter.results)
    given, combine = _edit.operands(scatter), _edit.on_bits(scatter.regions[0])
    inputs, indices, updates = given[:count], given[count], given[count + 1 :]
    numbers = stablehlo.ScatterDimensionNumbers(scatter.attributes["scatter_dimension_numbers"])
    layout = _Layout(numbers, inputs[0], indices, updates[0])
    if 0 in (*inputs[0].declared_shape, *updates[0].declared_shape):
        return inputs
    if count > 1 and not _edit.is_elementwise(scatter.regions[0]):
        return None
    in_range = layout.is_in_range()
    elements = [result.element for result in _edit.results(scatter)]  # the combiner may be wider than the operands
    if in_range and layout.is_by_rows() and elements == [inputs[0].element]:
        return None

    shape = inputs[0].shape
    rows = _row_numbers(layout)
    width = product(shape[layout.row_rank :])
    columns = [] if width == 1 else [width]
    height, order = product(shape[: layout.row_rank]), [*layout.batch_axes, *numbers.update_window_dims]
    matrices, new_rows = [], []
    for operand, update, element in zip(inputs, updates, elements, strict=True):
        matrices.append(operand.convert(element).signless().reshape([height, *columns]))
        new_rows.append(update.convert(element).signless().transpose(order).reshape([rows.size(0), *columns]))

    rows, *new_rows = (none_if_empty(matrices[0], each) for each in (rows, *new_rows))
    if count > 1:
        updated = scatter_together(matrices, rows, new_rows, combine)
    elif in_range:
        is_unique = "unique_indices" in scatter.attributes and scatter.attributes["unique_indices"].value
        updated = [scatter_in_range(matrices[0], rows, new_rows[0], combine, is_unique)]
    else:
        updated = [scatter_or_drop(matrices[0], rows, new_rows[0], combine)]
    return [_reshaped(matrix, shape).convert(element) for matrix, element in zip(updated, elements, strict=True)]


def _reshaped(matrix: Tensor, shape: list[Size]) -> Tensor:
    """IREE refuses a reshape that two like conversions read, as they often do a mask."""
    is_a_mask = isinstance(matrix.element, ir.IntegerType) and matrix.element.width == 1
    return _in_place.copied(matrix.reshape(shape)) if is_a_mask and matrix.rank != len(shape) else matrix.reshape(shape)


def _row_numbers(layout: _Layout) -> Tensor:
    """The operand's row for each row of the updates, or -1 to drop it."""
    numbers, row_shape = layout.numbers, layout.operand.shape[: layout.row_rank]
    strides = [product(row_shape[axis + 1 :]) for axis in range(layout.row_rank)]
    batch = [layout.updates.size(axis) for axis in layout.batch_axes]
    indices, vector_axis = layout.indices.as_index(), numbers.index_vector_dim

    first = as_tensor(0).broadcast(batch, [])
    fits = first >= 0
    for component, axis in enumerate(layout.indexed):
        start = indices if vector_axis == indices.rank else indices.section(vector_axis, component).reshape(batch)
        fits &= (start >= 0) & (start <= layout.largest_start(axis))
        first += start * strides[axis]
    for axis, indices_axis in zip(numbers.input_batching_dims, numbers.scatter_indices_batching_dims, strict=True):
        first += iota(batch, indices_axis - (indices_axis > vector_axis)) * strides[axis]

    windows = {axis: layout.updates.size(own) for axis, own in layout.windows.items() if axis < layout.row_rank}
    shape, batch_axes = [*batch, *windows.values()], range(len(batch))
    rows = first.broadcast(shape, batch_axes)
    for position, axis in enumerate(windows, len(batch)):
        rows += iota(shape, position) * strides[axis]
    return fits.broadcast(shape, batch_axes).where(rows, -1).reshape([product(shape)])
