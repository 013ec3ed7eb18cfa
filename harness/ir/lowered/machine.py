"""Runs blocks of ops, one op at a time. What each op does is registered with `runs`."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from iree.compiler import ir

from harness.core import dtypes

_MOST_STEPS = 100_000
_UNWRITTEN = 0xA5  # unlike zeros, no device is likely to give this too


class Undecided(Exception):
    """This IR cannot be run here, or has no one meaning. The message says why."""


Handler = Callable[..., Any]  # from the machine, the op and its operands to its result, or to a list of several
_HANDLERS: dict[str, Handler] = {}


def runs(*names: str) -> Callable[[Handler], Handler]:
    def register(handler: Handler) -> Handler:
        _HANDLERS.update(dict.fromkeys(names, handler))
        return handler

    return register


class Machine:
    def __init__(self, module: Any) -> None:
        self.module = module
        self.values: dict[Any, Any] = {}
        self.globals: dict[str, Any] = {}
        self.position: Sequence[int] = ()  # of the loop nest that is running
        self.bindings: Sequence[np.ndarray] = ()  # the bytes that the running dispatch was given
        self.constants: Sequence[Any] = ()  # its other arguments
        self.spans: list[tuple[np.ndarray, bool]] = []  # what it has taken of those bytes, and whether to write
        self._steps = 0

    def run(self, region: Any, arguments: Sequence[Any] = ()) -> list[Any]:
        """Returns the operands of the region's terminator."""
        if len(region.blocks) != 1:
            raise Undecided("it has branches between blocks")
        block = region.blocks[0]
        self.values.update(zip(block.arguments, arguments, strict=True))
        *body, end = (each.operation for each in block.operations)
        for operation in body:
            self.step(operation)
        return [self.values[each] for each in end.operands]

    def step(self, operation: Any) -> None:
        self._steps += 1
        if self._steps > _MOST_STEPS:
            raise Undecided("it takes too many steps")
        is_a_loop_nest = operation.name.startswith("linalg.") and len(operation.regions)
        handler = _HANDLERS.get("linalg.generic" if is_a_loop_nest else operation.name)
        if handler is None:
            raise Undecided(f"the harness cannot run {operation.name}")
        found = handler(self, operation, *(self.values[each] for each in operation.operands))
        if len(operation.results):
            self.values.update(zip(operation.results, found if isinstance(found, list) else [found], strict=True))

    def symbol(self, reference: Any) -> Any:
        """The op of a name such as @executable::@variant::@export."""
        found = self.module.operation
        for name in ir.SymbolRefAttr(reference).value:
            found = member(found, name)
        return found


def members(parent: Any) -> list[Any]:
    return [each.operation for each in parent.regions[0].blocks[0].operations]


def member(parent: Any, name: str) -> Any:
    return next(
        each for each in members(parent) if "sym_name" in each.attributes and each.attributes["sym_name"].value == name
    )


def dtype_of(declared: Any) -> np.dtype:
    name = str(getattr(declared, "element_type", declared))
    dtype = np.dtype(np.int64) if name == "index" else dtypes.from_mlir_name(name.replace("ui", "i"))
    if dtype.kind != "b" and dtypes.bits(dtype) < 8:
        raise Undecided(f"the harness cannot hold {name}")
    return dtype


def shape_of(declared: Any, dynamic: Iterable[Any] = ()) -> list[int]:
    given = iter(dynamic)
    return [int(next(given)) if ir.ShapedType.is_dynamic_size(size) else size for size in declared.shape]


def unwritten(shape: Sequence[int], dtype: Any = np.uint8) -> np.ndarray:
    return np.full(math.prod(shape) * np.dtype(dtype).itemsize, _UNWRITTEN, np.uint8).view(dtype).reshape(shape)


def groups(operation: Any, operands: Sequence[Any]) -> list[Sequence[Any]]:
    """The operands of an op that has several lists of them."""
    given = iter(operands)
    return [[next(given) for _ in range(count)] for count in operation.attributes["operandSegmentSizes"]]


def mixed(operation: Any, name: str, dynamic: Iterator[Any]) -> list[int]:
    """A list of numbers, some of which are operands."""
    return [int(next(dynamic)) if ir.ShapedType.is_dynamic_size(each) else each for each in operation.attributes[name]]


def within(array: np.ndarray, starts: Sequence[Any], sizes: Sequence[int], strides: Sequence[int] = ()) -> np.ndarray:
    """A view. Unlike NumPy's own slices, it refuses to reach outside the array."""
    steps = strides or [1] * len(sizes)
    cuts = [slice(int(at), int(at) + size * step, step) for at, size, step in zip(starts, sizes, steps, strict=True)]
    index: tuple[Any, ...] = (*cuts, ...)  # the dots make a view even of a scalar
    part = array[index]
    if list(part.shape) != list(sizes) or any(at < 0 for at in starts):
        raise Undecided("it reaches outside an array")
    return part


def affine(expression: Any, dimensions: Sequence[Any], symbols: Sequence[Any] = ()) -> int:
    match expression:
        case ir.AffineDimExpr():
            return int(dimensions[expression.position])
        case ir.AffineSymbolExpr():
            return int(symbols[expression.position])
        case ir.AffineConstantExpr():
            return int(expression.value)
    left, right = (affine(each, dimensions, symbols) for each in (expression.lhs, expression.rhs))
    match expression:
        case ir.AffineAddExpr():
            return left + right
        case ir.AffineMulExpr():
            return left * right
        case ir.AffineModExpr():
            return left % right
    return left // right if isinstance(expression, ir.AffineFloorDivExpr) else -(-left // right)
