"""The marks by which a module says that a result may be written over an argument."""

from collections.abc import Collection
from typing import Any

from harness.ir import mlir

ALIAS, DONOR = "tf.aliasing_output", "jax.buffer_donor"


def _argument_attributes(function: Any) -> list[dict[str, Any]]:
    if "arg_attrs" not in function.attributes:
        return [{} for _ in mlir.function_type(function).inputs]
    return [{named.name: named.attr for named in each} for each in function.attributes["arg_attrs"]]


def _set_argument_attributes(function: Any, attributes: list[dict[str, Any]]) -> None:
    ir = mlir.bindings(function)
    function.attributes["arg_attrs"] = ir.ArrayAttr.get([ir.DictAttr.get(each) for each in attributes])


def donated_positions(function: Any) -> tuple[int, ...]:
    return tuple(at for at, each in enumerate(_argument_attributes(function)) if ALIAS in each or DONOR in each)


def donated_arguments(text: str, function: str = "main") -> tuple[int, ...]:
    with mlir.parsed(text, may_grow=False) as module:
        return donated_positions(mlir.functions(module)[function])


def paired_results(text: str, but_for: Collection[int] = ()) -> tuple[int, ...]:
    """Those of @main that are to be written over an argument, unless it is at one of these positions."""
    if ALIAS not in text:
        return ()
    with mlir.parsed(text, may_grow=False) as module:
        attributes = enumerate(_argument_attributes(mlir.functions(module)["main"]))
        return tuple(each[ALIAS].value for position, each in attributes if ALIAS in each and position not in but_for)


def unpair(function: Any) -> bool:
    """Donates each paired argument to no result in particular. Says whether there was one."""
    attributes = _argument_attributes(function)
    paired = [each for each in attributes if ALIAS in each]
    for each in paired:
        del each[ALIAS]
        each[DONOR] = mlir.bindings(function).BoolAttr.get(True)
    if paired:
        _set_argument_attributes(function, attributes)
    return bool(paired)


def donate(module: Any, positions: Collection[int]) -> None:
    """Marks arguments of @main as JAX does: each serves the first result of its type that no other serves."""
    main, ir = mlir.functions(module)["main"], mlir.bindings(module)
    attributes, declared = _argument_attributes(main), mlir.function_type(main)
    taken = {each[ALIAS].value for each in attributes if ALIAS in each}
    for position in (each for each in positions if not {ALIAS, DONOR} & attributes[each].keys()):
        free = [
            i for i, result in enumerate(declared.results) if result == declared.inputs[position] and i not in taken
        ]
        taken.update(free[:1])
        mark = {ALIAS: ir.IntegerAttr.get(ir.IntegerType.get_signless(32), free[0])} if free else {}
        attributes[position].update(mark or {DONOR: ir.BoolAttr.get(True)})
    if positions:
        _set_argument_attributes(main, attributes)


def with_donation(text: str, positions: Collection[int]) -> str:
    if not positions:
        return text
    with mlir.parsed(text) as module:
        donate(module, positions)
        return mlir.to_text(module, locations=True)
