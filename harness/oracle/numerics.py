"""Compares outputs with a reference, element by element. docs/numerics.md gives the reasoning."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from harness.core import dtypes
from harness.core.trial import Allowances, Arrays

JAX_ERROR_FACTOR = 2.0
SPREAD_FACTOR = 4.0


@dataclass(frozen=True)
class Agreement:
    problem: str | None = None
    margin: float = 0.0  # the worst error as a fraction of what is allowed; above 1 fails


def _magnitude(array: np.ndarray) -> np.ndarray:
    """Absolute values in float64. What is not finite counts as 0, so it never widens a tolerance."""
    with np.errstate(all="ignore"):
        return np.nan_to_num(np.abs(dtypes.widened(array)), nan=0.0, posinf=0.0)


def stated_allowance(expected: np.ndarray, rtol: float | None = None, atol: float | None = None) -> np.ndarray | None:
    """atol + rtol * |expected|, with the dtype's floor for whichever is not given. None for exact types."""
    if not dtypes.is_inexact(expected.dtype):
        return None
    if dtypes.is_tiny_float(expected.dtype):  # no floor: one step is as large as the bugs that we look for
        rtol, atol = rtol or 0.0, atol or 0.0
    info = dtypes.float_info(expected.dtype)
    if rtol is None:
        rtol = float(info.eps) * (1 if info.bits == 16 else 4)
    if atol is None:
        # XLA flushes subnormal results to zero, except those of f16.
        atol = float(info.smallest_subnormal if expected.dtype == np.float16 else info.smallest_normal)
    return np.asarray(atol + rtol * _magnitude(expected))


def measured_allowance(
    expected: np.ndarray, jax_value: np.ndarray, exact: np.ndarray, spread: np.ndarray
) -> np.ndarray | None:
    """The floor, plus multiples of JAX's own error and of how far other roundings move each element."""
    floor = stated_allowance(expected)
    if floor is None:
        return None
    with np.errstate(all="ignore"):
        own_error = _magnitude(np.asarray(dtypes.widened(jax_value) - exact))
        if dtypes.is_tiny_float(expected.dtype):  # these are whole steps, and had their margin before the rounding
            return np.asarray(np.maximum(own_error, spread))
        return floor + _magnitude(np.asarray(JAX_ERROR_FACTOR * own_error + SPREAD_FACTOR * spread))


def error_ratio(actual: np.ndarray, expected: np.ndarray, allowed: np.ndarray | None) -> np.ndarray:
    """Each element's error as a fraction of what is allowed: infinite where it must be equal and is not."""
    if not dtypes.is_inexact(expected.dtype):
        return np.where(actual == expected, 0.0, np.inf)
    got, wanted = dtypes.widened(actual), dtypes.widened(expected)
    if expected.dtype.kind == "c":
        return np.maximum(error_ratio(got.real, wanted.real, allowed), error_ratio(got.imag, wanted.imag, allowed))
    with np.errstate(all="ignore"):
        ratio = np.abs(got - wanted) / (0.0 if allowed is None else allowed)
    same = (got == wanted) | (np.isnan(got) & np.isnan(wanted))
    return np.where(same, 0.0, np.where(np.isfinite(ratio), ratio, np.inf))


def compare_array(path: str, actual: np.ndarray, expected: np.ndarray, allowed: np.ndarray | None) -> Agreement:
    title = f"{path} {dtypes.describe(expected.dtype, expected.shape)}"
    if not _same_type(actual, expected):
        what = "shape" if actual.shape != expected.shape else "dtype"
        return Agreement(f"{title}: wrong {what}, got {dtypes.describe(actual.dtype, actual.shape)}", np.inf)
    ratio = error_ratio(actual, expected, allowed)
    margin = float(ratio.max(initial=0.0))
    if margin <= 1:
        return Agreement(None, margin)
    worst = np.unravel_index(ratio.argmax(), ratio.shape)
    bound = "must be equal" if allowed is None else f"allowed ±{float(allowed[worst]):.2g}"
    if allowed is not None and not (np.isfinite(actual[worst]) and np.isfinite(expected[worst])):
        bound = "NaN and infinity must be in the same places"
    return Agreement(
        f"{title}: {int((ratio > 1).sum())} of {ratio.size} elements differ\n"
        f"worst at ({','.join(map(str, worst))}): got {actual[worst]!s}, expected {expected[worst]!s} ({bound})",
        margin,
    )


def compare_outputs(paths: Sequence[str], actual: Arrays, expected: Arrays, allowances: Allowances) -> Agreement:
    if len(actual) != len(expected):
        return Agreement(f"got {len(actual)} outputs, expected {len(expected)}", np.inf)
    each = [compare_array(*row) for row in zip(paths, actual, expected, allowances, strict=True)]
    problems = [agreement.problem for agreement in each if agreement.problem]
    shown = problems[:3] + ([f"and {len(problems) - 3} more outputs"] if len(problems) > 3 else [])
    return Agreement("\n".join(shown) or None, max((agreement.margin for agreement in each), default=0.0))


def _same_type(actual: np.ndarray, expected: np.ndarray) -> bool:
    return actual.shape == expected.shape and actual.dtype == expected.dtype
