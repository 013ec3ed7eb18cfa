"""IREE reads a tensor of dynamic size from the wrong place, when a loop or a branch hands it on.

It packs tensors into one buffer, and hands each on with its offset. Where that is a constant on one way in and depends
on a size on the other, it takes the constant for both. Behind a barrier, a tensor has no offset that IREE can see.

IREE also loses the sizes in a loop inside a loop. JAX's loops never change a size, so in its modules they are stated.

The barrier also hides that two results may share a buffer, so IREE would free it after the last use of either. It frees
nothing early that passes a barrier, so each result passes one more.
"""

from collections.abc import Sequence
from typing import Any

from jax.extend.mlir import ir

from harness.ir import mlir
from harness.ir.rewrites import Fault, _edit
from harness.ir.rewrites._in_place import fenced, hold
from harness.ir.rewrites._linalg import dynamic_sizes, with_sizes
from harness.ir.rewrites._loops import changed_state
from harness.ir.rewrites._tensor import Tensor

MENDS = Fault.WRONG_RESULT
MARKS = mlir.CONTROL_FLOW


def rewrite(module: Any) -> bool:
    is_from_jax = "jax.uses_shape_polymorphism" in module.operation.attributes
    changed = False
    for operation in _edit.find(module, MARKS):
        dynamic = [at for at, result in enumerate(operation.results) if _is_dynamic(result)]
        if not dynamic or _edit.is_mended(operation):
            continue
        with operation.location:
            handed_on = _handed_on(operation)
            for result in handed_on if len(handed_on) > 1 else ():
                hold(result)
            for position in dynamic:
                if operation.name == "stablehlo.while":
                    _guard_carried(operation, position, is_from_jax)
                else:
                    for region in operation.regions:
                        _fence_operand(_edit.terminator(region), position)
        _edit.mark_mended(operation)
        changed = True
    return changed


def _is_dynamic(value: Any) -> bool:
    return isinstance(value.type, ir.RankedTensorType) and not value.type.has_static_shape


def _handed_on(operation: Any) -> list[Any]:
    """The tensors that it gives, less those that a loop gives back as it got them."""
    if operation.name == "stablehlo.while":
        return [operation.results[at] for at in changed_state(operation)]
    return [each for each in operation.results if isinstance(each.type, ir.RankedTensorType)]


def _guard_carried(loop: Any, position: int, keeps_its_sizes: bool) -> None:
    start = loop.operands[position]
    seen_as = [*(region.blocks[0].arguments[position] for region in loop.regions), loop.results[position]]
    if _edit.is_only_carried(loop, position):
        for value in seen_as:
            value.replace_all_uses_with(start)
        _edit.terminator(loop.regions[1]).operands[position] = seen_as[1]
        return
    with ir.InsertionPoint(loop):
        sizes = dynamic_sizes(Tensor(start).signless()) if keeps_its_sizes else []
    _fence_operand(loop, position)
    _fence_operand(_edit.terminator(loop.regions[1]), position, sizes)
    if not keeps_its_sizes:
        return
    places = [
        *(ir.InsertionPoint.at_block_begin(each.blocks[0]) for each in loop.regions),
        ir.InsertionPoint.after(loop),
    ]
    for value, place in zip(seen_as, places, strict=True):
        uses, tensor = [(use.owner, use.operand_number) for use in value.uses], Tensor(value)
        with place:
            sized = with_sizes(tensor.signless(), sizes).convert(tensor.element)
        for user, number in uses:
            user.operands[number] = sized.value


def _fence_operand(operation: Any, position: int, sizes: Sequence[Any] = ()) -> None:
    with ir.InsertionPoint(operation):
        tensor = Tensor(operation.operands[position])
        operation.operands[position] = fenced(with_sizes(tensor.signless(), sizes)).convert(tensor.element).value
