"""Turns a module's large constants into arguments, so that a compiler neither copies nor folds them."""

import functools
import math
from typing import Any

import numpy as np

from harness.ir import mlir

LEAST_HOISTED_ELEMENTS = 2**20


def hoist_constants(module: Any) -> list[np.ndarray]:
    """Their values, which @main then takes as its last arguments and passes on to the functions that need them."""
    functions = mlir.functions(module)
    constants = [each for each in mlir.walk(module.operation) if _is_large_constant(each)]
    values, types = list(map(mlir.constant_array, constants)), [each.results[0].type for each in constants]
    places = {constant: place for place, constant in enumerate(constants)}

    @functools.cache
    def takes_them(name: str) -> bool:
        operations = list(mlir.walk(functions[name]))
        calls = [each for each in operations if (callee := mlir.callee(each)) and takes_them(callee)]
        own = [(each, places.pop(each)) for each in operations if each in places]
        if not (calls or own or name == "main"):
            return False
        added = [mlir.entry_block(functions[name]).add_argument(each, mlir.ir.Location.unknown()) for each in types]
        for call in calls:
            mlir.call_with_more(call, added, [result.type for result in call.results])
        for constant, place in own:
            mlir.replace_op(constant, [added[place]])
        mlir.refresh_function_type(functions[name])
        return True

    takes_them("main")
    return values


def _is_large_constant(operation: Any) -> bool:
    is_constant = operation.name == "stablehlo.constant"
    return is_constant and math.prod(operation.results[0].type.shape) >= LEAST_HOISTED_ELEMENTS
