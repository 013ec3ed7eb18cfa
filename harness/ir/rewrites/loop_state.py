"""IREE crashes on a loop from whose results it has dropped some state, and cannot schedule work around some loops.

It drops state that only the condition reads, or whose next value is a constant or another's, and then looks it up among
the results. `gmres` and Diffrax meet that. It also puts the work on both sides of a loop into one submission, which
would have to wait for itself, as in HMC.

Each result that the condition reads is given to a barrier that nothing reads. IREE keeps that barrier, and so the
result, and moves no work across it. Next values are copied in a way that it cannot see through. The loops of other
rewrites need neither, and so stay plain StableHLO.
"""

from typing import Any

from jax.extend.mlir import ir

from harness.ir import mlir
from harness.ir.rewrites import Fault, _edit
from harness.ir.rewrites._in_place import BARRIERS, copied, hidden_truth
from harness.ir.rewrites._origins import Origins
from harness.ir.rewrites._ranges import known_value
from harness.ir.rewrites._tensor import Tensor

MENDS = Fault.REFUSAL
MARKS = ("stablehlo.while",)


def rewrite(module: Any) -> bool:
    origins = Origins(module)
    loops = [loop for loop in _edit.find(module, MARKS) if _edit.SCHEDULED not in loop.attributes]
    plans = [(loop, _to_hold(loop, origins), _to_copy(loop, origins)) for loop in loops]
    for loop, held, hidden in (plan for plan in plans if plan[1] or plan[2]):
        loop.attributes[_edit.SCHEDULED] = ir.UnitAttr.get()
        with loop.location:
            _copy_next_values(loop, hidden)
            with ir.InsertionPoint.after(loop):
                for result in (Tensor(loop.results[position]).signless().value for position in held):
                    ir.Operation.create(BARRIERS[1], [result.type], [result])
    return any(held or hidden for _, held, hidden in plans)


def _to_hold(loop: Any, origins: Origins) -> list[int]:
    return _deciding(loop) if _may_drop_state(loop, origins) or _starts_from_work(loop) else []


def _to_copy(loop: Any, origins: Origins) -> list[int]:
    if _is_counted(loop):
        return []
    following, changed = list(_edit.terminator(loop.regions[1]).operands), _changed(loop)
    last = {loop.regions[1].blocks[0].arguments[at] for at in changed}

    def may_vanish(value: Any) -> bool:
        """IREE may find a flag or a code to be constant, once it has inlined the calls and folded their ops."""
        is_a_flag = isinstance(value.type.element_type, ir.IntegerType) and value.type.rank == 0
        return is_a_flag or following.count(value) > 1 or last.isdisjoint(origins.of(value))

    static = [at for at in changed if following[at].type.has_static_shape]
    return [at for at in static if may_vanish(following[at]) and not _is_a_counter(loop, at)]


def _copy_next_values(loop: Any, positions: list[int]) -> None:
    """IREE ends a submission at each barrier, so those that hide the copies stand together at the start."""
    end = _edit.terminator(loop.regions[1])
    with ir.InsertionPoint.at_block_begin(loop.regions[1].blocks[0]):
        conditions = [hidden_truth(True) for _ in positions]
    with ir.InsertionPoint(end):
        for position, condition in zip(positions, conditions, strict=True):
            end.operands[position] = copied(Tensor(end.operands[position]), condition).value


def _is_counted(loop: Any) -> bool:
    """Whether it counts up to a constant, as a scan does. IREE makes another kind of loop of that."""
    test = mlir.defining_op(_edit.terminator(loop.regions[0]).operands[0])
    if test is None or test.name != "stablehlo.compare" or known_value(test.operands[1]) is None:
        return False
    seen = list(loop.regions[0].blocks[0].arguments)
    return test.operands[0] in seen and _is_a_counter(loop, seen.index(test.operands[0]))


def _is_a_counter(loop: Any, position: int) -> bool:
    step = mlir.defining_op(_edit.terminator(loop.regions[1]).operands[position])
    last = loop.regions[1].blocks[0].arguments[position]
    return step is not None and step.name == "stablehlo.add" and last in list(step.operands)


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
