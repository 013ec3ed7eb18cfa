"""Scatters whole rows of a matrix, which is the one layout that IREE gets right. A vector has rows of one element."""

from collections.abc import Sequence
from typing import Any

from jax.extend.mlir.dialects import stablehlo

from harness.ir.rewrites import _edit
from harness.ir.rewrites._edit import Computation
from harness.ir.rewrites._gathers import take
from harness.ir.rewrites._tensor import Tensor, as_tensor, concatenate, iota


def scatter_in_range(
    matrix: Tensor, rows: Tensor, updates: Tensor, combine: Computation, unique: bool = False
) -> Tensor:
    """Combines each `updates[i]` into `matrix[rows[i]]`."""
    numbers = stablehlo.ScatterDimensionNumbers.get(
        update_window_dims=list(range(1, matrix.rank)),
        inserted_window_dims=[0],
        input_batching_dims=[],
        scatter_indices_batching_dims=[],
        scattered_dims_to_operand_dims=[0],
        index_vector_dim=1,
    )
    column = rows.broadcast([rows.size(0), 1], [0])
    scatter = stablehlo.ScatterOp(
        [matrix.value.type], [matrix.value], column.value, [updates.value], numbers, unique_indices=unique
    )
    _edit.fill_region(scatter.update_computation, _edit.scalar_types([matrix, matrix]), combine)
    _edit.mark_mended(scatter)
    return Tensor(scatter.result)


def scatter_or_drop(matrix: Tensor, rows: Tensor, updates: Tensor, combine: Computation) -> Tensor:
    """The same, where the row -1 drops an update.

    Dropped updates spoil row 0, which is worked out apart and put back. A spare row for them would cost a copy.
    """
    first_row = matrix.section(0, 0)
    first_or_spare = rows.compare("NE", 0).convert(rows.element)
    first_and_spare = scatter_in_range(concatenate([first_row, first_row]), first_or_spare, updates, combine)
    spoiled = scatter_in_range(matrix, rows.maximum(0), updates, combine)
    corner = [as_tensor(0).value] * matrix.rank
    return Tensor(stablehlo.dynamic_update_slice(spoiled.value, first_and_spare.section(0, 0).value, corner))


def scatter_together(
    matrices: Sequence[Tensor], rows: Tensor, updates: Sequence[Tensor], combine: Computation
) -> list[Tensor]:
    """The same for several matrices and one combiner of them all, where IREE's scatter takes one.

    Each row that is updated is kept in the slot of its first update, and each round gives it its next one. The loop
    does not carry the matrices, because IREE copies what a loop updates in every iteration.
    """
    count = as_tensor(rows.size(0))
    positions = iota(rows.shape, 0)

    def first_positions(groups: Tensor, shape: Sequence[Any]) -> Tensor:
        return scatter_or_drop(count.broadcast(shape, []), groups, positions, lambda old, new: [old.minimum(new)])

    slots = (rows >= 0).where(take(first_positions(rows, [matrices[0].size(0)]), rows), -1)

    def still_waiting(rounds: Tensor, waiting: Tensor) -> Tensor:
        return slots.lift(rounds > 0).where(waiting, slots)  # see while_loop

    def step(rounds: Tensor, waiting: Tensor, *current: Tensor) -> list[Tensor]:
        waiting = still_waiting(rounds, waiting)
        chosen = first_positions(waiting, rows.shape)
        waiting = take(chosen, slots).compare("NE", positions).where(waiting, -1)
        has_update = (chosen < count).broadcast(current[0].shape, [0])
        combined = combine(*current, *(take(update, chosen) for update in updates))
        return [rounds + 1, waiting, *(has_update.where(new, old) for new, old in zip(combined, current, strict=True))]

    start = [as_tensor(0), slots, *(take(matrix, rows) for matrix in matrices)]
    _, _, *final = _edit.while_loop(lambda *state: _largest(still_waiting(*state[:2])) >= 0, step, start)
    owned = slots.compare("EQ", positions).where(rows, -1)
    return [scatter_or_drop(old, owned, new, lambda _, row: [row]) for old, new in zip(matrices, final, strict=True)]


def _largest(slots: Tensor) -> Tensor:
    reduction = stablehlo.ReduceOp(_edit.scalar_types([slots]), [slots.value], [as_tensor(-1).value], [0])
    _edit.fill_region(reduction.body, _edit.scalar_types([slots, slots]), lambda a, b: [a.maximum(b)])
    return Tensor(reduction.result)
