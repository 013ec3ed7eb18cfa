"""The ops that compute: numbers, tensors, vectors, memory and loops. A memref is a view, and all else is a value."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from iree.compiler import ir
from iree.compiler.dialects import linalg

from harness.ir import mlir
from harness.ir.lowered import arithmetic
from harness.ir.lowered.machine import (
    Machine,
    Undecided,
    affine,
    dtype_of,
    groups,
    members,
    mixed,
    runs,
    shape_of,
    unwritten,
    within,
)


def _typed(operation: Any, value: Any) -> np.ndarray:
    return np.asarray(value).astype(dtype_of(operation.result.type))


def constant(attribute: Any) -> np.ndarray:
    if isinstance(attribute, ir.IntegerAttr | ir.FloatAttr | ir.BoolAttr):
        return np.array(attribute.value).astype(dtype_of(attribute.type))
    if attribute.is_splat:
        return np.full(attribute.type.shape, constant(attribute.get_splat_value()))
    return np.array(attribute).astype(dtype_of(attribute.type))


@runs("arith.constant", "flow.tensor.constant")
def _constant(_: Machine, operation: Any) -> Any:
    return constant(operation.attributes["value"])


@runs(*arithmetic.ELEMENTWISE)
def _elementwise(_: Machine, operation: Any, *operands: Any) -> Any:
    return _typed(operation, arithmetic.ELEMENTWISE[operation.name](*operands))


@runs("arith.trunci")
def _low_bits(_: Machine, operation: Any, value: Any) -> Any:
    return _typed(operation, value & 1 if dtype_of(operation.result.type).kind == "b" else value)


@runs("arith.cmpi", "arith.cmpf")
def _compare(_: Machine, operation: Any, *operands: Any) -> Any:
    compare = arithmetic.compare_integers if operation.name == "arith.cmpi" else arithmetic.compare_floats
    return np.asarray(compare(operation.attributes["predicate"].value, *operands))


@runs("arith.bitcast", "tensor.bitcast")
def _bitcast(_: Machine, operation: Any, value: Any) -> Any:
    return np.array(value).view(dtype_of(operation.result.type))


@runs("affine.apply", "affine.min", "affine.max")
def _affine(_: Machine, operation: Any, *operands: Any) -> Any:
    found = operation.attributes["map"].value
    values = [affine(each, operands[: found.n_dims], operands[found.n_dims :]) for each in found.results]
    return np.array(max(values) if operation.name == "affine.max" else min(values))


@runs("tensor.empty", "flow.tensor.empty", "memref.alloca", "memref.alloc")
def _empty(_: Machine, operation: Any, *sizes: Any) -> Any:
    return unwritten(shape_of(operation.result.type, sizes), dtype_of(operation.result.type))


@runs("ub.poison")
def _poison(_: Machine, operation: Any) -> Any:
    return unwritten(getattr(operation.result.type, "shape", ()), dtype_of(operation.result.type))


@runs("tensor.dim", "memref.dim")
def _size(_: Machine, operation: Any, array: Any, axis: Any) -> Any:
    return np.array(array.shape[axis])


@runs("tensor.extract", "memref.load")
def _element(_: Machine, operation: Any, array: Any, *position: Any) -> Any:
    return within(array, position, [1] * array.ndim).reshape(()).copy()


@runs("tensor.from_elements", "vector.from_elements")
def _from_elements(_: Machine, operation: Any, *elements: Any) -> Any:
    return np.array(elements).reshape(operation.result.type.shape)


@runs("vector.broadcast", "tensor.splat", "flow.tensor.splat")
def _broadcast(_: Machine, operation: Any, value: Any, *sizes: Any) -> Any:
    return np.broadcast_to(value, shape_of(operation.result.type, sizes))


@runs("vector.shape_cast", "tensor.collapse_shape", "memref.collapse_shape")
def _merged(_: Machine, operation: Any, array: Any) -> Any:
    return array.reshape([max(size, -1) for size in operation.result.type.shape], copy=_copies(operation))


@runs("tensor.expand_shape", "memref.expand_shape")
def _split(_: Machine, operation: Any, array: Any, *sizes: Any) -> Any:
    return array.reshape(mixed(operation, "static_output_shape", iter(sizes)), copy=_copies(operation))


def _copies(operation: Any) -> bool:
    return not operation.name.startswith("memref.")


def part_of(operation: Any, array: np.ndarray, dynamic: Sequence[Any]) -> np.ndarray:
    given = iter(dynamic)
    return within(array, *(mixed(operation, f"static_{name}", given) for name in ("offsets", "sizes", "strides")))


def in_result_rank(operation: Any, part: np.ndarray) -> np.ndarray:
    """A slice may drop axes of size 1."""
    shape = operation.result.type.shape
    return part if part.ndim == len(shape) else part.reshape([max(size, -1) for size in shape], copy=False)


@runs("tensor.extract_slice", "memref.subview")
def _slice(_: Machine, operation: Any, array: Any, *dynamic: Any) -> Any:
    return in_result_rank(operation, part_of(operation, array, dynamic))


@runs("tensor.insert_slice")
def _with_slice(_: Machine, operation: Any, part: Any, whole: Any, *dynamic: Any) -> Any:
    place = part_of(operation, updated := whole.copy(), dynamic)
    place[...] = part.reshape(place.shape)
    return updated


@runs("vector.extract")
def _lane(_: Machine, operation: Any, vector: Any, *dynamic: Any) -> Any:
    return np.asarray(vector[tuple(mixed(operation, "static_position", iter(dynamic)))])


@runs("vector.insert")
def _with_lane(_: Machine, operation: Any, value: Any, vector: Any, *dynamic: Any) -> Any:
    updated = vector.copy()
    updated[tuple(mixed(operation, "static_position", iter(dynamic)))] = value
    return updated


def _lanes(array: np.ndarray, position: Sequence[Any], shape: Sequence[int]) -> np.ndarray:
    return within(array, position, [1] * (array.ndim - len(shape)) + list(shape))


def _check_transfer(operation: Any, array: np.ndarray, masks: Sequence[Any]) -> None:
    found = operation.attributes["permutation_map"].value
    if masks or found != ir.AffineMap.get_minor_identity(array.ndim, len(found.results)):
        raise Undecided(f"the harness cannot run a masked or permuted {operation.name}")


@runs("vector.load")
def _load(_: Machine, operation: Any, array: Any, *position: Any) -> Any:
    return _lanes(array, position, operation.result.type.shape).reshape(operation.result.type.shape).copy()


@runs("vector.store", "memref.store")
def _store(_: Machine, operation: Any, value: Any, array: Any, *position: Any) -> None:
    _lanes(array, position, value.shape)[...] = value


@runs("vector.transfer_read")
def _read(machine: Machine, operation: Any, *operands: Any) -> Any:
    (array,), position, _, masks = groups(operation, operands)
    _check_transfer(operation, array, masks)
    return _load(machine, operation, array, *position)


@runs("vector.transfer_write")
def _write(machine: Machine, operation: Any, *operands: Any) -> Any:
    (value,), (array,), position, masks = groups(operation, operands)
    _check_transfer(operation, array, masks)
    array = array.copy() if len(operation.results) else array
    _store(machine, operation, value, array, *position)
    return array


@runs("linalg.index")
def _index(machine: Machine, operation: Any) -> Any:
    return np.array(machine.position[operation.attributes["dim"].value])


@runs("linalg.generic")
def _loop_nest(machine: Machine, operation: Any, *operands: Any) -> Any:
    """Every op of `linalg` that has a body, such as a matmul."""
    if (declared := linalg.get_indexing_maps(operation)) is None:
        raise Undecided(f"the harness cannot run {operation.name}")
    maps = [list(each.value.results) for each in declared]
    first_output = len(operands) - len(mlir.children(operation)[-1].operands)
    outputs = [each.copy() if len(operation.results) else each for each in operands[first_output:]]
    arrays = [*operands[:first_output], *outputs]
    sizes = {
        place.position: size
        for places, array in zip(maps, arrays, strict=True)
        for place, size in zip(places, array.shape, strict=True)
        if isinstance(place, ir.AffineDimExpr)
    }
    for machine.position in itertools.product(*(range(sizes[loop]) for loop in range(len(sizes)))):
        places = [tuple(affine(place, machine.position) for place in each) for each in maps]
        elements = [np.array(array[place]) for array, place in zip(arrays, places, strict=True)]
        results = machine.run(operation.regions[0], elements)
        for output, place, value in zip(outputs, places[first_output:], results, strict=True):
            output[place] = value
    return outputs


@runs("scf.if")
def _branch(machine: Machine, operation: Any, condition: Any) -> Any:
    region = operation.regions[0 if condition else 1]
    return machine.run(region) if len(region.blocks) else []


@runs("scf.for")
def _counted(machine: Machine, operation: Any, start: Any, end: Any, step: Any, *state: Any) -> Any:
    carried = list(state)
    for counter in range(start, end, step):
        carried = machine.run(operation.regions[0], [np.array(counter, start.dtype), *carried])
    return carried


@runs("scf.while")
def _while(machine: Machine, operation: Any, *state: Any) -> Any:
    goes_on, *carried = machine.run(operation.regions[0], state)
    while goes_on:
        goes_on, *carried = machine.run(operation.regions[0], machine.run(operation.regions[1], carried))
    return carried


@runs("scf.forall")
def _for_all(machine: Machine, operation: Any, *operands: Any) -> Any:
    *dynamic, shared = groups(operation, operands)
    names = ("staticLowerBound", "staticUpperBound", "staticStep")
    bounds = [mixed(operation, name, iter(given)) for name, given in zip(names, dynamic, strict=True)]
    outputs = [each.copy() for each in shared]
    for position in itertools.product(*map(range, *bounds)):
        machine.run(operation.regions[0], [*map(np.array, position), *outputs])
        for insertion in members(members(operation)[-1]):
            part, whole, *sizes = (machine.values[each] for each in insertion.operands)
            place = part_of(insertion, whole, sizes)
            place[...] = part.reshape(place.shape)
    return outputs
