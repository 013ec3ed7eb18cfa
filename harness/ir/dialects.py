"""What a user's module may hold besides plain StableHLO: other dialects, and tuples in a signature."""

from collections.abc import Iterator
from typing import Any

from jax.extend.mlir import ir
from jax.extend.mlir.dialects import stablehlo

from harness.ir import mlir

_KNOWN_TO_XLA = {"builtin", "func", "stablehlo", "chlo", "mhlo", "sdy"}


def in_generic_form(text: str) -> str:
    """jaxlib cannot read the syntax of linalg or tosa. IREE can, and anything reads the generic form that it prints."""
    with mlir.parsed(text, by_iree=True) as module:
        return str(module.operation.get_asm(print_generic_op_form=True))


def foreign_dialects(module: Any) -> list[str]:
    return sorted({operation.name.partition(".")[0] for operation in mlir.walk(module.operation)} - _KNOWN_TO_XLA)


def without_tuples(text: str) -> str:
    """@main takes and returns the members of its tuples, in order, as it does once IREE has compiled it."""
    if "tuple<" not in text:
        return text
    with mlir.parsed(text) as module:
        inner = mlir.functions(module)["main"]
        declared = mlir.function_type(inner)
        if not any(isinstance(each, ir.TupleType) for each in (*declared.inputs, *declared.results)):
            return text
        ir.SymbolTable.set_symbol_name(inner, "main_with_tuples")
        mlir.set_visibility(inner, "private")
        main = mlir.add_function(module, "main", mlir.flat_types(declared.inputs), "public")
        with ir.InsertionPoint(mlir.entry_block(main)):
            given = iter(mlir.entry_block(main).arguments)
            arguments = [_assembled(each, given) for each in declared.inputs]
            callee = {"callee": ir.FlatSymbolRefAttr.get("main_with_tuples")}
            call = ir.Operation.create("func.call", list(declared.results), arguments, callee)
            results = [member for result in call.results for member in _members(result)]
        mlir.finish_function(main, results)
        return mlir.to_text(module)


def _assembled(wanted: Any, values: Iterator[Any]) -> Any:
    if not isinstance(wanted, ir.TupleType):
        return next(values)
    members = [_assembled(wanted.get_type(i), values) for i in range(wanted.num_types)]
    return ir.Operation.create("stablehlo.tuple", [wanted], members).result


def _members(value: Any) -> Iterator[Any]:
    if not isinstance(value.type, ir.TupleType):
        yield value
        return
    for position in range(value.type.num_types):
        yield from _members(stablehlo.get_tuple_element(value, position))
