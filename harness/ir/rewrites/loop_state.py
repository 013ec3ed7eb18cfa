"""IREE crashes on a loop whose state only its condition reads, and cannot schedule a value used before and after one.

It drops such state from the loop's results, and then looks it up there. It also puts the work on both sides of a loop
into one submission, which would have to wait for itself. `gmres` meets the first fault, and a sampler the second.

Each result that the condition reads is given to a barrier that nothing reads. IREE keeps that barrier, and so the
result, and moves no work across it. The loops of other rewrites need none, and so stay plain StableHLO.
"""

from typing import Any

from jax.extend.mlir import ir

from harness.ir import mlir
from harness.ir.rewrites import Fault, _edit
from harness.ir.rewrites._in_place import BARRIERS
from harness.ir.rewrites._origins import Origins
from harness.ir.rewrites._ranges import known_value
from harness.ir.rewrites._tensor import Tensor

MENDS = Fault.REFUSAL
MARKS = ("stablehlo.while",)


def rewrite(module: Any) -> bool:
    origins = Origins(module)
    loops = [loop for loop in _edit.find(module, MARKS) if _edit.SCHEDULED not in loop.attributes]
    at_risk = [
        loop for loop in loops if _deciding(loop) and (_may_drop_state(loop, origins) or _starts_from_work(loop))
    ]
    for loop in at_risk:
        loop.attributes[_edit.SCHEDULED] = ir.UnitAttr.get()
        with ir.InsertionPoint.after(loop), loop.location:
            for position in _deciding(loop):
                held = Tensor(loop.results[position]).signless().value
                ir.Operation.create(BARRIERS[1], [held.type], [held])
    return bool(at_risk)


def _changed(loop: Any) -> list[int]:
    tensors = [at for at, result in enumerate(loop.results) if isinstance(result.type, ir.RankedTensorType)]
    return [at for at in tensors if not _edit.is_only_carried(loop, at)]


def _deciding(loop: Any) -> list[int]:
    """The positions of the state that the body changes and the condition reads."""
    return [at for at in _changed(loop) if list(loop.regions[0].blocks[0].arguments[at].uses)]


def _may_drop_state(loop: Any, origins: Origins) -> bool:
    """A counter is safe, since its next value needs its last."""
    last, following = loop.regions[1].blocks[0].arguments, _edit.terminator(loop.regions[1]).operands
    return any(last[at] not in origins.of(following[at]) for at in _deciding(loop))


def _starts_from_work(loop: Any) -> bool:
    return any(_is_computed(loop.operands[at]) for at in _changed(loop))


def _is_computed(value: Any) -> bool:
    """By a kernel that others may share. IREE makes a constant or a range again for each reader."""
    maker = mlir.defining_op(value)
    if maker is None:
        owner = value.owner.owner.operation
        return bool(owner.name == "func.func" and not mlir.is_public(owner))
    return maker.name != "stablehlo.iota" and known_value(value) is None
