"""IREE's util.global operations. jaxlib does not know the dialect, so they are built and printed in generic form.

IREE cannot compile a global of an unsigned type, so one is kept as the signed type with the same bits.
"""

from typing import Any

import numpy as np
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import stablehlo

from harness.ir import mlir


def kept_dtype(dtype: np.dtype) -> np.dtype:
    return np.dtype(dtype.name.removeprefix("u"))


def kept_type(declared: mlir.TensorType) -> Any:
    return mlir.to_mlir_type(kept_dtype(declared.dtype), declared.shape)


def declare(symbol: str, declared: mlir.TensorType, initial: Any = None, mutable: bool = False) -> Any:
    attributes = {
        "sym_name": ir.StringAttr.get(symbol),
        "sym_visibility": ir.StringAttr.get("private"),
        "type": ir.TypeAttr.get(kept_type(declared)),
    }
    if initial is not None:
        attributes["initial_value"] = initial
    if mutable:
        attributes["is_mutable"] = ir.UnitAttr.get()
    return ir.Operation.create("util.global", attributes=attributes)


def load(symbol: str, declared: mlir.TensorType) -> Any:
    named = {"global": ir.FlatSymbolRefAttr.get(symbol)}
    value = ir.Operation.create("util.global.load", [kept_type(declared)], [], named).result
    return _as_type(value, declared.dtype)


def store(symbol: str, declared: mlir.TensorType, value: Any, may_be_a_copy: bool) -> None:
    value = _as_type(value, kept_dtype(declared.dtype))
    if value.type != kept_type(declared):  # a known size, where the global's is open
        value = ir.Operation.create("tensor.cast", [kept_type(declared)], [value]).result
    if may_be_a_copy:
        # IREE 3.14 merges a global into another if it is only ever set from it, so a snapshot would keep changing.
        value = ir.Operation.create("util.optimization_barrier", [value.type], [value]).result
    ir.Operation.create("util.global.store", [], [value], {"global": ir.FlatSymbolRefAttr.get(symbol)})


def _as_type(value: Any, dtype: np.dtype) -> Any:
    wanted = mlir.to_mlir_type(dtype, value.type.shape)
    return value if value.type == wanted else stablehlo.bitcast_convert(wanted, value)
