"""Joins the exports of a Program's methods into one module, with the state in globals."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from jax.extend.mlir import ir

from harness.ir import constants, iree_globals, mlir
from harness.sources.program.layout import Slot

_OWNED = "$$"  # between a method's name and that of one of its helpers, while they are kept apart


@dataclass(frozen=True)
class Part:
    """A module whose @main takes the values of `reads` first, and returns those of `writes` last."""

    name: str
    text: str
    reads: Sequence[Slot]
    writes: Sequence[Slot]
    is_located: bool = False


def assemble(name: str, slots: Sequence[Slot], parts: Sequence[Part]) -> str:
    """Every public function takes the weights first, so that a trial can hold them as it does for any function."""
    weights = [slot for slot in slots if slot.weight]
    with mlir.parsed("module {\n" + "".join(_with_state(part, weights) for part in parts) + "}") as module:
        module.operation.attributes["sym_name"] = ir.StringAttr.get(name)
        with ir.InsertionPoint.at_block_begin(module.body):
            for slot in (slot for slot in slots if not slot.weight):
                kept = None if slot.initial is None else slot.initial.view(iree_globals.kept_dtype(slot.dtype))
                initial = None if kept is None else mlir.dense_attribute(kept)
                iree_globals.declare(slot.symbol, slot.declared, initial, slot.mutable)
        _share_helpers(module)
        constants.check(module)
        return mlir.to_text(module, locations=any(part.is_located for part in parts))


def with_accessors(
    module_text: str,
    weights: Sequence[Slot],
    readers: Mapping[str, Sequence[Slot]],
    writers: Mapping[str, Sequence[Slot]],
) -> str:
    """Adds functions that return the values of globals, and others that take new ones."""
    if not (readers or writers):
        return module_text
    with mlir.parsed(module_text) as module:
        for name, slots in writers.items():
            function = mlir.add_function(module, name, _types([*weights, *slots]), "public")
            block = mlir.entry_block(function)
            with ir.InsertionPoint(block):
                for slot, value in zip(slots, list(block.arguments)[len(weights) :], strict=True):
                    iree_globals.store(slot.symbol, slot.declared, value, may_be_a_copy=False)
            mlir.finish_function(function, [])
        for name, slots in readers.items():
            function = mlir.add_function(module, name, _types(weights), "public")
            with ir.InsertionPoint(mlir.entry_block(function)):
                values = [iree_globals.load(slot.symbol, slot.declared) for slot in slots]
            mlir.finish_function(function, values)
        return mlir.to_text(module, locations="#loc" in module_text)


def _types(slots: Sequence[Slot]) -> list[Any]:
    return [mlir.to_mlir_type(slot.dtype, slot.declared.shape) for slot in slots]


def _with_state(part: Part, weights: Sequence[Slot]) -> str:
    with mlir.parsed(part.text) as module:
        main = mlir.functions(module)["main"]
        block, end = mlir.entry_block(main), mlir.children(main)[-1]
        own, nowhere = list(block.arguments), ir.Location.unknown()
        # Arguments can be added only at the end, so the method's own are added again after the weights.
        given = {slot: block.add_argument(each, nowhere) for slot, each in zip(weights, _types(weights), strict=True)}
        with ir.InsertionPoint.at_block_begin(block):
            values = [
                given[slot] if slot.weight else iree_globals.load(slot.symbol, slot.declared) for slot in part.reads
            ]
        values += [block.add_argument(each.type, each.location) for each in own[len(values) :]]
        for value in values:
            block.arguments[0].replace_all_uses_with(value)
            block.erase_argument(0)
        returned = list(end.operands)
        count = len(returned) - len(part.writes)
        with ir.InsertionPoint(end):
            for slot, value in zip(part.writes, returned[count:], strict=True):
                iree_globals.store(slot.symbol, slot.declared, value, _may_be_a_copy(slot, part))
        end.erase()
        mlir.finish_function(main, returned[:count])
        del main.attributes["sym_visibility"]
        members = mlir.children(module.operation)
        for member in members:
            _rename(module, member, part.name + _OWNED + mlir.symbol_name(member))
        _rename(module, main, part.name)
        return "".join(
            member.get_asm(use_local_scope=True, enable_debug_info=part.is_located) + "\n" for member in members
        )


def _may_be_a_copy(slot: Slot, part: Part) -> bool:
    """Whether the value stored could come down to that of another global, once the compiler has simplified it."""
    kept = iree_globals.kept_type(slot.declared)
    return any(other is not slot and iree_globals.kept_type(other.declared) == kept for other in part.reads)


def _rename(module: Any, member: Any, name: str) -> None:
    ir.SymbolTable.replace_all_symbol_uses(mlir.symbol_name(member), name, module.operation)
    ir.SymbolTable.set_symbol_name(member, name)


def _share_helpers(module: Any) -> None:
    """Keeps one of each helper that several methods have, and gives it back its own name if that is free."""

    def helpers() -> list[tuple[str, Any]]:
        named = [
            (mlir.symbol_name(each), each) for each in mlir.children(module.operation) if each.name != "util.global"
        ]
        return [(symbol, each) for symbol, each in named if _OWNED in symbol]

    first: dict[str, str]
    merged = True
    while merged:  # callers become equal only once their callees have been merged
        merged, first = False, {}
        for symbol, helper in helpers():
            text = helper.get_asm(use_local_scope=True).replace(symbol, symbol.rpartition(_OWNED)[2], 1)
            if first.setdefault(text, symbol) != symbol:
                ir.SymbolTable.replace_all_symbol_uses(symbol, first[text], module.operation)
                helper.erase()
                merged = True
    taken = {mlir.symbol_name(each) for each in mlir.children(module.operation)}
    for symbol, helper in helpers():
        own = symbol.rpartition(_OWNED)[2]
        if own not in taken:
            _rename(module, helper, own)
            taken.add(own)
