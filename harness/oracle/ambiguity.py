"""Programs for which more than one result is right. A difference from the reference then proves nothing."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from harness.core.outcome import Outcome, Stage, Verdict
from harness.core.trial import Ambiguity, Trial
from harness.ir import mlir
from harness.ir.ill_defined import why_ill_defined

_DECOMPOSITIONS = ("eig", "geev", "syevd", "heevd", "gesdd", "gesvd")
_ANY_SIGN = "the vectors of a decomposition are defined only up to sign"


def doubt_about(trial: Trial) -> Outcome | None:
    reason = why_ill_defined(trial.module)
    if trial.ambiguity is Ambiguity.ERROR:
        reason = reason or (_ANY_SIGN if any(f"{word}_ffi" in trial.module for word in _DECOMPOSITIONS) else None)
        message = f"the device and JAX disagree on an ill-defined program: {reason}. Fix it, or give reference="
        return Outcome(Verdict.ERROR, Stage.REFERENCE, message) if reason else None
    reason = reason or why_not_unique(trial.module, trial.calls[0].inputs)
    message = f"the results differ, and more than one is right: {reason}"
    return Outcome(Verdict.SKIPPED, Stage.NUMERICS, message) if reason else None


def why_not_unique(module_text: str, inputs: Sequence[np.ndarray]) -> str | None:
    with mlir.parsed(module_text) as module:
        for operation in mlir.walk(module.operation):
            if operation.name == "stablehlo.rng_bit_generator":
                return "the bits of rng_bit_generator are left to the implementation"
            if operation.name == "stablehlo.rng":
                return "the values of rng are left to the implementation"
            if operation.name == "stablehlo.uniform_quantize" and any(map(_has_nan, inputs)):
                return "StableHLO does not say which integer a NaN is quantized to"
            is_unstable = operation.name == "stablehlo.sort" and not _is_stable(operation)
            if is_unstable and len(operation.operands) > 1 and np.unique(inputs[0]).size < inputs[0].size:
                return "an unstable sort may put tied keys in any order"
            if any(word in (mlir.custom_call_target(operation) or "").lower() for word in _DECOMPOSITIONS):
                return _ANY_SIGN
    return None


def _has_nan(array: np.ndarray) -> bool:
    return bool((array != array).any())


def _is_stable(sort: Any) -> bool:
    return "is_stable" in sort.attributes and bool(sort.attributes["is_stable"].value)
