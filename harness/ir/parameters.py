"""Turns named constants into IREE parameters, whose values are supplied when the artifact is loaded."""

from functools import partial

import numpy as np
from jax.extend.mlir import ir

from harness.ir import constants, iree_globals, mlir

_NAME, _TYPE = "harness.parameter", "harness.type"


def extract(module_text: str) -> tuple[str, dict[str, np.ndarray]]:
    """The module without its constants' values, and those values."""
    with mlir.parsed(module_text) as module:
        found = constants.find(module)
        # One that is computed from others has to follow them, and an empty one has nothing to swap.
        chosen = {name: each for name, each in found.items() if each.value.size and not each.is_derived}
        first = len(mlir.children(module.operation))
        for number, (name, constant) in enumerate(chosen.items(), first):
            symbol, typed = f"{_NAME}.{number}", mlir.TensorType(constant.value.dtype, constant.value.shape)
            label = ir.StringAttr.get(name)
            source = ir.Attribute.parse(f"#flow.parameter.named<{label}> : {iree_globals.kept_type(typed)}")
            with ir.InsertionPoint.at_block_begin(module.body):
                attributes = iree_globals.declare(symbol, typed, source).attributes
            attributes[_NAME], attributes[_TYPE] = label, ir.TypeAttr.get(mlir.to_mlir_type(typed.dtype, typed.shape))
            constants.redirect(name, constant, partial(iree_globals.load, symbol, typed))
        constants.remove_markers(module)
        mlir.drop_dead_functions(module)
        return mlir.to_text(module), {name: constant.value for name, constant in chosen.items()}


def declared(module_text: str) -> dict[str, mlir.TensorType]:
    """The parameters that a module needs."""
    if _NAME not in module_text:
        return {}
    with mlir.parsed(module_text) as module:
        members = [each.attributes for each in mlir.children(module.operation) if _NAME in each.attributes]
        return dict(sorted((each[_NAME].value, mlir.tensor_type(each[_TYPE].value)) for each in members))
