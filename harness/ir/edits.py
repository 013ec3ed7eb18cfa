"""Edits that make a StableHLO module smaller. Each takes and returns text with locations; the function is @main."""

import contextlib
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from harness.core.errors import UsageError
from harness.ir import mlir

_TERMINATORS = ("func.return", "stablehlo.return")
_DEEPEST_CALL = 64


@dataclass(frozen=True)
class Edited:
    text: str
    # For each argument, its position among the old arguments followed by the results of `feeder`.
    sources: tuple[int, ...]
    feeder: str | None = None  # takes the old arguments, and gives the values that have become arguments


@contextlib.contextmanager
def opened(text: str) -> Iterator[tuple[Any, Any]]:
    """The module and its @main."""
    with mlir.parsed(text) as module:
        yield module, mlir.functions(module)["main"]


def verified(module: Any) -> str:
    """Raises UsageError if an edit has left the module invalid."""
    try:
        module.operation.verify()
    except mlir.bindings(module).MLIRError as error:
        raise UsageError(str(error)) from None
    mlir.drop_dead_functions(module)
    return mlir.to_text(module, locations=True)


def without_locations(text: str) -> str:
    with mlir.parsed(text) as module:
        return mlir.to_text(module)


def operations(module: Any) -> list[Any]:
    """What a reader would count as the module's ops: nested ones too, but no functions and no returns."""
    return [op for op in mlir.walk(module.operation) if op.name not in (*_TERMINATORS, "func.func")]


def count_operations(text: str) -> int:
    with mlir.parsed(text) as module:
        return len(operations(module))


def public_functions(text: str) -> list[str]:
    with mlir.parsed(text) as module:
        return [name for name, function in mlir.functions(module).items() if mlir.is_public(function)]


def as_main(text: str, entry: str) -> str:
    """The module with one public function, called @main."""
    with mlir.parsed(text) as module:
        ir, functions = mlir.bindings(module), mlir.functions(module)
        for name, function in functions.items():
            if name != entry:
                mlir.set_visibility(function, "private")
        for old, new in [("main", "former_main"), (entry, "main")] if entry != "main" else []:
            if old in functions:
                ir.SymbolTable.replace_all_symbol_uses(old, new, module.operation)
                ir.SymbolTable.set_symbol_name(functions[old], new)
        return verified(module)


def _body(main: Any) -> list[Any]:
    return mlir.children(main)[:-1]


def _is_unused(operation: Any) -> bool:
    return not any(list(result.uses) for result in operation.results)


def _set_results(main: Any, values: Sequence[Any]) -> None:
    ir, old = mlir.bindings(main), mlir.children(main)[-1]
    with ir.InsertionPoint(old):
        ir.Operation.create("func.return", operands=list(values))
    old.erase()


def _drop_dead_code(owner: Any) -> None:
    for operation in reversed(mlir.children(owner)):
        if len(operation.results) and _is_unused(operation):
            operation.erase()
        else:
            _drop_dead_code(operation)


def _finished(module: Any, main: Any, feeder: str | None = None) -> Edited:
    _drop_dead_code(main)
    block = mlir.entry_block(main)
    used = [position for position, argument in enumerate(block.arguments) if list(argument.uses)]
    for position in sorted(set(range(len(block.arguments))) - set(used), reverse=True):
        block.erase_argument(position)
    mlir.refresh_function_type(main)
    return Edited(verified(module), tuple(used), feeder)


def count_results(text: str) -> int:
    with opened(text) as (_, main):
        return len(mlir.function_type(main).results)


def keep_results(text: str, kept: Collection[int]) -> Edited:
    with opened(text) as (module, main):
        _set_results(main, [mlir.children(main)[-1].operands[position] for position in kept])
        return _finished(module, main)


def _is_constant(operation: Any) -> bool:
    while operation is not None and operation.name in ("stablehlo.broadcast_in_dim", "stablehlo.convert"):
        operation = mlir.defining_op(operation.operands[0])
    return operation is not None and operation.name == "stablehlo.constant"


def removable_operations(text: str, constants: bool) -> list[int]:
    """Positions in @main. Scalar constants always stay with their users: many ops need one, such as a reduce."""
    with opened(text) as (_, main):
        return [
            position
            for position, op in enumerate(_body(main))
            if not _is_constant(op) or (constants and (len(op.operands) or op.results[0].type.shape))
        ]


def remove_operations(text: str, removed: Collection[int]) -> Edited:
    """What the other ops took from the removed ones becomes an argument, and what they gave to them a result."""
    with opened(text) as (module, main):
        ir, body, block = mlir.bindings(main), _body(main), mlir.entry_block(main)
        gone = {body[position] for position in removed}

        def has_user(value: Any, is_gone: bool) -> bool:
            users = (_outermost(use.owner.operation) for use in value.uses)
            return any((user in gone) == is_gone and user.name != "func.return" for user in users)

        taken = [(p, i) for p in sorted(removed) for i, value in enumerate(body[p].results) if has_user(value, False)]
        given = [value for op in body if op not in gone for value in op.results if has_user(value, True)]
        given = [value for value in given if not _is_constant(mlir.defining_op(value))]
        returned = [value for value in mlir.children(main)[-1].operands if mlir.defining_op(value) not in gone]
        _set_results(main, list(dict.fromkeys(map(ir.Value, [*given, *returned]))))
        for position, index in taken:
            value = body[position].results[index]
            value.replace_all_uses_with(block.add_argument(value.type, ir.Location.unknown()))
        for position in sorted(removed, reverse=True):
            body[position].erase()
        return _finished(module, main, _feeder(text, taken) if taken else None)


def _outermost(operation: Any) -> Any:
    while operation.parent.name != "func.func":
        operation = operation.parent
    return operation


def _feeder(text: str, values: Sequence[tuple[int, int]]) -> str:
    with opened(text) as (module, main):
        body = _body(main)
        _set_results(main, [body[position].results[index] for position, index in values])
        _drop_dead_code(main)
        mlir.refresh_function_type(main)
        return verified(module)


def replace_with_block(operation: Any, block: Any, call_site: bool = False) -> None:
    """Moves the block's ops to where the operation is. Its operands are the block's arguments."""
    for argument, operand in zip(block.arguments, operation.operands, strict=False):
        argument.replace_all_uses_with(operand)
    *moved, terminator = [op.operation for op in block.operations]
    for each in moved:
        for inner in (*mlir.walk(each), each) if call_site else ():
            inner.location = mlir.bindings(inner).Location.callsite(inner.location, [operation.location])
        each.move_before(operation)
    for result, value in zip(operation.results, terminator.operands, strict=True):
        result.replace_all_uses_with(value)
    operation.erase()


def _calls(main: Any) -> list[Any]:
    return [op for op in mlir.walk(main) if mlir.callee(op)]


def count_calls(text: str) -> int:
    with opened(text) as (_, main):
        return len(_calls(main))


def inline_calls(text: str, only: int | None = None) -> Edited:
    """Every call at any depth, or only the one at a position among those in @main."""
    with opened(text) as (module, main):
        functions = mlir.functions(module)
        for _ in range(_DEEPEST_CALL if only is None else 1):
            for call in _calls(main) if only is None else [_calls(main)[only]]:
                callee = functions[mlir.callee(call)]
                copy = callee.clone(mlir.bindings(main).InsertionPoint(main)).operation
                replace_with_block(call, mlir.entry_block(copy), call_site=True)
                copy.erase()
        return _finished(module, main)


def branches(text: str) -> list[tuple[int, int]]:
    """Each loop body and branch in @main, as the position of its op and the number of its region."""
    with opened(text) as (_, main):
        return [
            (position, region)
            for position, op in enumerate(_body(main))
            if op.name in mlir.CONTROL_FLOW
            for region in ([1] if op.name == "stablehlo.while" else range(len(op.regions)))
        ]


def take_branch(text: str, position: int, region: int) -> Edited:
    """Runs one branch, or one turn of a loop, unconditionally."""
    with opened(text) as (module, main):
        operation = _body(main)[position]
        replace_with_block(operation, operation.regions[region].blocks[0])
        return _finished(module, main)


def _skippable(owner: Any) -> Iterator[tuple[Any, int]]:
    """Ops that an operand could stand in for. Not a loop's counter, and nothing in a reducer: those change meaning."""
    for operation in mlir.children(owner):
        if operation.name in mlir.CONTROL_FLOW:
            yield from _skippable(operation)
        if len(operation.results) != 1:
            continue
        kind = operation.results[0].type
        is_counter = owner.name != "func.func" and str(kind).startswith(("tensor<i", "tensor<ui"))
        same = [position for position, operand in enumerate(operation.operands) if operand.type == kind]
        if same and not is_counter:
            yield operation, same[0]


def count_skippable(text: str) -> int:
    with opened(text) as (_, main):
        return len(list(_skippable(main)))


def skip_operations(text: str, skipped: Collection[int]) -> Edited:
    with opened(text) as (module, main):
        for number, (operation, position) in enumerate(list(_skippable(main))):
            if number in skipped:
                operation.results[0].replace_all_uses_with(operation.operands[position])
        return _finished(module, main)
