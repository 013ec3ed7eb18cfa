"""Replaces operations by calls to functions that are written in JAX."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import func
from jax.interpreters.mlir import merge_mlir_modules

from harness.core import dtypes
from harness.ir import mlir
from harness.ir.rewrites import _edit

_REPLACEABLE = {f"stablehlo.{name}" for name in ("custom_call", "cholesky", "triangular_solve", "fft", "pad")}

# What an implementation may emit for a dynamic batch.
FOR_A_DYNAMIC_BATCH = (
    "barrier",
    "dynamic-columns",
    "dynamic-control-flow",
    "dynamic-dot",
    "dynamic-gather",
    "dynamic-pad",
    "dynamic-reshape",
    "dynamic-update-slice",
)

# From an op's operands to its results. None stands for a result that nothing may read.
Implementation = Callable[..., Sequence[jax.Array | None]]


def replace_with_jax(
    module: Any, name: str, choose: Callable[[Any], Implementation | None], static_axes: int = 2
) -> bool:
    """Replaces each op for which `choose` has an implementation. Equal ops share one function.

    The last `static_axes` of the largest operand must have static sizes, or the op is kept. The axes before them are a
    batch, whose sizes are the same in all operands and results.
    """
    callees: dict[str, str] = {}
    for operation in _edit.find(module, _REPLACEABLE):
        implementation = choose(operation)
        if implementation is None:
            continue
        sizes = _edit.integers(operation, "indices_of_shape_operands")  # of a custom call's dynamic results
        given = [value for position, value in enumerate(operation.operands) if position not in sizes]
        operands = [mlir.tensor_type(value.type) for value in given]
        results = [mlir.tensor_type(value.type) for value in operation.results]
        batch_rank = max(max(len(each.shape) for each in operands) - static_axes, 0)
        if any(None in each.shape[batch_rank:] for each in (*operands, *results)):
            continue
        form = str([operation.name, *map(str, (*mlir.attributes(operation).values(), *operands, *results))])
        if form not in callees:
            callees[form] = merge_mlir_modules(module, name, _exported(implementation, operands, results))
        with ir.InsertionPoint(operation), operation.location:
            call = func.CallOp([value.type for value in operation.results], callees[form], given)
        mlir.replace_op(operation, call.results)
    return bool(callees)


def _exported(
    implementation: Implementation, operands: Sequence[mlir.TensorType], results: Sequence[mlir.TensorType]
) -> Any:
    scope = jax.export.SymbolicScope()

    def shape(declared: mlir.TensorType) -> Sequence[Any]:
        sizes = [f"batch{axis}" if size is None else str(size) for axis, size in enumerate(declared.shape)]
        return jax.export.symbolic_shape(",".join(sizes), scope=scope)

    def main(*arguments: jax.Array) -> list[jax.Array]:
        is_empty = 0 in results[0].shape
        values = [None] * len(results) if is_empty else implementation(*map(_at_least_single_precision, arguments))
        return [
            jnp.zeros(shape(declared), declared.dtype) if value is None else value.astype(declared.dtype)
            for value, declared in zip(values, results, strict=True)
        ]

    # The user's own settings must not decide how this code is traced.
    with (
        jax.enable_x64(any(dtypes.needs_x64(each.dtype) for each in operands)),
        jax.numpy_rank_promotion("allow"),
        jax.numpy_dtype_promotion("standard"),
        jax.default_matmul_precision("highest"),
        jax.disable_jit(False),
    ):
        export = jax.export.export(jax.jit(main, keep_unused=True), platforms=("iree",))
        located = export(*(jax.ShapeDtypeStruct(shape(each), each.dtype) for each in operands)).mlir_module()
    # Without the lines of our own source, a diagnostic leads to the user's line.
    module = ir.Module.parse(mlir.to_text(ir.Module.parse(located)))
    for loop in _edit.find(module, ["stablehlo.while"]):
        loop.attributes[_edit.OWN_LOOP] = ir.UnitAttr.get()
    return module


def _at_least_single_precision(value: jax.Array) -> jax.Array:
    return value.astype(jnp.float32) if dtypes.is_inexact(value.dtype) and value.dtype.itemsize < 4 else value
