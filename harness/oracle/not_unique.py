"""Programs for which more than one result is right. A difference from the reference then proves nothing."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from harness.core.outcome import Outcome, Stage, Verdict
from harness.core.trial import Call
from harness.ir import mlir

_DECOMPOSITIONS = ("eig", "geev", "syev", "heev", "gesdd", "gesvd", "geqrf", "qr")


def not_comparable(reason: str | None) -> Outcome | None:
    if reason is None:
        return None
    return Outcome(Verdict.SKIPPED, Stage.NUMERICS, f"the results differ, and more than one is right: {reason}")


def why_not_unique(module_text: str, inputs: Sequence[np.ndarray]) -> str | None:
    with mlir.parsed(module_text) as module:
        for operation in mlir.walk(module.operation):
            if operation.name == "stablehlo.rng_bit_generator":
                return "the bits of rng_bit_generator are left to the implementation"
            if operation.name == "stablehlo.uniform_quantize" and any(map(_has_nan, inputs)):
                return "StableHLO does not say which integer a NaN is quantized to"
            is_unstable = operation.name == "stablehlo.sort" and not _is_stable(operation)
            if is_unstable and len(operation.operands) > 1 and np.unique(inputs[0]).size < inputs[0].size:
                return "an unstable sort may put tied keys in any order"
            if any(word in (mlir.custom_call_target(operation) or "").lower() for word in _DECOMPOSITIONS):
                return "the vectors of a decomposition are defined only up to sign"
    return None


def _has_nan(array: np.ndarray) -> bool:
    return bool((array != array).any())


def _is_stable(sort: Any) -> bool:
    return "is_stable" in sort.attributes and bool(sort.attributes["is_stable"].value)


def by_selected_values(call: Call) -> Call:
    """For (values, indices) along the last axis: any distinct indices are right that point at the right values."""
    operand = call.inputs[0]

    def canonical(outputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        values, indices = outputs
        is_valid = (indices >= 0) & (indices < operand.shape[-1])
        selected = np.take_along_axis(operand, np.where(is_valid, indices, 0), -1)
        return [values, selected, np.asarray(is_valid.all() and np.diff(np.sort(indices)).all())]

    paths = (call.paths[0], "result[1] as values", "result[1] is valid")
    return replace(
        call, expected=tuple(canonical(call.expected)), paths=paths, allowances=lambda: [None] * 3, canonical=canonical
    )
