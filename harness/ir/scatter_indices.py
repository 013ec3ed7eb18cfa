"""Makes a program return the indices that its scatters were given, wherever one was out of range."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from jax.extend.mlir.dialects import func, stablehlo

from harness.ir import mlir
from harness.ir.edits import opened, verified
from harness.ir.mlir import TensorType, ir

SCATTER = "stablehlo.scatter"
_ELEMENT = np.dtype(np.float32)  # which every device has. Where a scatter writes does not depend on it


@dataclass(frozen=True)
class Scatter:
    """One scatter of a program, in a module of its own that takes the operand, the indices and the updates."""

    module: str
    operand: tuple[int, ...]
    updates: tuple[int, ...]
    axes: tuple[int, ...]  # of the operand, one for each component of an index
    largest: np.ndarray  # the largest start for each component, laid out to broadcast against the indices

    def first_stray(self, indices: np.ndarray) -> tuple[int, int] | None:
        """An index that is out of range, with the operand's axis that it is for."""
        axes = np.broadcast_to(np.reshape(self.axes, self.largest.shape), indices.shape)
        is_stray = (indices < 0) | (indices > self.largest)
        return (int(indices[is_stray][0]), int(axes[is_stray][0])) if is_stray.any() else None

    def arguments(self, indices: np.ndarray) -> tuple[np.ndarray, ...]:
        """An index that is far off is brought nearer, still outside the buffer, or a 32-bit offset could wrap round."""
        reach = np.reshape([2 * math.prod(self.operand[: axis + 1]) for axis in self.axes], self.largest.shape)
        nearer = np.where(indices > reach, reach, np.where(indices < -reach, -reach, indices.astype(np.int64)))
        return np.zeros(self.operand, _ELEMENT), nearer.astype(indices.dtype), np.ones(self.updates, _ELEMENT)


def watching_scatters(text: str) -> tuple[str, list[Scatter]]:
    """For a module of static shape. Its @main then has one result for each scatter, in place of its own.

    That result is the last indices with one out of range that the scatter was given, in any turn of a loop, or zeros.
    """
    with opened(text) as (module, main):
        watched = [each for each in mlir.walk(module.operation) if each.name == SCATTER and _can_write(each)]
        scatters = list(map(_alone, watched))
        types = [mlir.tensor_type(_indices(each).type) for each in watched]
        with ir.InsertionPoint.at_block_begin(mlir.entry_block(main)):
            zeros = [mlir.emit_constant(np.zeros(_sizes(each), each.dtype)) for each in types]
        seen = _Threader(module, watched, scatters).through(mlir.entry_block(main), zeros)
        mlir.children(main)[-1].erase()
        mlir.finish_function(main, seen)
        mlir.drop_dead_functions(module)
        return verified(module), scatters


def _indices(scatter: Any) -> Any:
    return scatter.operands[len(scatter.results)]


def _sizes(declared: TensorType) -> tuple[int, ...]:
    return tuple(size or 0 for size in declared.shape)


def _can_write(scatter: Any) -> bool:
    return all(each.type.has_static_shape and 0 not in each.type.shape for each in scatter.operands)


def _alone(scatter: Any) -> Scatter:
    numbers = stablehlo.ScatterDimensionNumbers(scatter.attributes["scatter_dimension_numbers"])
    operand, updates = tuple(scatter.operands[0].type.shape), tuple(scatter.operands[-1].type.shape)
    absent = {*numbers.inserted_window_dims, *numbers.input_batching_dims}
    spanned = [axis for axis in range(len(operand)) if axis not in absent]
    window = {axis: updates[own] for axis, own in zip(spanned, numbers.update_window_dims, strict=True)}
    axes, indices = tuple(numbers.scattered_dims_to_operand_dims), _indices(scatter).type
    layout = [len(axes) if axis == numbers.index_vector_dim else 1 for axis in range(indices.rank)]
    largest = np.array([operand[axis] - window.get(axis, 1) for axis in axes], np.int64).reshape(layout)

    module = ir.Module.create()
    types = [mlir.to_mlir_type(_ELEMENT, operand), indices, mlir.to_mlir_type(_ELEMENT, updates)]
    main = mlir.add_function(module, "main", types, "public")
    with ir.InsertionPoint(mlir.entry_block(main)):
        given = list(mlir.entry_block(main).arguments)
        copy = ir.Operation.create(SCATTER, types[:1], given, mlir.attributes(scatter), regions=1)
    body = copy.regions[0].blocks.append(*[mlir.to_mlir_type(_ELEMENT, ())] * 2)
    stablehlo.ReturnOp([body.arguments[1]], ip=ir.InsertionPoint(body))
    mlir.finish_function(main, list(copy.results))
    return Scatter(mlir.to_text(module), operand, updates, axes, largest)


class _Threader:
    """Carries one value for each scatter through the calls, loops and branches that lead to any."""

    def __init__(self, module: Any, watched: Sequence[Any], scatters: Sequence[Scatter]) -> None:
        self._functions = mlir.functions(module)
        self._numbers = {operation: number for number, operation in enumerate(watched)}
        self._scatters = scatters
        self._leads: dict[str, bool] = {}
        self._threaded: set[str] = set()

    def through(self, block: Any, seen: Sequence[Any]) -> list[Any]:
        """The values at the end of a block, given those at its start."""
        seen = list(seen)
        for operation in [each.operation for each in block.operations]:
            if (number := self._numbers.get(operation)) is not None:
                with ir.InsertionPoint(operation):
                    seen[number] = _if_stray(_indices(operation), self._scatters[number].largest, seen[number])
            elif not self._leads_to_a_scatter(operation):
                continue
            elif mlir.callee(operation):
                seen = self._through_call(operation, seen)
            elif operation.name in mlir.CONTROL_FLOW:
                seen = self._through_regions(operation, seen)
        return seen

    def _leads_to_a_scatter(self, operation: Any) -> bool:
        if not (name := mlir.callee(operation)):
            return operation in self._numbers or any(map(self._leads_to_a_scatter, mlir.children(operation)))
        if name not in self._leads:
            self._leads[name] = False  # in case it calls itself
            self._leads[name] = self._leads_to_a_scatter(self._functions[name])
        return self._leads[name]

    def _through_call(self, call: Any, seen: Sequence[Any]) -> list[Any]:
        name = mlir.callee(call)
        if name not in self._threaded:
            self._threaded.add(name)
            block = mlir.entry_block(self._functions[name])
            self._extend(block, _more_arguments(block, seen), func.ReturnOp)
            mlir.refresh_function_type(self._functions[name])
        callee = {"callee": ir.FlatSymbolRefAttr.get(name)}
        return _replaced(call, _widened(call, "func.call", [*call.operands, *seen], seen, callee))

    def _through_regions(self, operation: Any, seen: Sequence[Any]) -> list[Any]:
        is_loop = operation.name not in mlir.BRANCHES
        operands = [*operation.operands, *(seen if is_loop else ())]
        wider = _widened(operation, operation.name, operands, seen, regions=len(operation.regions))
        for number, (old, new) in enumerate(zip(operation.regions, wider.regions, strict=True)):
            old.blocks[0].append_to(new)
            block = new.blocks[0]
            start = _more_arguments(block, seen) if is_loop else seen
            if number or not is_loop:  # a loop's condition gives nothing back
                self._extend(block, start, stablehlo.ReturnOp)
        return _replaced(operation, wider)

    def _extend(self, block: Any, start: Sequence[Any], ending: Any) -> None:
        seen, end = self.through(block, start), block.operations[len(block.operations) - 1]
        ending([*end.operands, *seen], ip=ir.InsertionPoint(end))
        end.erase()


def _more_arguments(block: Any, like: Sequence[Any]) -> list[Any]:
    return [block.add_argument(each.type, ir.Location.unknown()) for each in like]


def _widened(
    operation: Any, name: str, operands: list[Any], seen: Sequence[Any], attributes: Any = None, regions: int = 0
) -> Any:
    types = [each.type for each in (*operation.results, *seen)]
    return ir.Operation.create(name, types, operands, attributes, regions=regions, ip=ir.InsertionPoint(operation))


def _replaced(operation: Any, wider: Any) -> list[Any]:
    """Returns the results that the wider operation has beyond the old one's."""
    results, count = list(wider.results), len(operation.results)
    mlir.replace_op(operation, results[:count])
    return results[count:]


def _if_stray(indices: Any, largest: np.ndarray, otherwise: Any) -> Any:
    declared = mlir.tensor_type(indices.type)
    limit = mlir.emit_constant(np.minimum(largest, min(np.iinfo(declared.dtype).max, 2**62)).astype(declared.dtype))
    limits = stablehlo.broadcast_in_dim(indices.type, limit, list(range(largest.ndim)))
    clamped = stablehlo.clamp(mlir.emit_constant(np.zeros((), declared.dtype)), indices, limits)
    differs = stablehlo.compare(indices, clamped, stablehlo.ComparisonDirectionAttr.get("NE"))
    flag = mlir.to_mlir_type(np.dtype(bool), ())
    any_differs = stablehlo.ReduceOp(
        [flag], [differs], [mlir.emit_constant(np.array(False))], list(range(largest.ndim))
    )
    body = any_differs.regions[0].blocks.append(flag, flag)
    with ir.InsertionPoint(body):
        stablehlo.return_([stablehlo.or_(*body.arguments)])
    return stablehlo.select(any_differs.result, indices, otherwise)
