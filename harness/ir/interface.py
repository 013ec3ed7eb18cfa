"""What a module's function accepts. IREE ignores JAX's shape assertions, so we check them before every call."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from jax.extend.mlir import refine_polymorphic_shapes

from harness.core import dtypes
from harness.core.errors import UsageError, unknown_name
from harness.ir import mlir

_ADVICE = ("Using the following polymorphic shapes", "Please see https")


class Interface:
    def __init__(self, module_text: str, function: str = "main") -> None:
        with mlir.parsed(module_text, may_grow=False) as module:
            functions = mlir.functions(module)
            if function not in functions:
                raise unknown_name("function", function, functions)
            declared = mlir.function_type(functions[function])
            self.inputs = [mlir.tensor_type(each) for each in mlir.flat_types(declared.inputs)]
            self.outputs = [mlir.tensor_type(each) for each in mlir.flat_types(declared.results)]
        self._text, self._function = module_text, function
        self.check_shapes = functools.lru_cache(maxsize=1024)(self._check_shapes)

    def accept(self, values: Sequence[Any], names: Sequence[str] = ()) -> list[np.ndarray]:
        """The values as arrays of the module's own dtypes. Raises UsageError for any that it was not exported for."""
        if len(values) != len(self.inputs):
            raise UsageError(f"the module takes {len(self.inputs)} array(s), and was given {len(values)}")
        names = names or [f"argument {position}" for position in range(len(values))]
        arrays = [as_array(*each) for each in zip(values, self.inputs, names, strict=True)]
        self.check_shapes(tuple(array.shape for array in arrays))
        return arrays

    def _check_shapes(self, shapes: tuple[tuple[int, ...], ...]) -> None:
        """Has JAX's own shape refinement evaluate the assertions in the module."""
        if not any(None in wanted.shape for wanted in self.inputs):
            return
        with mlir.parsed(self._text) as module:
            main = mlir.functions(module)[self._function]
            block = mlir.entry_block(main)
            if not _keep_only_assertions(block):
                return
            for argument, wanted, shape in zip(block.arguments, self.inputs, shapes, strict=True):
                argument.set_type(mlir.to_mlir_type(wanted.dtype, shape))
            mlir.refresh_function_type(main)
            mlir.drop_dead_functions(module)
            for member in mlir.children(module.operation):
                if member.name == "util.global":  # a dialect that JAX's refinement cannot parse
                    member.erase()
            guard = mlir.to_text(module)
        try:
            refine_polymorphic_shapes(guard.encode(), enable_shape_assertions=True, validate_static_shapes=False)
        except Exception as error:
            reason = str(error).rpartition("error: ")[2].removeprefix("INVALID_ARGUMENT: ")
            for advice in _ADVICE:
                reason = reason.partition(advice)[0]
            raise UsageError(f"refused inputs of shapes {', '.join(map(str, shapes))}: {reason.strip()}") from None


def _keep_only_assertions(block: Any) -> bool:
    """Cuts a function down to its shape assertions and what they read. False if it has none."""
    operations = [op.operation for op in block.operations]
    with mlir.ir.InsertionPoint(operations[-1]):
        mlir.ir.Operation.create("func.return")
    found = False
    for operation in reversed(operations):
        if mlir.custom_call_target(operation) == "shape_assertion":
            found = True
        elif not any(list(result.uses) for result in operation.results):
            operation.erase()
    return found


def adapt(value: Any, dtype: np.dtype) -> np.ndarray:
    """Python numbers and lists take the dtype if they fit it. An array keeps its own."""
    array = np.asarray(value)
    if not hasattr(value, "dtype") and array.dtype.kind in "biufc":
        rounds = dtypes.is_inexact(dtype) and (array.dtype.kind != "c" or dtype.kind == "c")
        if rounds or (array.dtype.kind in "biu" and (array.astype(dtype) == array).all()):
            return array.astype(dtype)
    return array.astype(array.dtype.newbyteorder("=")) if array.dtype.byteorder == ">" else array


def as_array(value: Any, wanted: mlir.TensorType, name: str) -> np.ndarray:
    try:
        array = adapt(value, wanted.dtype)
    except (TypeError, ValueError) as error:
        raise UsageError(f"{name} must be {wanted}, and is not an array: {error}") from None
    if array.dtype != wanted.dtype or not wanted.admits(array.shape):
        fix = (
            f"convert it with .astype({wanted.dtype.name!r})" if wanted.admits(array.shape) else "export for that shape"
        )
        raise UsageError(f"{name} must be {wanted}, not {dtypes.describe(array.dtype, array.shape)}; {fix}")
    return array
