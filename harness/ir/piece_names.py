"""Tells apart the pieces that come from the same line of Python, as the layers of a model do."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from harness.ir.cutting import Piece
from harness.ir.places import Frame, place_lines

_Stack = tuple[Frame, ...]


@dataclass(frozen=True)
class PieceName:
    title: str
    place: tuple[str, ...]


def piece_names(pieces: Sequence[Piece]) -> dict[Piece, PieceName]:
    """`pieces` are in the program's order."""
    visits: Counter[_Stack] = Counter()
    twins: Counter[tuple[object, ...]] = Counter()
    before: set[_Stack] = set()
    counted = []
    for piece in pieces:
        if piece.stack:
            visits.update(set(_callers(piece.stack)) - before)
            before = set(_callers(piece.stack))
        twins[_likeness(piece)] += 1
        counted.append((twins[_likeness(piece)], [visits[each] for each in _callers(piece.stack)]))
    names = {}
    for piece, (twin, so_far) in zip(pieces, counted, strict=True):
        title = piece.operation + (f" in {piece.scope}" if piece.scope else "")
        if twins[_likeness(piece)] > 1:
            title += f", the {ordinal(twin)} of {twins[_likeness(piece)]} from this place"
        totals = [visits[each] for each in _callers(piece.stack)]
        # A line is counted only where it runs more often than its caller: that is where the loop is.
        notes = [
            f"  ({ordinal(visit)} of {total} times)" if total > outer else ""
            for visit, total, outer in zip(so_far, totals, [*totals[1:], 1], strict=False)
        ]
        names[piece] = PieceName(title, tuple(map(str.__add__, place_lines(piece.stack), notes)))
    return names


def _likeness(piece: Piece) -> tuple[object, ...]:
    return piece.operation, piece.scope, piece.stack


def _callers(stack: _Stack) -> Iterator[_Stack]:
    """Each frame with those that called it, the innermost first."""
    return (stack[depth:] for depth in range(len(stack)))


def ordinal(number: int) -> str:
    suffix = "th" if number % 100 in (11, 12, 13) else {1: "st", 2: "nd", 3: "rd"}.get(number % 10, "th")
    return f"{number}{suffix}"
