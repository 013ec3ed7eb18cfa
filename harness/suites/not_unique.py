"""Programs for which more than one result is right. A difference from the reference then proves nothing."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from harness.frontend import mlir
from harness.model.result import Outcome, Stage, Verdict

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
            is_unstable = operation.name == "stablehlo.sort" and not _is_stable(operation)
            if is_unstable and len(operation.operands) > 1 and np.unique(inputs[0]).size < inputs[0].size:
                return "an unstable sort may put tied keys in any order"
            if any(word in (mlir.custom_call_target(operation) or "").lower() for word in _DECOMPOSITIONS):
                return "the vectors of a decomposition are defined only up to sign"
    return None


def _is_stable(sort: Any) -> bool:
    return "is_stable" in sort.attributes and bool(sort.attributes["is_stable"].value)
