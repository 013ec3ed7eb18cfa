"""Turns a call of a module with globals into a pure function, which XLA can evaluate and the reducer can cut."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from harness.ir import mlir
from harness.ir.edits import opened, verified
from harness.ir.mlir import ir
from harness.ir.parameters import is_parameter

_FOR_IREE = ("tensor.cast", "util.optimization_barrier")


@dataclass(frozen=True)
class Stateless:
    text: str  # its @main takes the globals in `reads` last, and returns those in `writes` last
    reads: tuple[str, ...]
    writes: tuple[str, ...]


def without_state(text: str) -> Stateless:
    with opened(text) as (module, main):
        block, end = mlir.entry_block(main), mlir.children(main)[-1]
        reads: list[str] = []
        stored: dict[str, Any] = {}
        for operation in mlir.children(main):
            if operation.name == "util.global.load":
                reads.append(operation.attributes["global"].value)
                argument = block.add_argument(operation.results[0].type, ir.Location.unknown())
                operation.results[0].replace_all_uses_with(stored.get(reads[-1], argument))
                operation.erase()
            elif operation.name == "util.global.store":
                stored[operation.attributes["global"].value] = _stored_value(operation)
                operation.erase()
        for operation in reversed(mlir.children(main)):
            if operation.name in _FOR_IREE and not list(operation.results[0].uses):
                operation.erase()
        results = [*end.operands, *stored.values()]
        end.erase()
        mlir.finish_function(main, results)
        mlir.drop_dead_functions(module)
        for declaration in _globals(module):
            declaration.erase()
        return Stateless(verified(module), tuple(reads), tuple(stored))


def _stored_value(store: Any) -> Any:
    """From before the casts and barriers that only IREE needs."""
    value = store.operands[0]
    while (source := mlir.defining_op(value)) is not None and source.name in _FOR_IREE:
        value = source.operands[0]
    return value


def initial_state(text: str) -> dict[str, np.ndarray]:
    with mlir.parsed(text) as module:
        return {
            mlir.symbol_name(each): mlir.attribute_array(each.attributes["initial_value"])
            for each in _globals(module)
            if "initial_value" in each.attributes and not is_parameter(each)
        }


def _globals(module: Any) -> list[Any]:
    return [each for each in mlir.children(module.operation) if each.name == "util.global"]
