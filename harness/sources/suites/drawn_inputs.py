"""Inputs for a module that comes with none, drawn from its signature."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from harness.core import dtypes
from harness.core.errors import UsageError
from harness.core.inputs import check_input_size, input_sets
from harness.core.spec import Spec
from harness.ir import mlir, resizing
from harness.ir.interface import Interface

_EQUAL_SIZES = (5, 16, 12, 8, 6, 3, 2, 32, 64, 128, 256, 1)
_MIXED_SIZES = (4, 8, 5, 2, 3, 12)
_MOST_TRIES = 230
_DYNAMIC_CALLS = 2
_INDEXING = {f"stablehlo.{name}" for name in ("gather", "scatter", "dynamic_slice", "dynamic_update_slice")}
_DIVIDING = {"stablehlo.divide", "stablehlo.remainder"}


def drawn_inputs(module: str, seed: int, memory_limit: int) -> list[list[np.ndarray]]:
    """Those of each call of @main. Raises UsageError if the module takes none of the sizes that are tried."""
    interface, sets, refusal = Interface(module), [], None
    for shapes in itertools.islice(_shapes_to_try(interface), _MOST_TRIES):
        try:
            static = resizing.specialised(module, shapes)
        except UsageError as error:
            refusal = refusal or error
            continue
        bounds = _integer_bounds(static)
        specs = [_spec(each.dtype, shape, bounds) for each, shape in zip(interface.inputs, shapes, strict=True)]
        check_input_size(specs, {}, memory_limit)
        sets.append(input_sets(specs, {}, seed)[0])
        if len(sets) == _DYNAMIC_CALLS:
            break
    if not sets:
        raise UsageError(f"it takes none of the dynamic sizes that were tried ({refusal})")
    return sets


def _shapes_to_try(interface: Interface) -> Iterator[list[tuple[int, ...]]]:
    """A signature does not say which dynamic sizes belong together, so at first they are all the same."""
    count = sum(each.shape.count(None) for each in interface.inputs)
    equal = dict.fromkeys((size,) * count for size in _EQUAL_SIZES)
    mixed = (sizes for sizes in itertools.product(_MIXED_SIZES, repeat=count) if sizes not in equal)
    for sizes in map(iter, itertools.chain(equal, mixed)):
        yield [tuple(next(sizes) if size is None else size for size in each.shape) for each in interface.inputs]


def _spec(dtype: np.dtype, shape: tuple[int, ...], bounds: tuple[int, int] | None) -> Spec:
    if bounds is None or dtypes.kind(dtype) not in "iu":
        return Spec(dtype, shape)
    return Spec(dtype, shape, (bounds[0], min(bounds[1], dtypes.integer_limits(dtype)[1])))


def _integer_bounds(module: str) -> tuple[int, int] | None:
    """An integer may be an index or a divisor, and its author may have promised that it is a valid one."""
    with mlir.parsed(module, may_grow=False) as parsed:
        operations = list(mlir.walk(parsed.operation))
        sizes = [size for op in operations if op.name in _INDEXING for size in op.operands[0].type.shape if size > 1]
        low = int(any(op.name in _DIVIDING and _is_integer(op.results[0]) for op in operations))
    return (low, min(sizes, default=101) - 1) if sizes or low else None


def _is_integer(value: Any) -> bool:
    return isinstance(value.type.element_type, mlir.ir.IntegerType)
