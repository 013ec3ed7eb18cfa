"""The one form of scatter that IREE gets right: whole rows of a matrix, at row numbers that are in range."""

from typing import Any

from jax.extend.mlir.dialects import stablehlo

from harness.ir.rewrites._edit import apply_region, fill_region, scalar_types
from harness.ir.rewrites._tensor import Tensor


def scatter_rows(matrix: Tensor, rows: Tensor, updates: Tensor, combiner: Any, unique: bool = False) -> Any:
    """The op that combines `updates[i]` into `matrix[rows[i]]`. Vectors serve as matrices of one column."""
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

    def combine(old: Tensor, update: Tensor) -> list[Tensor]:
        return [apply_region(combiner, [old, update])[0].convert(matrix.element)]

    fill_region(scatter.update_computation, scalar_types([matrix, matrix]), combine)
    return scatter.operation
