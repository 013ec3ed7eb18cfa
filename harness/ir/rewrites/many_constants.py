"""IREE compiles a program of its own for each value that comes from constants alone, which takes minutes for hundreds.

An ODE solver with fixed end points has that many. With the flags, they are computed in each call, like other values.
"""

import functools
from collections.abc import Iterable
from typing import Any

from harness.core.config import NO_CONSTANT_EVALUATION
from harness.core.target import Device
from harness.ir import mlir
from harness.ir.rewrites import Fault
from harness.ir.rewrites._in_place import VIEWS

MENDS = Fault.REFUSAL
MARKS = ("stablehlo.constant",)

_MOST_VALUES = 50  # IREE takes a fifth of a second for each, and a second if long chains of ops lead to it


def flags(module: Any, device: Device) -> tuple[str, ...]:
    return NO_CONSTANT_EVALUATION if _count(module) > _MOST_VALUES else ()


def _count(module: Any) -> int:
    """Of the values that are computed from constants and read more than once, as if every call were inlined."""
    functions = mlir.functions(module)

    @functools.cache
    def in_function(name: str, are_constant: tuple[bool, ...]) -> tuple[int, list[bool]]:
        arguments = mlir.entry_block(functions[name]).arguments
        constants = {argument for argument, is_constant in zip(arguments, are_constant, strict=False) if is_constant}
        *body, end = mlir.children(functions[name])
        return among(body, constants), [each in constants for each in end.operands]

    def among(operations: Iterable[Any], constants: set[Any]) -> int:
        count = 0
        for operation in operations:
            given = tuple(each in constants for each in operation.operands)
            if name := mlir.callee(operation):
                inside, are_constant = in_function(name, given)
                count += inside
                constants.update(each for each, is_it in zip(operation.results, are_constant, strict=True) if is_it)
            elif operation.name in mlir.CONTROL_FLOW:
                count += among(mlir.children(operation), constants)
            elif all(given) and operation.name.startswith(("stablehlo.", "chlo.")):
                constants.update(operation.results)
                if given and operation.name not in VIEWS:
                    count += sum(len(list(result.uses)) > 1 for result in operation.results)
        return count

    return sum(in_function(name, ())[0] for name, function in functions.items() if mlir.is_public(function))
