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

# From an op's operands to its results. None stands for a result that nothing may read.
Implementation = Callable[..., Sequence[jax.Array | None]]


def replace_with_jax(module: Any, name: str, choose: Callable[[Any], Implementation | None]) -> bool:
    """Replaces each op of static shape for which `choose` has an implementation. Equal ops share one function."""
    callees: dict[str, str] = {}
    for operation in list(mlir.walk(module.operation)):
        implementation = choose(operation)
        if implementation is None:
            continue
        operands = [mlir.tensor_type(value.type) for value in operation.operands]
        results = [mlir.tensor_type(value.type) for value in operation.results]
        if any(None in each.shape for each in (*operands, *results)):
            continue
        form = str([operation.name, *map(str, (*mlir.attributes(operation).values(), *operands, *results))])
        if form not in callees:
            lowered = ir.Module.parse(_lowered(implementation, operands, results))
            callees[form] = merge_mlir_modules(module, name, lowered)
        with ir.InsertionPoint(operation), operation.location:
            call = func.CallOp([value.type for value in operation.results], callees[form], list(operation.operands))
        for old, new in zip(operation.results, call.results, strict=True):
            old.replace_all_uses_with(new)
        operation.erase()
    return bool(callees)


def _lowered(
    implementation: Implementation, operands: Sequence[mlir.TensorType], results: Sequence[mlir.TensorType]
) -> str:
    def main(*arguments: jax.Array) -> list[jax.Array]:
        if any(0 in each.shape for each in operands[:1]):
            values: Sequence[jax.Array | None] = [None] * len(results)
        else:
            values = implementation(*map(_at_least_single_precision, arguments))
        return [
            jnp.zeros(declared.shape, declared.dtype) if value is None else value.astype(declared.dtype)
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
        abstract = [jax.ShapeDtypeStruct(each.shape, each.dtype) for each in operands]
        traced = jax.jit(main, keep_unused=True).trace(*abstract)
        return str(traced.lower(lowering_platforms=("iree",)).as_text())


def _at_least_single_precision(value: jax.Array) -> jax.Array:
    return value.astype(jnp.float32) if dtypes.is_inexact(value.dtype) and value.dtype.itemsize < 4 else value
