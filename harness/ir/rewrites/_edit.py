"""Finds operations, replaces them, and moves the small computations that they carry in regions."""

from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

from jax.extend.mlir import ir
from jax.extend.mlir.dialects import stablehlo

from harness.ir import mlir
from harness.ir.rewrites._tensor import Tensor, tensor_type

Computation = Callable[..., Sequence[Tensor]]

PRODUCTS = ("stablehlo.dot_general", "stablehlo.dot", "stablehlo.convolution", "stablehlo.dynamic_conv")

CALLS = ("func.call", "stablehlo.composite")

OWN_LOOP = "harness.own_loop"  # marks the loop of a rewrite, whose state needs no guards

_MENDED = "harness.mended"
_SCALAR_VIEWS = ("stablehlo.broadcast_in_dim", "stablehlo.reshape")


def replace_each(module: Any, names: Sequence[str], replacement: Callable[[Any], Sequence[Tensor] | None]) -> bool:
    """Swaps each op of these names for what `replacement` emits. It gives None, and emits nothing, to keep the op."""
    changed = False
    for operation in find(module, names):
        if is_mended(operation):
            continue
        with ir.InsertionPoint(operation), operation.location:
            results = replacement(operation)
            if results is None:
                continue
            for old, new in zip(operation.results, results, strict=True):
                old.replace_all_uses_with(
                    new.value if new.value.type == old.type else stablehlo.convert(old.type, new.value)
                )
        operation.erase()
        changed = True
    return changed


def replace_operand(operation: Any, position: int, replacement: Callable[[Tensor], Tensor]) -> None:
    """Has the op read what `replacement` emits, just before it, from that operand."""
    with ir.InsertionPoint(operation), operation.location:
        operation.operands[position] = replacement(Tensor(operation.operands[position])).value


def find(module: Any, names: Collection[str]) -> list[Any]:
    return [operation for operation in mlir.walk(module.operation) if operation.name in names]


def reached(start: Iterable[Any], step: Callable[[Any], Iterable[Any]]) -> set[Any]:
    """The values that `step` leads to, again and again, and those that it starts from."""
    found = set(start)
    pending = list(found)
    while pending:
        new = set(step(pending.pop())) - found
        found |= new
        pending += new
    return found


def mark_mended(operation: Any) -> None:
    """For an op that a rewrite has made safe, in a way that cannot be seen from the op."""
    operation.attributes[_MENDED] = ir.UnitAttr.get()


def is_mended(operation: Any) -> bool:
    return _MENDED in operation.attributes


def operands(operation: Any) -> list[Tensor]:
    return [Tensor(value) for value in operation.operands]


def results(operation: Any) -> list[Tensor]:
    return [Tensor(value) for value in operation.results]


def is_dynamic(operation: Any) -> bool:
    return not all(tensor.is_static for tensor in (*operands(operation), *results(operation)))


def integers(operation: Any, name: str, default: Sequence[int] = ()) -> list[int]:
    """An attribute that is a list of integers. A matrix is read by rows."""
    if name not in operation.attributes:
        return list(default)
    attribute = operation.attributes[name]
    return [int(attribute[i]) for i in range(len(attribute))]


def fill_region(region: Any, types: Sequence[Any], body: Computation) -> None:
    block = region.blocks.append(*types)
    with ir.InsertionPoint(block):
        stablehlo.return_([result.value for result in body(*map(Tensor, block.arguments))])


def scalar_types(tensors: Sequence[Tensor]) -> list[Any]:
    return [tensor_type((), tensor.element) for tensor in tensors]


def terminator(region: Any) -> Any:
    operations = region.blocks[0].operations
    return operations[len(operations) - 1].operation


def is_only_carried(loop: Any, position: int) -> bool:
    """Whether a `while` hands that value on as it is."""
    return bool(terminator(loop.regions[1]).operands[position] == loop.regions[1].blocks[0].arguments[position])


def handed_on_as(user: Any, position: int) -> list[Any]:
    """What an operand may become as it is, by entering a loop or a function, or by leaving a function or a branch."""
    if user.name == "stablehlo.while":
        return [user.results[position], *(region.blocks[0].arguments[position] for region in user.regions)]
    if name := mlir.callee(user):
        return [function_body(user, name).blocks[0].arguments[position]]
    if user.name == "func.return":
        calls, name = find(user.parent.parent, CALLS), mlir.symbol_name(user.parent)
        return [call.results[position] for call in calls if mlir.callee(call) == name]
    if user.name == "stablehlo.return" and user.parent.name in mlir.BRANCHES:
        return [user.parent.results[position]]
    return []


def while_loop(keep_going: Callable[..., Tensor], step: Computation, start: Sequence[Tensor]) -> list[Tensor]:
    """A rewrite that calls this at a dynamic size needs `dynamic-control-flow`."""
    types = [tensor.value.type for tensor in start]
    loop = stablehlo.WhileOp(types, [tensor.value for tensor in start])
    loop.attributes[OWN_LOOP] = ir.UnitAttr.get()
    fill_region(loop.cond, types, lambda *state: [keep_going(*state)])
    fill_region(loop.body, types, step)
    return results(loop)


def is_elementwise(region: Any) -> bool:
    """Whether a computation on scalars can be applied to whole tensors."""
    return all(
        not operation.regions and not any(result.rank for result in results(operation))
        for operation in region.blocks[0].operations
    ) and all(is_elementwise(callee(call)) for call in region.blocks[0].operations if _is_call(call))


def on_bits(region: Any) -> Computation:
    """The region's computation, taking and giving unsigned integers as `Tensor.signless` does."""
    return lambda *arguments: [result.signless() for result in apply_region(region, arguments)]


def apply_region(region: Any, arguments: Sequence[Tensor]) -> list[Tensor]:
    """Emits a computation on scalars again: on other scalars, or if it is elementwise on tensors of one shape."""
    block, model = region.blocks[0], arguments[0]
    copies = {old: new.convert(old.type.element_type) for old, new in zip(block.arguments, arguments, strict=True)}

    def copy_of(value: Any) -> Tensor:
        return copies[value] if value in copies else Tensor(value)

    *body, end = [operation.operation for operation in block.operations]
    for operation in body:
        given = [copy_of(value) for value in operation.operands]
        if model.rank and given:
            made = _on_tensors(operation, [model.lift(tensor) for tensor in given])
        else:
            clone = operation.clone().operation
            for user in (*mlir.walk(clone), clone):
                for position, value in enumerate(user.operands):
                    user.operands[position] = copy_of(value).value if value in copies else value
            made = results(clone)
        copies.update(zip(operation.results, made, strict=True))
    return [model.lift(copy_of(value)) for value in end.operands]


def _on_tensors(operation: Any, given: Sequence[Tensor]) -> Sequence[Tensor]:
    if operation.name in _SCALAR_VIEWS:
        return given
    if _is_call(operation):
        return apply_region(callee(operation), given)
    types = [given[0].type_with(result.element) for result in results(operation)]
    return results(
        ir.Operation.create(operation.name, types, [each.value for each in given], mlir.attributes(operation))
    )


def _is_call(operation: Any) -> bool:
    return bool(operation.operation.name == "func.call")


def callee(call: Any) -> Any:
    return function_body(call, mlir.callee(call))


def function_body(user: Any, name: str) -> Any:
    """The region of a function that an operation names."""
    module = user.operation
    while module.name != "builtin.module":
        module = module.parent
    return ir.SymbolTable(module)[name].regions[0]


def computes_in(module: Any, element: str) -> bool:
    """Whether any op has a result with elements of this MLIR type."""
    results = (result for operation in mlir.walk(module.operation) for result in operation.results)
    return any(str(getattr(each.type, "element_type", "")) == element for each in results)
