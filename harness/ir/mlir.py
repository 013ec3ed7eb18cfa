"""Small helpers over jaxlib's MLIR bindings."""

import contextlib
import re
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import numpy as np
from jax.extend.mlir import ir, passmanager
from jax.extend.mlir.dialects import func, stablehlo
from jax.interpreters.mlir import make_ir_context

from harness.core import dtypes
from harness.core.errors import UsageError
from harness.core.values import raw_bytes

BRANCHES = ("stablehlo.if", "stablehlo.case")
CONTROL_FLOW = ("stablehlo.while", *BRANCHES)

_IREE_BINDINGS = "iree.compiler.ir"
_SHARED_SOURCE_BYTES = 2**22


@dataclass(frozen=True)
class TensorType:
    dtype: np.dtype
    shape: tuple[int | None, ...]  # None: dynamic

    def admits(self, shape: Sequence[int | None]) -> bool:
        return len(shape) == len(self.shape) and all(a in (None, b) for a, b in zip(self.shape, shape, strict=True))

    def __str__(self) -> str:
        return dtypes.describe(self.dtype, self.shape)


def is_quantized(source: str | bytes) -> bool:
    return isinstance(source, str) and "!quant.uniform" in source


class _SharedContext(threading.local):
    """Making a context takes longer than parsing a small module."""

    context: Any = None
    seen = 0

    def for_source_of(self, size: int) -> Any:
        if size > _SHARED_SOURCE_BYTES // 16:
            return make_ir_context()
        if self.context is None or self.seen > _SHARED_SOURCE_BYTES:
            self.context, self.seen = make_ir_context(), 0
        self.seen += size
        return self.context


_shared = _SharedContext()


@contextlib.contextmanager
def parsed(source: str | bytes, *, may_grow: bool = True, by_iree: bool = False) -> Iterator[Any]:
    """A context never frees the constants that it has seen, so a module that may get new ones has its own."""
    # jaxlib's bindings lack the quant dialect. IREE's have it, and the helpers below work with either.
    api = import_module(_IREE_BINDINGS) if by_iree or is_quantized(source) else ir
    if api is not ir:
        context = api.Context()
    elif may_grow:
        context = make_ir_context()
    else:
        context = _shared.for_source_of(len(source))
    with context, api.Location.unknown():
        context.allow_unregistered_dialects = True
        try:
            module = api.Module.parse(source)
        except api.MLIRError as error:
            raise UsageError(f"not valid StableHLO: {_parse_problem(error)}") from None
        yield module


def _parse_problem(error: Any) -> str:
    if not error.error_diagnostics:
        return str(error)[:300]
    first = error.error_diagnostics[0]
    place = re.fullmatch(r'loc\("-":(\d+):(\d+)\)', str(first.location))  # any other is in the program's own source
    return (f"line {place[1]}, column {place[2]}: " if place else "") + first.message[:300]


@contextlib.contextmanager
def copied(module: Any) -> Iterator[Any]:
    """A copy in the same context, which shares the constants' data."""
    copy = ir.Module.create()
    for member in children(module.operation):
        member.clone(ir.InsertionPoint(copy.body))
    yield copy


def bindings(operation: Any) -> Any:
    """The `ir` module that an operation comes from."""
    return ir if isinstance(operation.operation, ir.Operation) else import_module(_IREE_BINDINGS)


def to_text(operation: Any, locations: bool = False) -> str:
    return str(operation.operation.get_asm(enable_debug_info=locations)).rstrip() + "\n"


def children(operation: Any) -> list[Any]:
    return [op.operation for region in operation.regions for block in region.blocks for op in block.operations]


def walk(operation: Any) -> Iterator[Any]:
    """Every operation inside this one, each after those nested in it."""
    # To list a block's ops is many times slower where jaxlib's bindings lack their dialect.
    found, advance = [], bindings(operation).WalkResult.ADVANCE

    def visit(inner: Any) -> Any:
        found.append(inner)
        return advance

    operation.operation.walk(visit)
    return iter(found[:-1])


def functions(module: Any) -> dict[str, Any]:
    return {symbol_name(op): op for op in children(module.operation) if op.name == "func.func"}


def symbol_name(operation: Any) -> str:
    return str(operation.attributes["sym_name"].value)


def entry_block(function: Any) -> Any:
    return function.regions[0].blocks[0]


def function_type(function: Any) -> Any:
    return function.attributes["function_type"].value


def refresh_function_type(function: Any) -> None:
    """Makes the declared type match the body, after its arguments or results have been edited."""
    inputs = [argument.type for argument in entry_block(function).arguments]
    results = [value.type for value in children(function)[-1].operands]
    api = bindings(function)
    function.attributes["function_type"] = api.TypeAttr.get(api.FunctionType.get(inputs, results))
    for name in ("arg_attrs", "res_attrs"):
        if name in function.attributes:
            del function.attributes[name]


def add_function(module: Any, name: str, inputs: Sequence[Any], visibility: str) -> Any:
    """A function with an empty body. finish_function ends it."""
    function = func.FuncOp(name, (list(inputs), []), visibility=visibility, ip=ir.InsertionPoint(module.body))
    function.add_entry_block()
    return function.operation


def finish_function(function: Any, results: Sequence[Any]) -> None:
    func.ReturnOp(list(results), ip=ir.InsertionPoint(entry_block(function)))
    refresh_function_type(function)


def drop_dead_functions(module: Any) -> None:
    passes = passmanager if bindings(module) is ir else import_module("iree.compiler.passmanager")
    passes.PassManager.parse("builtin.module(symbol-dce)").run(module.operation)


def expand_chlo(module: Any) -> None:
    """Functions such as digamma become sequences of StableHLO's own operations."""
    stablehlo.register_stablehlo_passes()
    passmanager.PassManager.parse("builtin.module(func.func(chlo-legalize-to-stablehlo))").run(module.operation)


def is_public(function: Any) -> bool:
    return "sym_visibility" not in function.attributes or function.attributes["sym_visibility"].value == "public"


def set_visibility(function: Any, visibility: str) -> None:
    """The bindings' own refuses a function that states none, as one that was written by hand may."""
    function.attributes["sym_visibility"] = ir.StringAttr.get(visibility)


def replace_op(operation: Any, values: Iterable[Any]) -> None:
    """Erases it, and has the users of its results read these values."""
    for result, value in zip(operation.results, values, strict=True):
        result.replace_all_uses_with(value)
    operation.erase()


def interpose(value: Any, build: Callable[[Any], Any]) -> Any:
    """Has the users of an op's result read what `build` makes of it, just after that op."""
    uses = [(use.owner, use.operand_number) for use in value.uses]
    with ir.InsertionPoint.after(defining_op(value)):
        replacement = build(value)
    for user, position in uses:
        user.operands[position] = replacement
    return replacement


def is_on_whole_tensors(operation: Any) -> bool:
    """False inside a reducer or a comparator, which works on scalars and may not read values from outside."""
    parent = operation.parent
    return parent.name == "func.func" or (parent.name in CONTROL_FLOW and is_on_whole_tensors(parent))


def callee(operation: Any) -> str:
    """The function that a call or a composite runs. Empty for any other operation."""
    name = {"func.call": "callee", "stablehlo.composite": "decomposition"}.get(operation.name)
    return str(operation.attributes[name].value) if name else ""


def call_with_more(call: Any, operands: Sequence[Any], result_types: Sequence[Any]) -> None:
    """Replaces a call, or a composite, by a call with these operands after its own."""
    with ir.InsertionPoint(call):
        longer = ir.Operation.create(
            "func.call",
            list(result_types),
            [*call.operands, *operands],
            {"callee": ir.FlatSymbolRefAttr.get(callee(call))},
        )
    replace_op(call, longer.results)


def defining_op(value: Any) -> Any:
    """None for a block's argument."""
    return getattr(value.owner, "operation", None)


def attributes(operation: Any) -> dict[str, Any]:
    """Not for a constant: the bindings abort on one that is complex."""
    return {operation.attributes[i].name: operation.attributes[i].attr for i in range(len(operation.attributes))}


def custom_call_target(operation: Any) -> str | None:
    if operation.name != "stablehlo.custom_call":
        return None
    return str(operation.attributes["call_target_name"].value)


def flat_types(types: Iterable[Any]) -> list[Any]:
    """With the members of each tuple in its place."""
    flat = []
    for each in types:
        is_tuple = type(each).__name__ == "TupleType"
        flat += flat_types(map(each.get_type, range(each.num_types))) if is_tuple else [each]
    return flat


def tensor_type(mlir_type: Any) -> TensorType:
    if type(mlir_type).__name__ != "RankedTensorType":
        raise UsageError(f"a value of type {mlir_type} cannot cross the runtime boundary; only ranked tensors can")
    shape = tuple(None if mlir_type.is_dynamic_dim(axis) else size for axis, size in enumerate(mlir_type.shape))
    return TensorType(dtypes.from_mlir_name(str(mlir_type.element_type)), shape)


def to_mlir_type(dtype: np.dtype, shape: Sequence[int | None]) -> Any:
    sizes = [ir.ShapedType.get_dynamic_size() if size is None else size for size in shape]
    return ir.RankedTensorType.get(sizes, ir.Type.parse(dtypes.mlir_name(dtype)))


def dense_attribute(array: np.ndarray) -> Any:
    declared = to_mlir_type(array.dtype, array.shape)
    if array.dtype.kind == "b":  # the bindings know how this version of MLIR packs them
        return ir.DenseElementsAttr.get(np.ascontiguousarray(array), shape=list(array.shape))
    return ir.DenseElementsAttr.get(raw_bytes(array), type=declared)


def emit_constant(array: np.ndarray) -> Any:
    return stablehlo.constant(dense_attribute(array))


def constant_array(operation: Any) -> np.ndarray:
    """The value of a stablehlo.constant, of any supported dtype."""
    return value_attribute(operation, operation.results[0].type)


def attribute_array(attribute: Any) -> np.ndarray:
    constant = ir.Operation.create("stablehlo.constant", [attribute.type], attributes={"value": attribute}, ip=False)
    return constant_array(constant)


def value_attribute(operation: Any, mlir_type: Any) -> np.ndarray:
    declared = tensor_type(mlir_type)
    shape = [size or 0 for size in declared.shape]
    if dtypes.is_numpys_own(declared.dtype) and declared.dtype.kind != "c":
        return np.array(operation.attributes["value"], declared.dtype).reshape(shape)
    # The bindings expose no buffer for the other types, but the printer gives the elements' raw bytes.
    return np.array(np.broadcast_to(_printed_elements(operation, declared.dtype), int(np.prod(shape)))).reshape(shape)


def _printed_elements(operation: Any, dtype: np.dtype) -> np.ndarray:
    alone = operation.clone(False)  # or the printer would go over its whole function
    body = alone.operation.get_asm().partition("dense<")[2].partition("> : tensor")[0]
    alone.erase()
    if body.startswith('"0x'):
        return np.frombuffer(bytes.fromhex(body[3:-1]), dtype)
    part = dtypes.float_info(dtype).dtype if dtype.kind == "c" else dtype
    number = float if dtypes.is_inexact(dtype) else int

    def element(word: str) -> Any:
        return np.array(int(word, 16), f"u{part.itemsize}").view(part) if word.startswith("0x") else number(word)

    return np.array([element(word) for word in body.translate(_PUNCTUATION).split()], part).view(dtype)


_PUNCTUATION = str.maketrans("[](),", "     ")
