"""Edits a module so that the matmul with one particular weight matrix is a little off, wherever it occurs.

python benchmarks/wrong_matmul.py FACTOR ROWS COLUMNS A,B,C MODULE

A compiler sees no run-time values, so the edited module itself recognises the matrix, by its first elements.
"""

import sys
from pathlib import Path
from typing import Any

import numpy as np
from jax.extend.mlir.dialects import stablehlo as hlo

from harness.ir import mlir
from harness.ir.mlir import ir


def plant(dot: Any, factor: float, first_row: np.ndarray) -> None:
    result, weight = dot.results[0], mlir.defining_op(dot.operands[1]).operands[0]
    dtype, users = mlir.tensor_type(result.type).dtype, [(use.owner, use.operand_number) for use in result.uses]
    wide, matches = mlir.to_mlir_type(np.dtype(np.float32), result.type.shape), []
    with ir.InsertionPoint.after(dot):
        for column, value in enumerate(first_row):
            found = hlo.slice(weight, [0, column], [1, column + 1], [1, 1])
            wanted = mlir.emit_constant(np.full((1, 1), value, dtype))
            matches.append(hlo.compare(found, wanted, hlo.ComparisonDirectionAttr.get("EQ")))
        scale = mlir.emit_constant(np.full((1, 1), factor, np.float32))
        for match in matches:
            scale = hlo.select(match, scale, mlir.emit_constant(np.ones((1, 1), np.float32)))
        scaled = hlo.multiply(hlo.convert(wide, result), hlo.broadcast_in_dim(wide, scale, [0, 1]))
        wrong = hlo.convert(result.type, scaled)
    for user, position in users:
        user.operands[position] = wrong


def main(factor: str, rows: str, columns: str, first_row: str, file: str) -> None:
    with mlir.parsed(Path(file).read_text()) as module:
        for operation in list(mlir.walk(module.operation)):
            if operation.name == "stablehlo.dot_general" and operation.operands[1].type.shape == [
                int(columns),
                int(rows),
            ]:
                plant(operation, float(factor), np.array(first_row.split(","), float))
        Path(file).write_text(mlir.to_text(module))


if __name__ == "__main__":
    main(*sys.argv[1:])
