"""Finds the named constants in a module, and replaces them.

There are two kinds: what named_constant leaves, and the results of a jitted function with no arguments.
"""

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from jax.extend.mlir import ir

from harness.core import dtypes
from harness.core.errors import UsageError
from harness.core.values import fit_all, identical
from harness.ir import folding, mlir

COMPOSITE = "harness.named_constant"
VERSION = 1

_ORIGIN = "harness.name"  # on a function whose symbol alone does not tell which Python function it was
_INNERMOST_JIT = re.compile(r'loc\("[^"]*jit\((\w+)\)+"')
_NUMBERED = re.compile(r"(.+)_\d+")


@dataclass(frozen=True)
class Constant:
    value: np.ndarray
    sites: tuple[tuple[Any, int], ...]  # operations of the parsed module, each with the operand that is the value
    is_function: bool = False
    is_derived: bool = False  # computed from another named constant


def read(module_text: str) -> dict[str, np.ndarray]:
    with mlir.parsed(module_text) as module:
        return {name: constant.value for name, constant in find(module).items()}


def function_names(module_text: str) -> set[str]:
    with mlir.parsed(module_text) as module:
        return {name for name, constant in find(module).items() if constant.is_function}


def substitute(module_text: str, values: Mapping[str, Any], locations: bool = False) -> str:
    with mlir.parsed(module_text) as module:
        constants = find(module)
        for name, value in fit_all(values, {name: each.value for name, each in constants.items()}).items():
            redirect(name, constants[name], partial(mlir.emit_constant, value))
        mlir.drop_dead_functions(module)
        return mlir.to_text(module, locations)


def redirect(name: str, constant: Constant, emit: Callable[[], Any]) -> None:
    """Has every use of a constant read the value that `emit` builds, and erases what computed the old one."""
    for operation, position in constant.sites:
        old = operation.operands[position]
        with ir.InsertionPoint(operation):
            operation.operands[position] = emit()
        if operation.name == "func.return" and len(operation.operands) == 1:
            operation.parent.attributes[_ORIGIN] = ir.StringAttr.get(name)  # so that equal values do not merge it
        _erase_unused(mlir.defining_op(old))


def remove_markers(module: Any) -> None:
    for _, marker in _markers(module.operation):
        marker.results[0].replace_all_uses_with(marker.operands[0])
        marker.erase()


def _erase_unused(first: Any) -> None:
    pending = {first} - {None}
    while pending:
        operation = pending.pop()
        is_kept = operation.name in ("stablehlo.composite", "stablehlo.custom_call", "func.call") or operation.regions
        if not is_kept and not any(list(result.uses) for result in operation.results):
            pending |= {mlir.defining_op(operand) for operand in operation.operands} - {None}
            operation.erase()


def find(module: Any) -> dict[str, Constant]:
    """Raises UsageError if a name has two values, or a value that is not constant."""
    named = _named(module)
    return dict(sorted({**_function_results(module), **named}.items()))


def check(module: Any) -> None:
    _named(module)


def _markers(operation: Any) -> list[tuple[str, Any]]:
    found = []
    for each in mlir.walk(operation):
        if each.name == "stablehlo.composite" and each.attributes["name"].value == COMPOSITE:
            version = each.attributes["version"].value if "version" in each.attributes else VERSION
            if version > VERSION:
                raise UsageError(
                    f"the module's named constants have version {version}, and this harness reads version "
                    f"{VERSION}; upgrade harness"
                )
            labels = mlir.attributes(each).get("composite_attributes", {})
            if "name" not in labels or not isinstance(labels["name"], ir.StringAttr) or len(each.operands) != 1:
                raise UsageError(f"a {COMPOSITE} in the module is malformed: it needs a name and one operand")
            found.append((str(labels["name"].value), each))
    return found


def _named(module: Any) -> dict[str, Constant]:
    markers = _markers(module.operation)
    for name, marker in markers:
        try:
            mlir.tensor_type(marker.operands[0].type)
        except UsageError as error:
            raise UsageError(f"the constant {name!r} cannot be named: {error}") from None
    values = [(name, folding.literal(marker.operands[0])) for name, marker in markers]
    computed = {name for name, value in values if value is None}
    known = [(name, value) for name, value in values if value is not None]
    derived: set[str] = set()
    if computed:
        with mlir.copied(module) as copy:
            folding.inline_calls(copy)
            inlined = [(name, marker.operands[0]) for name, marker in _markers(copy.operation) if name in computed]
            everyone = {marker for _, marker in _markers(copy.operation)}
            for name, operand in inlined:
                if (parts := folding.ingredients(operand)) is None:
                    raise UsageError(
                        f"the value of the constant {name!r} depends on an argument, a symbolic size or a loop's "
                        "state, so it is not a constant; give named_constant a value that is fixed at export"
                    )
                derived |= {name} if parts & everyone else set()
            arrays = folding.evaluate(copy, [operand for _, operand in inlined]) if inlined else []
            known += zip([name for name, _ in inlined], arrays, strict=True)
    first: dict[str, np.ndarray] = {}
    for name, value in known:
        if first.setdefault(name, value) is not value and not identical(first[name], value):
            raise UsageError(
                f"the constant {name!r} has two different values, {summary(first[name])} and {summary(value)}; "
                "give each its own name"
            )
    sites: dict[str, list[tuple[Any, int]]] = {}
    for name, marker in markers:
        sites.setdefault(name, []).append((marker, 0))
    return {name: Constant(value, tuple(sites[name]), is_derived=name in derived) for name, value in first.items()}


def summary(value: np.ndarray) -> str:
    return f"{dtypes.describe(value.dtype, value.shape)} {preview(value)}"


def preview(value: np.ndarray, most: int = 6) -> str:
    shown = ", ".join(str(each) for each in value.flat[:most])
    return f"[{shown}{', ...' if value.size > most else ''}]" if value.ndim else shown


def _takes_no_arguments(function: Any) -> bool:
    """JAX passes symbolic sizes to every function, so those do not count."""
    if mlir.is_public(function):
        return False
    declared = mlir.function_type(function)
    sizes = [each for each in mlir.attributes(function).get("arg_attrs", ()) if "jax.global_constant" in each]
    return len(declared.inputs) == len(sizes) and len(function.regions[0].blocks) == 1


def _function_results(module: Any) -> dict[str, Constant]:
    keep_function_names(module)
    everything = mlir.functions(module)
    functions = {name: each for name, each in everything.items() if _takes_no_arguments(each)}
    constants: dict[str, Constant] = {}
    for (symbol, position), value in sorted(_result_values(module, functions).items(), key=lambda row: row[0]):
        end = mlir.children(functions[symbol])[-1]
        suffix = f".{position}" if len(end.operands) > 1 else ""
        # JAX numbers the copies of a function that it lowers more than once, as it does under vmap and grad.
        origin = _origin(symbol, functions[symbol]) + suffix
        is_stated = _ORIGIN in functions[symbol].attributes
        is_copy = identical(constants[origin].value, value) if origin in constants else is_stated
        name = origin if is_copy else symbol + suffix
        earlier = constants[name].sites if name in constants else ()
        constants[name] = Constant(value, (*earlier, (end, position)), True, _calls_any(symbol, everything, functions))
    return constants


def _calls_any(symbol: str, functions: Mapping[str, Any], wanted: Collection[str]) -> bool:
    callees = {mlir.callee(each) for each in mlir.walk(functions[symbol]) if each.name == "func.call"}
    return any(callee in wanted or _calls_any(callee, functions, wanted) for callee in callees - {symbol})


def _origin(symbol: str, function: Any) -> str:
    if _ORIGIN in function.attributes:
        return str(function.attributes[_ORIGIN].value)
    return numbered[1] if (numbered := _NUMBERED.fullmatch(symbol)) else symbol


def keep_function_names(module: Any) -> None:
    """Only the locations tell a Python function w_0 from a second copy of w. Call this before dropping them."""
    numbered = {
        name: each
        for name, each in mlir.functions(module).items()
        if _NUMBERED.fullmatch(name) and _takes_no_arguments(each)
    }
    for call in mlir.walk(module.operation) if numbered else ():
        symbol = call.attributes["callee"].value if call.name == "func.call" else None
        if symbol in numbered and _ORIGIN not in numbered[symbol].attributes:
            jitted = _INNERMOST_JIT.match(str(call.location))
            if jitted and symbol.startswith(jitted[1]):
                numbered[symbol].attributes[_ORIGIN] = ir.StringAttr.get(jitted[1])


def _result_values(module: Any, functions: Mapping[str, Any]) -> dict[tuple[str, int], np.ndarray]:
    def results(owner: Any) -> dict[tuple[str, int], Any]:
        members = mlir.functions(owner)
        return {
            (symbol, position): value
            for symbol in functions
            for position, value in enumerate(mlir.children(members[symbol])[-1].operands)
            if _is_plain_array(value.type)
        }

    literals = {key: folding.literal(value) for key, value in results(module).items()}
    values = {key: value for key, value in literals.items() if value is not None}
    if len(values) < len(literals):
        with mlir.copied(module) as copy:
            for symbol, function in mlir.functions(copy).items():
                if symbol in functions:
                    mlir.set_visibility(function, "public")  # or the inliner would drop it
            folding.inline_calls(copy)
            markers = {marker for _, marker in _markers(copy.operation)}
            wanted = {
                key: value
                for key, value in results(copy).items()
                if key not in values and _is_self_contained(folding.ingredients(value), markers)
            }
            values.update(zip(wanted, folding.evaluate(copy, list(wanted.values())) if wanted else (), strict=True))
    return values


def _is_self_contained(parts: set[Any] | None, markers: set[Any]) -> bool:
    if parts is None or parts & markers:
        return False
    return all(
        part.name.startswith(("stablehlo.", "chlo.")) and "callback" not in (mlir.custom_call_target(part) or "")
        for part in parts
    )


def _is_plain_array(mlir_type: Any) -> bool:
    try:
        return None not in mlir.tensor_type(mlir_type).shape
    except UsageError:
        return False
