"""IREE crashes on a loop from whose results it has dropped some state, and cannot schedule work around some loops.

It drops state that only the condition reads, or whose next value is a constant or another's, and then looks it up among
the results. `gmres` and Diffrax meet that. It miscounts likewise if a loop starts from the state of one around it, as
in `odeint`. It also puts the work on both sides of a loop into one submission, which would have to wait for itself, as
in HMC. And it gives up on tracing what waits for what through nested loops, as in NUTS.

Each result that the condition reads is given to a barrier that nothing reads. IREE keeps that barrier, and so the
result, and moves no work across it. Next values pass a `select` against the last ones, which it cannot see through. In
a loop with control flow inside they then pass a barrier, after which nothing is left to wait for. An inner loop starts
from copies. The loops of other rewrites need none of this, and so stay plain StableHLO.
"""

import math
from typing import Any, NamedTuple

from jax.extend.mlir import ir

from harness.ir import mlir
from harness.ir.rewrites import Fault, _edit
from harness.ir.rewrites._in_place import VIEWS, behind_a_fence, copied, hidden, hidden_truth, hold
from harness.ir.rewrites._loops import changed_state, control_flow_in, is_a_counter, is_counted
from harness.ir.rewrites._origins import Origins
from harness.ir.rewrites._ranges import known_value
from harness.ir.rewrites._tensor import Tensor

MENDS = Fault.REFUSAL
MARKS = ("stablehlo.while",)

_REWRITTEN = "harness.scheduled"
_MOST_FENCED_ELEMENTS = 1024  # a copy of larger state would cost time in every turn


class _Plan(NamedTuple):
    """Positions in a loop's state."""

    held: list[int]
    hidden: list[int]
    restarted: list[int]


def rewrite(module: Any) -> bool:
    origins, loops = Origins(module), _edit.find(module, MARKS)
    inner = {each for loop in loops for each in control_flow_in(loop)}
    plans = {
        loop: _Plan(_to_hold(loop, origins), _to_hide(loop, origins), _to_restart(loop) if loop in inner else [])
        for loop in loops
        if not (_edit.OWN_LOOP in loop.attributes or _REWRITTEN in loop.attributes)
    }
    for loop, plan in plans.items():
        if any(plan):
            with loop.location:
                _carry_out(loop, plan)
    return any(map(any, plans.values()))


def _carry_out(loop: Any, plan: _Plan) -> None:
    loop.attributes[_REWRITTEN] = ir.UnitAttr.get()
    for position in plan.restarted:
        _edit.replace_operand(loop, position, copied)
    is_fenced = any(control_flow_in(loop))
    if plan.hidden:
        _hide_next_values(loop, plan.hidden, is_fenced)
    # Results may share one buffer, which IREE would free after the last use of any that passed a barrier.
    for position in changed_state(loop) if plan.hidden and is_fenced else ():
        hold(loop.results[position])
    with ir.InsertionPoint.after(loop):
        for position in plan.held:
            hidden(Tensor(loop.results[position]))


def _to_hold(loop: Any, origins: Origins) -> list[int]:
    return _deciding(loop) if _may_drop_state(loop, origins) or _starts_from_work(loop) else []


def _to_hide(loop: Any, origins: Origins) -> list[int]:
    if is_counted(loop):
        return []
    following, changed = list(_edit.terminator(loop.regions[1]).operands), changed_state(loop)
    last = loop.regions[1].blocks[0].arguments

    def may_vanish(at: int) -> bool:
        """IREE may find a flag or a code to be constant, once it has inlined the calls and folded their ops."""
        value = following[at]
        is_a_flag = isinstance(value.type.element_type, ir.IntegerType) and value.type.rank == 0
        is_new = origins.of(value).isdisjoint(last[each] for each in changed) or not any(last[at].uses)
        return (is_a_flag or is_new or following.count(value) > 1) and not is_a_counter(loop, at)

    most = _MOST_FENCED_ELEMENTS if any(control_flow_in(loop)) else 0
    static = [at for at in changed if following[at].type.has_static_shape]
    return [at for at in static if 0 < math.prod(following[at].type.shape) <= most or may_vanish(at)]


def _to_restart(loop: Any) -> list[int]:
    """Of an inner loop: the state whose size IREE may not know, because it starts as a value that was handed on."""

    def is_handed_on(value: Any) -> bool:
        maker = mlir.defining_op(value)
        if maker is not None and maker.name in VIEWS:
            return is_handed_on(maker.operands[0])
        return maker is None or maker.name in (*mlir.CONTROL_FLOW, *_edit.CALLS)

    static = [] if is_counted(loop) else [at for at in changed_state(loop) if loop.operands[at].type.has_static_shape]
    return [at for at in static if is_handed_on(loop.operands[at])]


def _hide_next_values(loop: Any, positions: list[int], is_fenced: bool) -> None:
    """IREE ends a submission at each barrier, so one stands at the start, and the others together at the end."""
    body, end = loop.regions[1].blocks[0], _edit.terminator(loop.regions[1])
    with ir.InsertionPoint.at_block_begin(body):
        always = hidden_truth(True)
    with ir.InsertionPoint(end):
        values = {at: Tensor(end.operands[at]) for at in positions}
        copies = {
            at: value.signless().lift(always).where(value.signless(), Tensor(body.arguments[at]).signless())
            for at, value in values.items()
        }
        for at, copy in copies.items():
            end.operands[at] = (behind_a_fence(copy) if is_fenced else copy).convert(values[at].element).value


def _deciding(loop: Any) -> list[int]:
    """The positions of the state that the body changes and the condition reads."""
    return [at for at in changed_state(loop) if list(loop.regions[0].blocks[0].arguments[at].uses)]


def _may_drop_state(loop: Any, origins: Origins) -> bool:
    """A counter is safe, since its next value needs its last."""
    last, following = loop.regions[1].blocks[0].arguments, _edit.terminator(loop.regions[1]).operands
    return any(last[at] not in origins.of(following[at]) for at in _deciding(loop))


def _starts_from_work(loop: Any) -> bool:
    return any(_is_computed(loop.operands[at]) for at in changed_state(loop))


def _is_computed(value: Any) -> bool:
    """By a kernel that others may share. IREE makes a constant or a range again for each reader."""
    maker = mlir.defining_op(value)
    if maker is None:
        owner = value.owner.owner.operation
        return bool(owner.name == "func.func" and not mlir.is_public(owner))
    return maker.name != "stablehlo.iota" and known_value(value) is None
