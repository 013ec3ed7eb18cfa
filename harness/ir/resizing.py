"""Edits that change the shapes in a StableHLO module."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from jax.extend.mlir import refine_polymorphic_shapes

from harness.core.errors import UsageError
from harness.ir import mlir
from harness.ir.edits import opened, verified
from harness.ir.mlir import ir

# These state their result's shape. That of any other op follows from its operands.
_STATE_THEIR_SHAPE = {f"stablehlo.{name}" for name in ("broadcast_in_dim", "constant", "iota", "reshape")}
_SIZE_ATTRIBUTES = ("limit_indices", "slice_sizes", "fft_length")


@dataclass(frozen=True)
class Resize:
    """Every dimension of one size, or only those at one axis, becomes smaller."""

    old: int
    new: int
    axis: int | None = None
    start: int = 0  # where the part of the data that is kept begins

    def shape(self, shape: Sequence[int]) -> list[int]:
        return [self.new if size == self.old and self.axis in (None, i) else size for i, size in enumerate(shape)]

    def crop(self, array: np.ndarray, declared: Sequence[int]) -> np.ndarray:
        pairs = zip(declared, self.shape(declared), strict=True)
        window = (slice(None) if old == new else slice(self.start, self.start + new) for old, new in pairs)
        return np.array(array[tuple(window)])


def _values(module: Any) -> Iterator[Any]:
    for operation in mlir.walk(module.operation):
        arguments = [value for region in operation.regions for block in region.blocks for value in block.arguments]
        yield from (each for each in (*arguments, *operation.results) if isinstance(each.type, ir.RankedTensorType))


def shapes(text: str) -> list[list[int]]:
    """That of every value. A dynamic size is negative."""
    with mlir.parsed(text) as module:
        return [list(value.type.shape) for value in _values(module)]


def is_dynamic(text: str) -> bool:
    return "?" in text and any(size < 0 for shape in shapes(text) for size in shape)


def argument_shapes(text: str) -> list[list[int]]:
    with opened(text) as (_, main):
        return [list(argument.type.shape) for argument in mlir.entry_block(main).arguments]


def _set_shape(value: Any, shape: Sequence[int]) -> None:
    value.set_type(ir.RankedTensorType.get(list(shape), value.type.element_type))


def resized(text: str, resize: Resize) -> str:
    """Raises UsageError if no valid module comes of it."""
    with opened(text) as (module, main):
        for operation in mlir.walk(module.operation):
            _resize_attributes(operation, resize)
        for value in _values(module):
            _set_shape(value, resize.shape(value.type.shape))
        for function in mlir.functions(module).values():
            mlir.refresh_function_type(function)
        try:
            return verified(module)
        except UsageError:  # some sizes follow from the changed ones, as a convolution's do
            for operation in mlir.children(main):
                for result in operation.results if operation.name not in _STATE_THEIR_SHAPE else ():
                    if isinstance(result.type, ir.RankedTensorType):
                        _set_shape(result, [ir.ShapedType.get_dynamic_size()] * result.type.rank)
            mlir.refresh_function_type(main)
            return _refined(module)


def _resize_attributes(operation: Any, resize: Resize) -> None:
    for name in _SIZE_ATTRIBUTES:
        if name in operation.attributes:
            sizes = list(ir.DenseI64ArrayAttr(operation.attributes[name]))
            operation.attributes[name] = ir.DenseI64ArrayAttr.get(resize.shape(sizes))
    if operation.name != "stablehlo.constant":
        return
    old = operation.results[0].type
    if resize.shape(old.shape) != list(old.shape):
        operation.attributes["value"] = mlir.dense_attribute(resize.crop(mlir.constant_array(operation), old.shape))


def specialised(text: str, given: Sequence[Sequence[int]]) -> str:
    """The module for arguments of these shapes, with no dynamic size left. Raises UsageError if that fails."""
    if not is_dynamic(text):
        return text
    with opened(text) as (module, main):
        for argument, shape in zip(mlir.entry_block(main).arguments, given, strict=True):
            # Its users still expect the dynamic type, until the refinement reaches them.
            with ir.InsertionPoint.at_block_begin(mlir.entry_block(main)):
                cast = ir.Operation.create("stablehlo.convert", [argument.type], [argument])
            argument.replace_all_uses_except(cast.result, cast)
            _set_shape(argument, shape)
        mlir.refresh_function_type(main)
        return _refined(module)


def _refined(module: Any) -> str:
    text = verified(module).encode()
    try:
        bytecode = refine_polymorphic_shapes(text, enable_shape_assertions=True, validate_static_shapes=True)
    except Exception as error:
        raise UsageError(f"its shapes cannot be made static: {str(error)[:300]}") from None
    with mlir.parsed(bytecode) as static:
        return verified(static)
