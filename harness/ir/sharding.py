"""Takes the sharding out of a program for one device, where it means nothing. IREE cannot take it."""

import math
from typing import Any

import numpy as np
from jax.extend.mlir.dialects import sdy

from harness.ir import edits, mlir

_COLLECTIVES = {f"stablehlo.{name}" for name in ("all_reduce", "all_gather", "all_to_all", "reduce_scatter")}
_IDENTITIES = {*(f"sdy.{name}" for name in ("sharding_constraint", "reshard", "propagation_barrier")), *_COLLECTIVES}
_DEVICE_NUMBERS = ("stablehlo.partition_id", "stablehlo.replica_id")
_ACROSS_DEVICES = (*_COLLECTIVES, *_DEVICE_NUMBERS, "stablehlo.collective_permute")  # a pmap leaves these, and no mesh
_ATTRIBUTES = ("sdy.sharding", "sdy.sharding_rule", "mhlo.sharding")


def may_be_sharded(text: str) -> bool:
    """Spares most modules a parse."""
    return any(word in text for word in ("sdy.", "@Sharding", *_ACROSS_DEVICES))


def is_sharded(module: Any) -> bool:
    """A call to LAPACK has a rule for how it could be sharded, whether or not it is, so that does not count."""
    return any(
        each.name.startswith("sdy.") or each.name in _ACROSS_DEVICES or mlir.custom_call_target(each) == "Sharding"
        for each in mlir.walk(module.operation)
    )


def device_count(text: str) -> int:
    """The most that the module itself, a mesh or a collective speaks of."""
    with mlir.parsed(text, may_grow=False) as module:
        stated = module.operation.attributes
        counts = [stated[name].value for name in ("mhlo.num_partitions", "mhlo.num_replicas") if name in stated]
        return max([math.prod(counts), *map(_devices_of, mlir.walk(module.operation))])


def _devices_of(operation: Any) -> int:
    if operation.name == "sdy.mesh":
        return math.prod(sdy.MeshAxisAttr(axis).size for axis in sdy.MeshAttr(operation.attributes["mesh"]).axes)
    for name in ("replica_groups", "source_target_pairs"):
        if name in operation.attributes and isinstance(operation.attributes[name], mlir.ir.DenseElementsAttr):
            return int(np.array(operation.attributes[name]).max(initial=0)) + 1
    return 1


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
