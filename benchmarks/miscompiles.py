"""How fine is the tolerance? Makes seeded edits, of the kinds that a faulty compiler makes, and counts those caught.

python -m benchmarks.miscompiles CASE_FILE...
"""

import argparse
import math
import random
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import stablehlo as hlo

from benchmarks.case_subjects import subjects_in
from harness.backends.devices import BUILT_IN
from harness.core.machine import default_cache_folder
from harness.core.outcome import Verdict
from harness.core.target import Target
from harness.core.trial import Trial
from harness.ir import mlir
from harness.run.engine import Engine
from harness.run.settings import Settings

_SWAPS = {
    "add": "subtract",
    "subtract": "add",
    "multiply": "add",
    "divide": "multiply",
    "maximum": "minimum",
    "minimum": "maximum",
    "sine": "cosine",
    "exponential": "exponential_minus_one",
    "sqrt": "rsqrt",
    "rsqrt": "sqrt",
    "tanh": "logistic",
    "floor": "ceil",
    "and": "or",
    "negate": "abs",
}
_READS_BY_INDEX = {"convolution", "dot_general", "gather", "slice", "pad", "reduce_window", "transpose", "concatenate"}
_SUMS = {"dot_general", "convolution", "reduce"}
_ARITHMETIC = {*_SUMS, *_SWAPS} - {"maximum", "minimum", "floor", "and", "negate"}

# Edits an operation, or returns False if it does not apply there.
Edit = Callable[[Any, random.Random], bool]


def _kind(operation: Any) -> str:
    return str(operation.name).removeprefix("stablehlo.")


def _is_f32_or_i32(value: Any, least_size: int = 1) -> bool:
    shaped = value.type
    is_plain = str(getattr(shaped, "element_type", "")) in ("f32", "i32") and shaped.has_static_shape
    return is_plain and math.prod(shaped.shape) >= least_size


def _change_operand(operation: Any, position: int, change: Callable[[Any], Any]) -> bool:
    with ir.InsertionPoint(operation):
        operation.operands[position] = change(operation.operands[position])
    return True


def _scaled_at(value: Any, position: int, factor: float) -> Any:
    declared = mlir.tensor_type(value.type)
    factors = np.ones(value.type.shape, declared.dtype)
    factors.flat[position] = factor
    return hlo.multiply(value, mlir.emit_constant(factors))


def swapped_op(operation: Any, rng: random.Random) -> bool:
    if _kind(operation) not in _SWAPS or not _is_f32_or_i32(operation.results[0]):
        return False
    with ir.InsertionPoint(operation):
        other = ir.Operation.create(
            f"stablehlo.{_SWAPS[_kind(operation)]}", [operation.results[0].type], list(operation.operands)
        )
    operation.results[0].replace_all_uses_with(other.results[0])
    return True


def index_off_by_one(operation: Any, rng: random.Random) -> bool:
    """The operation reads one of its operands one place further along an axis."""
    if _kind(operation) not in _READS_BY_INDEX or not _is_f32_or_i32(operation.operands[0], 2):
        return False
    shape = operation.operands[0].type.shape
    axis = rng.choice([axis for axis, size in enumerate(shape) if size > 1])

    def part(value: Any, start: int, stop: int) -> Any:
        starts = [start if each == axis else 0 for each in range(len(shape))]
        return hlo.slice(value, starts, [*shape[:axis], stop, *shape[axis + 1 :]], [1] * len(shape))

    return _change_operand(operation, 0, lambda x: hlo.concatenate([part(x, 1, shape[axis]), part(x, 0, 1)], axis))


def dropped_term(operation: Any, rng: random.Random) -> bool:
    if _kind(operation) == "add" and _is_f32_or_i32(operation.results[0], 2):
        operation.results[0].replace_all_uses_with(operation.operands[rng.randrange(2)])
        return True
    if _kind(operation) not in _SUMS or not _is_f32_or_i32(operation.operands[0], 2):
        return False
    position = rng.randrange(math.prod(operation.operands[0].type.shape))
    return _change_operand(operation, 0, lambda x: _scaled_at(x, position, 0))


def permuted_axis(operation: Any, rng: random.Random) -> bool:
    """An operand is laid out as if its axes were in the reverse order."""
    if not (len(operation.operands) and _is_f32_or_i32(value := operation.operands[0], 4) and value.type.rank > 1):
        return False
    order = list(range(value.type.rank))[::-1]
    return _change_operand(operation, 0, lambda x: hlo.reshape(x.type, hlo.transpose(x, order)))


def changed_element(operation: Any, rng: random.Random) -> bool:
    """One element of a result is off by 0.1%, 1% or 10%, or is doubled if it is an integer."""
    results = [i for i, value in enumerate(operation.operands) if _is_f32_or_i32(value)]
    if operation.name != "func.return" or mlir.symbol_name(operation.parent) != "main" or not results:
        return False
    value = operation.operands[chosen := rng.choice(results)]
    factor = 2 if str(value.type.element_type) == "i32" else 1 + rng.choice([1e-3, 1e-2, 1e-1])
    return _change_operand(operation, chosen, lambda x: _scaled_at(x, rng.randrange(math.prod(x.type.shape)), factor))


def computed_in_bf16(operation: Any, rng: random.Random) -> bool:
    floats = [i for i, value in enumerate(operation.operands) if str(value.type).endswith("xf32>")]
    if _kind(operation) not in _ARITHMETIC or not floats:
        return False
    return all(_change_operand(operation, i, lambda x: hlo.reduce_precision(x, 8, 7)) for i in floats)


EDITS: dict[str, Edit] = {
    edit.__name__.replace("_", " "): edit
    for edit in (swapped_op, index_off_by_one, dropped_term, permuted_axis, changed_element, computed_in_bf16)
}


def miscompiled(module_text: str, edit: Edit, rng: random.Random) -> str | None:
    """The module with the edit made at one random place, or None if it fits nowhere."""
    with mlir.parsed(module_text) as module:
        operations = list(mlir.walk(module.operation))
        rng.shuffle(operations)
        return mlir.to_text(module) if any(edit(operation, rng) for operation in operations) else None


def columns_of(engine: Engine, target: Target, trial: Trial, module: str) -> list[str]:
    """Where one mutant is counted. The calls keep their reference, which is that of the original program."""
    mutant = replace(trial, module=module, located="", patterns=(), timeout=30)
    outcome = engine.judge(mutant, target)
    if not (outcome.has_agreed or outcome.actual):
        return ["did not run"]
    if outcome.has_agreed and outcome.margin == engine.judge(trial, target).margin:
        return ["same error"]
    fixed = engine.judge(replace(mutant, tolerance=(1e-3, 1e-3)), target)
    return ["mutants", *(name for name, each in (("harness", outcome), ("allclose", fixed)) if each.verdict.is_failure)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    counts: dict[str, Counter[str]] = {kind: Counter() for kind in EDITS}
    with Engine(Settings(cache=default_cache_folder(), batch=True)) as engine:
        target = engine.probe(Target(BUILT_IN["cpu"]))
        for subject in subjects_in(parser.parse_args().files):
            if engine.judge_subject(subject, target).verdict is not Verdict.PASS:
                continue
            trial = engine.trial(subject, target)
            for kind, edit in EDITS.items():
                if module := miscompiled(trial.module, edit, random.Random(f"{subject.case} {kind}")):
                    counts[kind].update(columns_of(engine, target, trial, module))
    columns = ("mutants", "harness", "allclose", "same error", "did not run")
    print(f"{'':18}", *(f"{column:>12}" for column in columns))
    for kind, row in {**counts, "all": sum(counts.values(), Counter())}.items():
        print(f"{kind:18}", *(f"{row[column]:12}" for column in columns))


if __name__ == "__main__":
    main()
