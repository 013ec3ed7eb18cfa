"""A module that JAX exported for several platforms. Its first argument is an index that says which one it runs on."""

from typing import Any

import numpy as np

from harness.ir import edits, mlir
from harness.ir.folding import literal

INDEX = "_platform_index"


def _index_of(function: Any) -> Any:
    """The argument, if the function has it. JAX passes it on to each function that it calls."""
    declared = mlir.attributes(function).get("arg_attrs", ())
    if len(declared) and "jax.global_constant" in declared[0] and declared[0]["jax.global_constant"].value == INDEX:
        return mlir.entry_block(function).arguments[0]
    return None


def count_platforms(text: str) -> int:
    """As far as the module tells them apart. 0 if @main takes no index."""
    if INDEX not in text:
        return 0
    with mlir.parsed(text) as module:
        functions = mlir.functions(module)
        if _index_of(functions["main"]) is None:
            return 0
        indices = [index for index in map(_index_of, functions.values()) if index is not None]
        cases = [each for each in mlir.walk(module.operation) if each.name == "stablehlo.case"]
        return max((len(each.regions) for each in cases if _unconverted(each.operands[0]) in indices), default=1)


def without_foreign_calls(text: str, index: int) -> str:
    """The module with only that platform's branches, if the others call libraries, such as cuSOLVER. Or else `text`.

    Nothing but its own platform can compile such a branch. The signature stays as it is.
    """
    if INDEX not in text or "custom_call" not in text:
        return text
    with mlir.parsed(text) as module:
        before = _count_custom_calls(module)
        for function in mlir.functions(module).values():
            _fix_index(function, index)
        _take_decided_cases(module)
        return text if _count_custom_calls(module) == before else mlir.to_text(module)


def take_known_branches(module: Any) -> bool:
    """Where every call of a function gives the same constant for the index, only that platform's branches stay."""
    if all(_index_of(each) is None for each in mlir.functions(module).values()):
        return False
    changed = _take_decided_cases(module)
    functions = {name: each for name, each in mlir.functions(module).items() if _index_of(each) is not None}
    calls = [each for each in mlir.walk(module.operation) if mlir.callee(each) in functions]
    for name in {mlir.callee(call) for call in calls}:
        given = [_known(call.operands[0]) for call in calls if mlir.callee(call) == name]
        if given[0] is not None and len(set(given)) == 1 and not mlir.is_public(functions[name]):
            changed |= _fix_index(functions[name], given[0])
    if changed:
        take_known_branches(module)
    return changed


def _known(index: Any) -> int | None:
    found = literal(_unconverted(index))
    return None if found is None else int(found.astype(np.int32))


def _fix_index(function: Any, index: int) -> bool:
    """Says whether the function read its index."""
    argument = _index_of(function)
    if argument is None or not list(argument.uses):
        return False
    with mlir.ir.InsertionPoint.at_block_begin(mlir.entry_block(function)):
        argument.replace_all_uses_with(mlir.emit_constant(np.asarray(index, mlir.tensor_type(argument.type).dtype)))
    return True


def _take_decided_cases(module: Any) -> bool:
    changed = False
    while decided := _first_decided_case(module):
        edits.replace_with_block(*decided)
        changed = True
    mlir.drop_dead_functions(module)
    return changed


def _count_custom_calls(module: Any) -> int:
    return sum(mlir.custom_call_target(each) is not None for each in mlir.walk(module.operation))


def _unconverted(value: Any) -> Any:
    """In 64-bit mode the index is an i64, and a case takes an i32."""
    source = mlir.defining_op(value)
    is_narrowed = (
        source is not None and source.name == "stablehlo.convert" and str(source.operands[0].type) == "tensor<i64>"
    )
    return source.operands[0] if is_narrowed else value


def _first_decided_case(module: Any) -> tuple[Any, Any] | None:
    """With the block that it takes, which is the last for an index that is out of range."""
    for case in (each for each in mlir.walk(module.operation) if each.name == "stablehlo.case"):
        if (taken := _known(case.operands[0])) is not None:
            return case, case.regions[taken if 0 <= taken < len(case.regions) else len(case.regions) - 1].blocks[0]
    return None
