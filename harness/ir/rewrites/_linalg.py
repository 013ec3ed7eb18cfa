"""Emits MLIR's own dialects, which IREE takes beside StableHLO and which know dynamic sizes better.

jaxlib's bindings lack `linalg` and `tensor`, so these ops are made by name and printed in the generic form.
Their types are signless: see `Tensor.signless`.
"""

import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from jax.extend.mlir import ir

from harness.ir.rewrites._tensor import Size, Tensor, scalar, tensor_type

# Where a loop nest reads along one axis: at a loop's counter, or at a sum of counters, each with its factor.
Place: TypeAlias = int | Mapping[int, int]


def emit(name: str, result: Any, *operands: Any, **attributes: Any) -> Any:
    return ir.Operation.create(name, [result], list(operands), attributes).result


def arith(name: str, *operands: Any) -> Any:
    """An op of the `arith` dialect whose result has the type of its last operand."""
    return emit(f"arith.{name}", operands[-1].type, *operands)


def index(size: Size) -> Any:
    if isinstance(size, int):
        return emit("arith.constant", ir.IndexType.get(), value=ir.IntegerAttr.get(ir.IndexType.get(), size))
    return to_index(element_at(size, []))


def to_index(integer: Any) -> Any:
    return emit("arith.index_cast", ir.IndexType.get(), integer)


def size_index(tensor: Tensor, axis: int) -> Any:
    return emit("tensor.dim", ir.IndexType.get(), tensor.value, index(axis))


def dynamic_sizes(tensor: Tensor) -> list[Any]:
    return [size_index(tensor, axis) for axis, size in enumerate(tensor.declared_shape) if size is None]


def with_sizes(tensor: Tensor, sizes: Sequence[Any]) -> Tensor:
    """Tells IREE the dynamic sizes that a tensor has."""
    return Tensor(emit("flow.tensor.tie_shape", tensor.value.type, tensor.value, *sizes)) if sizes else tensor


def element_at(tensor: Tensor, position: Sequence[Any]) -> Any:
    return emit("tensor.extract", tensor.element, tensor.value, *position)


def _empty(result: Any, sizes: Sequence[Any]) -> Tensor:
    return Tensor(
        emit("tensor.empty", result, *(size for axis, size in enumerate(sizes) if result.is_dynamic_dim(axis)))
    )


def filled(shape: Sequence[Size], number: Tensor) -> Tensor:
    """To start a sum from. Unlike a broadcast, IREE repeats this in each dispatch that uses it."""
    empty, element = _empty(tensor_type(shape, number.element), [index(size) for size in shape]), element_at(number, [])
    segments = {"operandSegmentSizes": ir.DenseI32ArrayAttr.get([1, 1])}
    fill = ir.Operation.create("linalg.fill", [empty.value.type], [element, empty.value], segments, regions=1)
    block = fill.regions[0].blocks.append(number.element, number.element)
    with ir.InsertionPoint(block):
        ir.Operation.create("linalg.yield", [], [block.arguments[0]])
    return Tensor(fill.result)


def generate(result: Any, sizes: Sequence[Any], element: Callable[[list[Any]], Any]) -> Tensor:
    """The tensor of that type and those sizes whose element at each position is what `element` emits for it."""
    empty = _empty(result, sizes)

    def body(_: Any) -> Any:
        loops = [ir.IntegerAttr.get(ir.IntegerType.get_signless(64), axis) for axis in range(result.rank)]
        return element([emit("linalg.index", ir.IndexType.get(), dim=loop) for loop in loops])

    return loop_nest([empty], [range(result.rank)], body)


def loop_nest(tensors: Sequence[Tensor], loops_of: Sequence[Sequence[Place]], body: Callable[..., Any]) -> Tensor:
    """A `linalg.generic` that updates the last tensor. `loops_of` gives the loop that runs over each axis of each."""
    count = len({loop for loops in loops_of for loop in loops if isinstance(loop, int)})
    maps = [ir.AffineMap.get(count, 0, list(map(_affine, loops))) for loops in loops_of]
    kinds = ["parallel" if loop in loops_of[-1] else "reduction" for loop in range(count)]
    attributes = {
        "indexing_maps": ir.ArrayAttr.get([ir.AffineMapAttr.get(each) for each in maps]),
        "iterator_types": ir.ArrayAttr.get([ir.Attribute.parse(f"#linalg.iterator_type<{kind}>") for kind in kinds]),
        "operandSegmentSizes": ir.DenseI32ArrayAttr.get([len(tensors) - 1, 1]),
    }
    values = [tensor.value for tensor in tensors]
    generic = ir.Operation.create("linalg.generic", [values[-1].type], values, attributes, regions=1)
    block = generic.regions[0].blocks.append(*(tensor.element for tensor in tensors))
    with ir.InsertionPoint(block):
        ir.Operation.create("linalg.yield", [], [body(*block.arguments)])
    return Tensor(generic.result)


def _affine(place: Place) -> Any:
    if isinstance(place, int):
        return ir.AffineDimExpr.get(place)
    return functools.reduce(operator.add, (_affine(loop) * factor for loop, factor in place.items()))


def sum_of_products(
    left: Tensor, right: Tensor, places: Sequence[Sequence[Place]], shape: Sequence[Size], element: Any
) -> Tensor:
    """The first loops are the result's axes, and the others are summed. `places` is for the two operands."""
    is_narrow_float = isinstance(element, ir.FloatType) and element.width < 32
    summed_in = ir.F32Type.get() if is_narrow_float else element  # XLA too sums these in f32
    zeros = filled(shape, scalar(0, summed_in).signless())
    tensors = [left.convert(summed_in).signless(), right.convert(summed_in).signless(), zeros]
    return loop_nest(tensors, [*places, range(len(shape))], _multiply_and_add).convert(element)


def _multiply_and_add(left: Any, right: Any, total: Any) -> Any:
    element = total.type
    if isinstance(element, ir.ComplexType):
        multiply, add = "complex.mul", "complex.add"
    elif isinstance(element, ir.FloatType):
        multiply, add = "arith.mulf", "arith.addf"
    else:
        multiply, add = ("arith.andi", "arith.ori") if element.width == 1 else ("arith.muli", "arith.addi")
    return emit(add, element, total, emit(multiply, element, left, right))


def extract_slice(source: Tensor, starts: Sequence[Size], shape: Sequence[Size]) -> Tensor:
    result = tensor_type(shape, source.element)
    return _slice_op("tensor.extract_slice", result, [source], starts, shape, [1] * source.rank)


def insert_slice(part: Tensor, whole: Tensor, starts: Sequence[Size], strides: Sequence[Size]) -> Tensor:
    return _slice_op("tensor.insert_slice", whole.value.type, [part, whole], starts, part.shape, strides)


def _slice_op(name: str, result: Any, tensors: Sequence[Tensor], *lists: Sequence[Size]) -> Tensor:
    operands, counts, attributes = [tensor.value for tensor in tensors], [1] * len(tensors), {}
    for key, sizes in zip(("static_offsets", "static_sizes", "static_strides"), lists, strict=True):
        dynamic = [index(size) for size in sizes if not isinstance(size, int)]
        operands += dynamic
        counts.append(len(dynamic))
        unknown = ir.ShapedType.get_dynamic_size()
        attributes[key] = ir.DenseI64ArrayAttr.get([size if isinstance(size, int) else unknown for size in sizes])
    return Tensor(emit(name, result, *operands, **attributes, operandSegmentSizes=ir.DenseI32ArrayAttr.get(counts)))
