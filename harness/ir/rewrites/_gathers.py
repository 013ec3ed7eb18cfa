"""Reads, lowers and emits gathers."""

from typing import Any

from jax.extend.mlir.dialects import stablehlo

from harness.ir.rewrites import _edit
from harness.ir.rewrites._linalg import arith, element_at, generate, index, size_index, to_index
from harness.ir.rewrites._tensor import Tensor, entries, tensor_type, vector


def dimension_numbers(gather: Any) -> Any:
    return stablehlo.GatherDimensionNumbers(gather.attributes["dimension_numbers"])


def takes_rows(gather: Any) -> bool:
    """Whether it indexes the first axis alone. IREE has a short cut for that, and a general lowering for the rest."""
    numbers = dimension_numbers(gather)
    return bool(numbers.start_index_map == [0] and 0 in numbers.collapsed_slice_dims)


def by_elements(gather: Any) -> list[Tensor]:
    """Reads each element of the result from where the specification says, with the indices clamped."""
    given, (result,) = _edit.operands(gather), _edit.results(gather)
    operand, indices = given[0].signless(), given[1].as_index()
    slice_sizes = [index(size) for size in (entries(given[2]) if given[2:] else _edit.integers(gather, "slice_sizes"))]
    numbers = dimension_numbers(gather)
    vector_axis = numbers.index_vector_dim

    # Each axis of the result runs along an axis of the operand or an axis of the indices.
    absent = {*numbers.collapsed_slice_dims, *numbers.operand_batching_dims}
    sliced_axes = [axis for axis in range(operand.rank) if axis not in absent]
    along_operand = dict(zip(sliced_axes, numbers.offset_dims, strict=True))
    batch_axes = [axis for axis in range(result.rank) if axis not in numbers.offset_dims]
    along_indices = dict(zip([axis for axis in range(indices.rank) if axis != vector_axis], batch_axes, strict=True))
    sizes = {own: slice_sizes[axis] for axis, own in along_operand.items()}
    sizes |= {own: size_index(indices, axis) for axis, own in along_indices.items()}
    largest = [arith("subi", size_index(operand, axis), slice_sizes[axis]) for axis in numbers.start_index_map]

    def element(position: list[Any]) -> Any:
        source = [position[along_operand[axis]] if axis in along_operand else index(0) for axis in range(operand.rank)]
        for axis, paired in zip(numbers.operand_batching_dims, numbers.start_indices_batching_dims, strict=True):
            source[axis] = position[along_indices[paired]]
        for component, axis in enumerate(numbers.start_index_map):
            at = [index(component) if a == vector_axis else position[along_indices[a]] for a in range(indices.rank)]
            start = arith("maxsi", arith("minsi", to_index(element_at(indices, at)), largest[component]), index(0))
            source[axis] = arith("addi", source[axis], start)
        return element_at(operand, source)

    shape = [sizes[axis] for axis in range(result.rank)]
    return [generate(result.type_with(operand.element), shape, element).convert(result.element)]


def take(value: Tensor, positions: Tensor, axis: int = 0) -> Tensor:
    """The slices at a list of positions along an axis. Positions out of range are clamped."""
    numbers = stablehlo.GatherDimensionNumbers.get(
        offset_dims=[each for each in range(value.rank) if each != axis],
        collapsed_slice_dims=[axis],
        operand_batching_dims=[],
        start_indices_batching_dims=[],
        start_index_map=[axis],
        index_vector_dim=1,
    )
    shape = value.shape
    slice_sizes = [*shape[:axis], 1, *shape[axis + 1 :]]
    if value.is_static and positions.is_static:
        return Tensor(stablehlo.gather(value.value, positions.value, numbers, slice_sizes))
    result = tensor_type([*shape[:axis], positions.size(0), *shape[axis + 1 :]], value.element)
    sizes = vector(slice_sizes).value
    return Tensor(stablehlo.DynamicGatherOp(value.value, positions.value, sizes, numbers, results=[result]).result)
