"""Turns named constants and weights into IREE parameters, whose values are supplied when the artifact is loaded."""

from functools import partial
from typing import Any

import numpy as np
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import stablehlo

from harness.core.large_constants import is_constant, mark_of
from harness.core.weights import WeightNames, scope_and_key, without_weights
from harness.ir import constants, iree_globals, mlir

_NAME, _TYPE, _WEIGHT = "harness.parameter", "harness.type", "harness.weight"


def extract(module_text: str) -> tuple[str, dict[str, np.ndarray]]:
    """The module without its constants' values, and those values."""
    with mlir.parsed(module_text) as module:
        found = constants.find(module)
        # One that is computed from others has to follow them, and an empty one has nothing to swap.
        chosen = {name: each for name, each in found.items() if each.value.size and not each.is_derived}
        first = len(mlir.children(module.operation))
        for number, (name, constant) in enumerate(chosen.items(), first):
            symbol, typed = f"{_NAME}.{number}", mlir.TensorType(constant.value.dtype, constant.value.shape)
            with ir.InsertionPoint.at_block_begin(module.body):
                declare(symbol, name, typed, is_scoped=False)
            constants.redirect(name, constant, partial(iree_globals.load, symbol, typed))
        constants.remove_markers(module)
        mlir.drop_dead_functions(module)
        return mlir.to_text(module), {name: constant.value for name, constant in chosen.items()}


def declare(symbol: str, name: str, typed: mlir.TensorType, is_scoped: bool = True) -> None:
    """A global whose value is the parameter."""
    label = "::".join(str(ir.StringAttr.get(part)) for part in (scope_and_key(name) if is_scoped else [name]))
    source = ir.Attribute.parse(f"#flow.parameter.named<{label}> : {iree_globals.kept_type(typed)}")
    attributes = iree_globals.declare(symbol, typed, source).attributes
    attributes[_NAME] = ir.StringAttr.get(name)
    attributes[_TYPE] = ir.TypeAttr.get(mlir.to_mlir_type(typed.dtype, typed.shape))


def with_weights(module_text: str, names: WeightNames, locations: bool = False) -> tuple[str, dict[int, str]]:
    """The module whose public functions read these arguments as parameters, and those of them that it needs."""
    with mlir.parsed(module_text) as module:
        functions, needed = mlir.functions(module), dict[int, str]()
        entries = list(filter(mlir.is_public, functions.values()))
        for function in entries:
            block = mlir.entry_block(function)
            first = block.operations[0]
            for position, name in sorted(names.items()):
                argument = block.arguments[position]
                typed, symbol = mlir.tensor_type(argument.type), f"{_WEIGHT}.{position}"
                is_read = 0 not in typed.shape and _is_read(argument, functions)
                if is_read and position not in needed and not is_constant(name):
                    needed[position] = name
                    with ir.InsertionPoint(entries[0]):
                        declare(symbol, name, typed)
                if list(argument.uses):
                    with ir.InsertionPoint(first):
                        argument.replace_all_uses_with(_value_of(name, symbol, typed) if is_read else _zeros(typed))
            _remove_arguments(function, names)
        return mlir.to_text(module, locations), needed


def _value_of(name: str, symbol: str, typed: mlir.TensorType) -> Any:
    if not is_constant(name):
        return iree_globals.load(symbol, typed)
    # A resource is known by its name within one text, so it is parsed with an op of its own.
    own = ir.Module.parse(f"%0 = stablehlo.constant {mark_of(name)} : {mlir.to_mlir_type(typed.dtype, typed.shape)}")
    return own.body.operations[0].operation.clone().result


def _is_read(value: Any, functions: dict[str, Any]) -> bool:
    """False if it is only handed on to functions that ignore it, as a jitted function is handed a whole file."""

    def reads(user: Any, position: int) -> bool:
        callee = functions.get(mlir.callee(user)) if user.name == "func.call" else None
        return callee is None or _is_read(mlir.entry_block(callee).arguments[position], functions)

    return any(reads(use.owner.operation, use.operand_number) for use in value.uses)


def _zeros(typed: mlir.TensorType) -> Any:
    zero = mlir.emit_constant(np.zeros((), typed.dtype))
    return stablehlo.broadcast_in_dim(mlir.to_mlir_type(typed.dtype, typed.shape), zero, [])


def _remove_arguments(function: Any, names: WeightNames) -> None:
    """The others keep their attributes, such as the marks of donation."""
    kept = {name: function.attributes[name] for name in ("arg_attrs", "res_attrs") if name in function.attributes}
    if "arg_attrs" in kept:
        kept["arg_attrs"] = ir.ArrayAttr.get(without_weights(list(kept["arg_attrs"]), names))
    for position in sorted(names, reverse=True):
        mlir.entry_block(function).erase_argument(position)
    mlir.refresh_function_type(function)
    for name, attribute in kept.items():
        function.attributes[name] = attribute


def symbols(module_text: str) -> dict[str, str]:
    """The name of each parameter, by the symbol of its global."""
    with mlir.parsed(module_text) as module:
        members = [each for each in mlir.children(module.operation) if _NAME in each.attributes]
        return {mlir.symbol_name(each): each.attributes[_NAME].value for each in members}


def declared_weights(module_text: str) -> set[str]:
    """Those of its parameters that are weights, and not named constants."""
    found = symbols(module_text) if _WEIGHT in module_text else {}
    return {name for symbol, name in found.items() if symbol.startswith(_WEIGHT)}


def is_parameter(declaration: Any) -> bool:
    return _NAME in declaration.attributes


def declared(module_text: str) -> dict[str, mlir.TensorType]:
    """The parameters that a module needs."""
    if _NAME not in module_text:
        return {}
    with mlir.parsed(module_text) as module:
        members = [each.attributes for each in mlir.children(module.operation) if _NAME in each.attributes]
        return dict(sorted((each[_NAME].value, mlir.tensor_type(each[_TYPE].value)) for each in members))
