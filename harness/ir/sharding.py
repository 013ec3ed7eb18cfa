"""Takes the sharding out of a program for one device, where it means nothing. IREE cannot parse it."""

import math
from typing import Any

import numpy as np
from jax.extend.mlir.dialects import sdy

from harness.ir import edits, mlir

_IDENTITIES = {
    *(f"sdy.{name}" for name in ("sharding_constraint", "reshard", "propagation_barrier")),
    *(f"stablehlo.{name}" for name in ("all_reduce", "all_gather", "all_to_all", "reduce_scatter")),
}
_DEVICE_NUMBERS = ("stablehlo.partition_id", "stablehlo.replica_id")
_ATTRIBUTES = ("sdy.sharding", "sdy.sharding_rule", "mhlo.sharding")


def may_be_sharded(text: str) -> bool:
    """Spares most modules a parse."""
    return "sdy." in text or "@Sharding" in text


def is_sharded(module: Any) -> bool:
    """A call to LAPACK has a rule for how it could be sharded, whether or not it is, so that does not count."""
    return any(
        operation.name.startswith("sdy.") or mlir.custom_call_target(operation) == "Sharding"
        for operation in mlir.walk(module.operation)
    )


def device_count(text: str) -> int:
    """Of the largest mesh in the module."""
    with mlir.parsed(text, may_grow=False) as module:
        meshes = [
            sdy.MeshAttr(each.attributes["mesh"]) for each in mlir.children(module.operation) if each.name == "sdy.mesh"
        ]
        return max((math.prod(sdy.MeshAxisAttr(axis).size for axis in mesh.axes) for mesh in meshes), default=1)


def remove_sharding(module: Any) -> None:
    for operation in list(mlir.walk(module.operation)):
        if operation.name == "sdy.manual_computation":
            edits.replace_with_block(operation, operation.regions[0].blocks[0])
        elif _is_identity(operation):
            mlir.replace_op(operation, list(operation.operands))
        elif operation.name in _DEVICE_NUMBERS:
            with mlir.ir.InsertionPoint(operation):
                mlir.replace_op(operation, [mlir.emit_constant(np.zeros((), np.uint32))])
        elif operation.name in ("sdy.mesh", "sdy.sharding_group"):
            operation.erase()
        else:
            _remove_attributes(operation)


def _is_identity(operation: Any) -> bool:
    if operation.name == "stablehlo.collective_permute":  # with no pair of devices it gives zeros
        return len(operation.attributes["source_target_pairs"]) > 0
    return operation.name in _IDENTITIES or mlir.custom_call_target(operation) == "Sharding"


def _remove_attributes(operation: Any) -> None:
    ir = mlir.ir
    attributes = operation.attributes
    for name in (each for each in _ATTRIBUTES if each in attributes):
        del attributes[name]
    for name in (each for each in ("arg_attrs", "res_attrs") if each in attributes):
        kept = [
            {named.name: named.attr for named in each if named.name not in _ATTRIBUTES} for each in attributes[name]
        ]
        attributes[name] = ir.ArrayAttr.get([ir.DictAttr.get(each) for each in kept])
