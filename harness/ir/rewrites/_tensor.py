"""Emits StableHLO in NumPy's manner, at the current insertion point and for static and dynamic shapes alike."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import stablehlo

from harness.core import dtypes
from harness.ir import mlir

Size: TypeAlias = "int | Tensor"  # a dynamic one is a scalar i32
Operand: TypeAlias = "float | Tensor"

LARGEST_INDEX = 2**31 - 1


class Tensor:
    """A value in the module. The other operand of an operator may be a scalar or a Python number."""

    def __init__(self, value: Any) -> None:
        self.value = value

    @property
    def element(self) -> Any:
        return self.value.type.element_type

    @property
    def rank(self) -> int:
        return int(self.value.type.rank)

    @property
    def is_static(self) -> bool:
        return bool(self.value.type.has_static_shape)

    @property
    def is_unsigned(self) -> bool:
        return str(self.element).startswith("ui")

    @property
    def declared_shape(self) -> list[int | None]:
        """None where a size is dynamic. Unlike `shape`, this emits nothing."""
        return [None if ir.ShapedType.is_dynamic_size(size) else size for size in self.value.type.shape]

    @property
    def shape(self) -> list[Size]:
        return [self.size(axis) for axis in range(self.rank)]

    def size(self, axis: int) -> Size:
        declared = self.declared_shape[axis]
        if declared is not None:
            return declared
        return Tensor(stablehlo.get_dimension_size(self.signless().value, axis))

    def type_with(self, element: Any) -> Any:
        return ir.RankedTensorType.get(self.value.type.shape, element)

    def convert(self, element: Any) -> "Tensor":
        return self if element == self.element else Tensor(stablehlo.convert(self.type_with(element), self.value))

    def signless(self) -> "Tensor":
        """The same bits in a type that MLIR's own dialects take. `convert` turns it back."""
        return self.convert(ir.IntegerType.get_signless(self.element.width)) if self.is_unsigned else self

    def as_index(self) -> "Tensor":
        """As i32. An integer that does not fit stays out of range on the same side."""
        fitting = self
        if self.element.width + self.is_unsigned > 32:
            fitting = self.minimum(LARGEST_INDEX) if self.is_unsigned else self.clamp(-1, LARGEST_INDEX)
        return fitting.convert(index_type())

    def lift(self, other: Operand) -> "Tensor":
        """`other` in this tensor's shape."""
        tensor = other if isinstance(other, Tensor) else scalar(other, self.element)
        return tensor if tensor.rank == self.rank else tensor.broadcast(self.shape, [])

    def broadcast(self, shape: Sequence[Size], axes: Sequence[int]) -> "Tensor":
        result = tensor_type(shape, self.element)
        if result.has_static_shape:
            return Tensor(stablehlo.broadcast_in_dim(result, self.value, list(axes)))
        source = self.signless()
        result = tensor_type(shape, source.element)
        spread = stablehlo.dynamic_broadcast_in_dim(result, source.value, vector(shape).value, list(axes))
        return Tensor(spread).convert(self.element)

    def reshape(self, shape: Sequence[Size]) -> "Tensor":
        result = tensor_type(shape, self.element)
        if result == self.value.type and self.declared_shape.count(None) <= 1 and 0 not in self.declared_shape:
            return self
        if result.has_static_shape and self.is_static:
            return Tensor(stablehlo.reshape(result, self.value))
        return Tensor(stablehlo.dynamic_reshape(result, self.value, vector(shape).value))

    def transpose(self, order: Sequence[int]) -> "Tensor":
        return self if list(order) == sorted(order) else Tensor(stablehlo.transpose(self.value, list(order)))

    def section(self, axis: int, position: int) -> "Tensor":
        """The slice of thickness 1 at a position along an axis."""
        if self.declared_shape[axis] == 1:
            return self
        shape = self.shape
        starts = [position if each == axis else 0 for each in range(self.rank)]
        limits = [*shape[:axis], position + 1, *shape[axis + 1 :]]
        strides = [1] * self.rank
        if all(isinstance(limit, int) for limit in limits):
            return Tensor(stablehlo.slice(self.value, starts, limits, strides))
        result = tensor_type([*shape[:axis], 1, *shape[axis + 1 :]], self.element)
        bounds = [vector(each).value for each in (starts, limits, strides)]
        return Tensor(stablehlo.real_dynamic_slice(result, self.value, *bounds))

    def pad(self, filler: Operand, amounts: Mapping[int, tuple[Size, Size, Size]]) -> "Tensor":
        """By axis: before, after and between the elements. At a dynamic size the rewrite needs `dynamic-pad`."""
        every = [amounts.get(axis, (0, 0, 0)) for axis in range(self.rank)]
        if all(each == (0, 0, 0) for each in every):
            return self
        value = (filler if isinstance(filler, Tensor) else scalar(filler, self.element)).value
        lists = list(zip(*every, strict=True))
        if self.is_static and all(isinstance(amount, int) for each in every for amount in each):
            return Tensor(stablehlo.pad(self.value, value, *map(list, lists)))
        result = tensor_type(list(map(padded_size, self.shape, *lists)), self.element)
        return Tensor(stablehlo.dynamic_pad(result, self.value, value, *(vector(each).value for each in lists)))

    def where(self, if_true: "Tensor", if_false: Operand) -> "Tensor":
        chosen = self.lift(if_true)
        return Tensor(stablehlo.select(self.value, chosen.value, chosen.lift(if_false).value))

    def compare(self, direction: str, other: Operand) -> "Tensor":
        attribute = stablehlo.ComparisonDirectionAttr.get(direction)
        return Tensor(stablehlo.compare(self.value, self.lift(other).value, attribute))

    def apply(self, op: Any, *others: Operand) -> "Tensor":
        return Tensor(op(self.value, *(self.lift(other).value for other in others)))

    def minimum(self, other: Operand) -> "Tensor":
        return self.apply(stablehlo.minimum, other)

    def maximum(self, other: Operand) -> "Tensor":
        return self.apply(stablehlo.maximum, other)

    def clamp(self, low: Operand, high: Operand) -> "Tensor":
        return self.minimum(high).maximum(low)

    def __add__(self, other: Operand) -> "Tensor":
        return self.apply(stablehlo.add, other)

    def __sub__(self, other: Operand) -> "Tensor":
        return self.apply(stablehlo.subtract, other)

    def __rsub__(self, other: Operand) -> "Tensor":
        return self.lift(other) - self

    def __mul__(self, other: Operand) -> "Tensor":
        return self.apply(stablehlo.multiply, other)

    def __floordiv__(self, other: Operand) -> "Tensor":
        """For integers that are not negative."""
        return self.apply(stablehlo.divide, other)

    def __rfloordiv__(self, other: Operand) -> "Tensor":
        return self.lift(other) // self

    def __and__(self, other: Operand) -> "Tensor":
        return self.apply(stablehlo.and_, other)

    def __or__(self, other: Operand) -> "Tensor":
        return self.apply(stablehlo.or_, other)

    def __neg__(self) -> "Tensor":
        return self.apply(stablehlo.negate)

    def __invert__(self) -> "Tensor":
        return self.apply(stablehlo.not_)

    def __lt__(self, other: Operand) -> "Tensor":
        return self.compare("LT", other)

    def __le__(self, other: Operand) -> "Tensor":
        return self.compare("LE", other)

    def __gt__(self, other: Operand) -> "Tensor":
        return self.compare("GT", other)

    def __ge__(self, other: Operand) -> "Tensor":
        return self.compare("GE", other)

    __radd__ = __add__
    __rmul__ = __mul__


def index_type() -> Any:
    return ir.IntegerType.get_signless(32)


def tensor_type(shape: Sequence[Size], element: Any) -> Any:
    dynamic = ir.ShapedType.get_dynamic_size()
    return ir.RankedTensorType.get([size if isinstance(size, int) else dynamic for size in shape], element)


def scalar(number: float, element: Any) -> Tensor:
    if isinstance(element, ir.ComplexType):
        return Tensor(mlir.emit_constant(np.array(number, dtypes.from_mlir_name(str(element)))))
    value = (
        ir.FloatAttr.get(element, number) if isinstance(element, ir.FloatType) else ir.IntegerAttr.get(element, number)
    )
    return Tensor(stablehlo.constant(ir.DenseElementsAttr.get_splat(tensor_type([], element), value)))


def boolean(truth: bool) -> Tensor:
    return scalar(truth, ir.IntegerType.get_signless(1))


def as_tensor(size: Size) -> Tensor:
    return size if isinstance(size, Tensor) else scalar(size, index_type())


def at_least_zero(size: Size) -> Size:
    return max(size, 0) if isinstance(size, int) else size.maximum(0)


def smaller(size: Size, other: Size) -> Size:
    """Of two sizes, neither of which is negative."""
    if isinstance(size, int) and isinstance(other, int):
        return min(size, other)
    return 0 if 0 in (size, other) else as_tensor(size).minimum(other)


def product(sizes: Sequence[Size]) -> Size:
    total: Size = math.prod(size for size in sizes if isinstance(size, int))
    for size in sizes:
        if isinstance(size, Tensor):
            total = size if total == 1 else size * total
    return total


def vector(sizes: Sequence[Size]) -> Tensor:
    if all(isinstance(size, int) for size in sizes):
        return Tensor(mlir.emit_constant(np.array(sizes, np.int32)))
    return concatenate([as_tensor(size).reshape([1]) for size in sizes])


def entries(tensor: Tensor) -> list[Size]:
    """The elements of a small tensor of sizes, by rows. Those that are constant come as Python's integers."""
    source = mlir.defining_op(tensor.value)
    name = getattr(source, "name", "")
    if name == "stablehlo.constant":
        return [int(entry) for entry in mlir.constant_array(source).flat]
    if name == "stablehlo.reshape" or (name == "stablehlo.concatenate" and source.attributes["dimension"].value == 0):
        return [entry for part in source.operands for entry in entries(Tensor(part))]
    if tensor.rank == 0:
        return [tensor.as_index()]
    count = math.prod(tensor.value.type.shape)
    flat = tensor.reshape([count]).as_index()
    return [flat.section(0, position).reshape([]) for position in range(count)]


def concatenate(parts: Sequence[Tensor], axis: int = 0) -> Tensor:
    return Tensor(stablehlo.concatenate([part.value for part in parts], axis))


def iota(shape: Sequence[Size], axis: int) -> Tensor:
    result = tensor_type(shape, index_type())
    if result.has_static_shape:
        return Tensor(stablehlo.iota(result, axis))
    if len(shape) > 1:
        return iota([shape[axis]], 0).broadcast(shape, [axis])
    return Tensor(stablehlo.dynamic_iota(result, vector(shape).value, axis))


def padded_size(size: Size, low: Size, high: Size, interior: Size) -> Size:
    return at_least_zero(low + size + high + (0 if interior == 0 else at_least_zero(size - 1) * interior))


def window_count(size: Size, length: Size, stride: Size, dilation: Size) -> Size:
    """How many windows fit along an axis that is padded already."""
    return at_least_zero(size - padded_size(length, 0, 0, dilation - 1) + stride) // stride
