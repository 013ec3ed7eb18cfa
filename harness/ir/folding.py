"""Works out values that a module computes from constants alone, such as jnp.ones(3) * 2."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from jax.extend.mlir import ir

from harness.core.errors import UsageError
from harness.ir import mlir, xla


def literal(value: Any) -> np.ndarray | None:
    """The array, if the value is written out in the module."""
    source = mlir.defining_op(value)
    return mlir.constant_array(source) if source is not None and source.name == "stablehlo.constant" else None


def inline_calls(module: Any) -> None:
    """jaxlib's own inlining pass leaves func.call alone."""
    functions, started = mlir.functions(module), set()

    def flatten(symbol: str) -> None:
        started.add(symbol)
        for call in [each for each in mlir.walk(functions[symbol]) if each.name == "func.call"]:
            callee = mlir.callee(call)
            if callee not in started:
                flatten(callee)
            if callee != symbol and len(functions[callee].regions[0].blocks) == 1:
                *body, end = mlir.children(functions[callee])
                copies = dict(zip(mlir.entry_block(functions[callee]).arguments, call.operands, strict=True))
                with ir.InsertionPoint(call):
                    _copy(body, copies, lambda value: value)
                for result, value in zip(call.results, end.operands, strict=True):
                    result.replace_all_uses_with(copies[value])
                call.erase()

    for symbol in functions:
        if symbol not in started:
            flatten(symbol)
    mlir.drop_dead_functions(module)


def _copy(operations: Sequence[Any], copies: dict[Any, Any], resolve: Callable[[Any], Any]) -> None:
    """Clones operations at the insertion point. `copies` maps old values to new ones, and grows."""
    for operation in operations:
        copy = operation.clone().operation
        users = _nested(copy)
        for place, position, operand in _outside_operands(operation):
            users[place].operands[position] = copies[resolve(operand)]
        copies.update(zip(operation.results, copy.results, strict=True))


def ingredients(value: Any) -> set[Any] | None:
    """The operations that compute a value. None if it can differ from one call or iteration to the next."""
    found, pending = set(), [value]
    while pending:
        source = _before_loops(pending.pop())
        operation = None if source is None else mlir.defining_op(source)
        if operation is None:
            return None
        if operation not in found:
            found.add(operation)
            pending += [operand for *_, operand in _outside_operands(operation)]
    return found


def _before_loops(value: Any) -> Any:
    """What a value that a loop only carries along was at the start. None for any other argument."""
    while mlir.defining_op(value) is None:
        argument = ir.BlockArgument(value)
        loop, position = argument.owner.owner.operation, argument.arg_number
        if loop.name != "stablehlo.while":
            return None
        if mlir.children(loop)[-1].operands[position] != loop.regions[1].blocks[0].arguments[position]:
            return None
        value = loop.operands[position]
    return value


def _outside_operands(operation: Any) -> list[tuple[int, int, Any]]:
    """Its operands and what its regions capture, each with the place of its user in _nested and its position."""
    nested = _nested(operation)
    inside = set(nested)
    return [
        (place, position, operand)
        for place, user in enumerate(nested)
        for position, operand in enumerate(user.operands)
        if (mlir.defining_op(operand) or operand.owner.owner.operation) not in inside
    ]


def _nested(operation: Any) -> list[Any]:
    return [operation, *mlir.walk(operation)]


def evaluate(module: Any, values: Sequence[Any]) -> list[np.ndarray]:
    """Has XLA compute values that have ingredients. The module is used up."""
    needed = set().union(*(ingredients(value) or () for value in values))
    in_order = [operation for operation in mlir.walk(module.operation) if operation in needed]
    for function in mlir.functions(module).values():
        mlir.set_visibility(function, "private")
    if "main" in mlir.functions(module):
        ir.SymbolTable.set_symbol_name(mlir.functions(module)["main"], "harness.former_main")
    copies: dict[Any, Any] = {}
    main = mlir.add_function(module, "main", [], "public")
    with ir.InsertionPoint(mlir.entry_block(main)):
        _copy(in_order, copies, _before_loops)
        mlir.finish_function(main, [copies[_before_loops(value)] for value in values])
    mlir.drop_dead_functions(module)
    for name in mlir.attributes(module.operation):
        del module.operation.attributes[name]  # such as a count of devices
    try:
        return xla.Executable(mlir.to_text(module), platform="cpu")([])
    except RuntimeError as error:
        raise UsageError(f"XLA cannot compute the module's constants: {str(error)[:300]}") from None
