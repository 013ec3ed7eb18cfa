"""Finds programs that have no one right answer, where JAX may be the odd one out."""

import numpy as np

from harness.core import dtypes
from harness.ir import mlir

_IDENTITIES = {"stablehlo.add": 0, "stablehlo.multiply": 1, "stablehlo.xor": 0}


def why_ill_defined(module_text: str) -> str | None:
    with mlir.parsed(module_text) as module:
        for operation in mlir.walk(module.operation):
            if operation.name not in ("stablehlo.reduce", "stablehlo.reduce_window") or len(operation.results) != 1:
                continue
            body, initial = mlir.children(operation), mlir.defining_op(operation.operands[1])
            while initial is not None and initial.name in ("stablehlo.broadcast_in_dim", "stablehlo.convert"):
                initial = mlir.defining_op(initial.operands[0])
            if (
                len(body) != 2
                or body[0].name not in _IDENTITIES
                or getattr(initial, "name", "") != "stablehlo.constant"
            ):
                continue
            value = dtypes.widened(mlir.constant_array(initial))
            if np.any(value != _IDENTITIES[body[0].name]):
                return (
                    f"{operation.name} starts from {value}, which is not the identity of {body[0].name}, "
                    "and StableHLO leaves open how often it is applied"
                )
    return None
