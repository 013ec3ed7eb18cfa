"""IREE writes a result over the donated argument that it is paired with, while it still reads that argument.

The pairing is replaced by JAX's mark for an argument that is donated to no result in particular.
"""

from typing import Any

from jax.extend.mlir import ir

from harness.ir import mlir

MARKS = ("tf.aliasing_output",)


def rewrite(module: Any) -> bool:
    changed = False
    for function in mlir.functions(module).values():
        arguments = list(function.attributes["arg_attrs"]) if "arg_attrs" in function.attributes else []
        if any(MARKS[0] in attributes for attributes in arguments):
            function.attributes["arg_attrs"] = ir.ArrayAttr.get([_unpaired(attributes) for attributes in arguments])
            changed = True
    return changed


def _unpaired(attributes: Any) -> Any:
    named = {each.name: each.attr for each in attributes}
    if named.pop(MARKS[0], None) is not None:
        named["jax.buffer_donor"] = ir.BoolAttr.get(True)
    return ir.DictAttr.get(named)
