"""Tells where the elements of a value come from."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from jax.extend.mlir import ir

from harness.ir import mlir
from harness.ir.rewrites import _edit
from harness.ir.rewrites._in_place import BARRIERS, READ_ONLY_A_SIZE, SLICES, VIEWS, Write, is_a_fence


class _Sources(NamedTuple):
    """Within one function: its arguments, the state that it loads, the values that a loop changes, and fences."""

    possible: frozenset[Any]
    sure: frozenset[Any]  # whichever branches are taken


class Origins:
    """Traces values back through calls, branches and loops. What it has found does not follow later edits."""

    def __init__(self, module: Any) -> None:
        self._functions = mlir.functions(module)
        self._calls: dict[str, list[Any]] = {}
        for call in _edit.find(module, _edit.CALLS):
            self._calls.setdefault(mlir.callee(call), []).append(call)
        self._found: dict[Any, _Sources] = {}

    def of(self, value: Any) -> set[Any]:
        """All that it may be computed from, in any call of its function."""
        found: set[Any] = set()
        for source in self._sources(value).possible:
            found = found.union([source], *map(self.of, self.passed_as(source)))
        return found

    def of_destinations(self, write: Write) -> set[Any]:
        return set().union(*(self.of(write.operation.operands[position]) for position in write.destinations))

    def reads_a_buffer(self, value: Any) -> bool:
        """Whether that is sure. A scalar may be kept on the host, unless a barrier hides it."""
        for source in self._sources(value).sure:
            if passed := self.passed_as(source):
                if all(map(self.reads_a_buffer, passed)):
                    return True
            elif getattr(source.type, "rank", 0) or getattr(mlir.defining_op(source), "name", "") in BARRIERS:
                return True
        return False

    def outlives_a_turn(self, values: Sequence[Any], user: Any) -> bool:
        """Whether the user may stand in a loop in whose turns none of the values changes."""
        sources = set().union(*(self._sources(each).sure for each in values))
        around = user.parent
        while around.name not in ("stablehlo.while", "func.func"):
            around = around.parent
        if around.name == "stablehlo.while":
            return not any(_is_within(each, around) for each in sources)
        if not all(map(self.passed_as, sources)):
            return False
        positions = [ir.BlockArgument(each).arg_number for each in sources]
        calls = self._calls.get(mlir.symbol_name(around), [])
        return any(self.outlives_a_turn([call.operands[at] for at in positions], call) for call in calls)

    def may_be_a_slice(self, value: Any) -> bool:
        """Once IREE has inlined the calls and simplified the ops."""
        seen, pending = {value}, [value]
        while pending:
            each = pending.pop()
            maker = mlir.defining_op(each)
            if maker is None:
                behind = self.passed_as(each) or self._behind(each) or []
            elif maker.name in SLICES or _cuts_off(maker):
                return True
            else:
                behind = (self._behind(each) or [])[:1] if maker.name in VIEWS or mlir.callee(maker) else []
            pending += set(behind) - seen
            seen.update(behind)
        return False

    def passings(self, value: Any) -> list[tuple[Any, int]]:
        """For an argument of a private function, each call and its position there."""
        owner = None if mlir.defining_op(value) else value.owner.owner.operation
        if owner is None or owner.name != "func.func" or mlir.is_public(owner):
            return []
        return [(call, ir.BlockArgument(value).arg_number) for call in self._calls.get(mlir.symbol_name(owner), [])]

    def passed_as(self, value: Any) -> list[Any]:
        return [call.operands[position] for call, position in self.passings(value)]

    def _sources(self, value: Any) -> _Sources:
        # A deep model is too deep for recursion. Each value comes up twice: before those behind it, and after them.
        pending: list[tuple[Any, list[Any] | None]] = [(value, None)]
        while pending:
            each, behind = pending.pop()
            if each in self._found:
                continue
            if behind is not None:
                self._found[each] = self._joined(each, behind)
            elif (behind := self._behind(each)) is None:
                self._found[each] = _Sources(frozenset([each]), frozenset([each]))
            else:
                pending += [(each, behind), *((source, None) for source in behind)]
        return self._found[value]

    def _behind(self, value: Any) -> list[Any] | None:
        """None for a source."""
        maker = mlir.defining_op(value)
        if maker is None:
            owner = value.owner.owner.operation
            if owner.name == "stablehlo.while":
                return _unchanged_by(owner, ir.BlockArgument(value).arg_number)
            return None if owner.name == "func.func" else []  # an element, in the body of a reduction or the like
        position = ir.OpResult(value).result_number
        if maker.name in BARRIERS:
            return None if is_a_fence(maker) else [maker.operands[position]]
        if maker.name == "util.global.load":
            return None
        if maker.name in READ_ONLY_A_SIZE:
            return []
        if maker.name == "stablehlo.while":
            return _unchanged_by(maker, position)
        if name := mlir.callee(maker):
            return [_edit.terminator(self._functions[name].regions[0]).operands[position], *maker.operands]
        if maker.name in mlir.BRANCHES:
            return [_edit.terminator(region).operands[position] for region in maker.regions]
        return [*maker.operands, *(each for inner in mlir.walk(maker) for each in inner.operands)]

    def _joined(self, value: Any, behind: Sequence[Any]) -> _Sources:
        found, maker = [self._found[each] for each in behind], mlir.defining_op(value)
        if maker is not None and (name := mlir.callee(maker)):
            given = dict(zip(mlir.entry_block(self._functions[name]).arguments, found[1:], strict=True))
            return _Sources(
                frozenset().union(*(given[each].possible if each in given else [each] for each in found[0].possible)),
                frozenset().union(*(given[each].sure if each in given else [each] for each in found[0].sure)),
            )
        is_a_choice = maker is not None and maker.name in mlir.BRANCHES
        sure = [each.sure for each in found]
        return _Sources(
            frozenset().union(*(each.possible for each in found)),
            frozenset.intersection(*sure) if is_a_choice else frozenset().union(*sure),
        )


def _is_within(value: Any, loop: Any) -> bool:
    maker = mlir.defining_op(value)
    around = value.owner.owner.operation if maker is None else maker.parent
    while around.name != "func.func" and around != loop:
        around = around.parent
    return bool(around == loop)


def _cuts_off(operation: Any) -> bool:
    """Whether it is a pad with a negative edge, or a gather of one window."""
    if operation.name == "stablehlo.gather":
        return bool(operation.operands[1].type.rank <= 1)
    edges = [*_edit.integers(operation, "edge_padding_low"), *_edit.integers(operation, "edge_padding_high")]
    return min(edges, default=0) < 0


def _unchanged_by(loop: Any, position: int) -> list[Any] | None:
    return [loop.operands[position]] if _edit.is_only_carried(loop, position) else None
