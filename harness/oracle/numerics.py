"""Compares outputs with a reference, element by element and as a whole. docs/explanation/numerics.md says why."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from harness.core import dtypes
from harness.core.outcome import Finding, Kind, Stage, Verdict, failure_with
from harness.core.trial import Arrays

JAX_ERROR_FACTOR = 2.0
SPREAD_FACTOR = 4.0
# How many times the imitated error an output may have as a whole. At √3 every error is at its largest. That is enough
# for narrow types, which only round. Wider ones also show the bias of approximations, which adds up faster than noise.
OVERALL_FACTOR, NARROW_OVERALL_FACTOR = 3.0, 1.75
_FEWEST_FOR_OVERALL = 16
_LEAST_JUMP = 8.0  # in tolerances. Without a jump, the strongest imitated rounding moves a value by about one
_LEAST_SCALE_ERROR = 2.0**-6  # two eps of bf16


class Bound(NamedTuple):
    """How far off one output may be."""

    allowed: np.ndarray | None  # for each element; None is exact
    overall: np.ndarray | None = None  # the errors over these must have a root mean square of at most 1
    scale: np.ndarray | None = None  # a scalar: how much too large or too small its elements may be on average


class Sought(NamedTuple):
    """An output of the device that differs from the reference's, and that other rounding may yet give."""

    position: int
    actual: np.ndarray
    expected: np.ndarray
    allowed: np.ndarray | None

    def is_reached_by(self, run: np.ndarray) -> np.ndarray:
        """For each element. A float counts only where the run has jumped, so that no tolerance is granted twice."""
        floor = stated_allowance(self.actual)
        if self.allowed is None or floor is None:
            return np.asarray(run == self.actual)
        has_jumped = (error_ratio(run, self.expected, self.allowed) > _LEAST_JUMP) & ~np.isnan(run)
        return np.asarray(has_jumped & (error_ratio(run, self.actual, self.allowed + floor) <= 1))


@dataclass(frozen=True)
class Agreement:
    problem: str | None = None
    margin: float = 0.0  # the worst error as a fraction of what is allowed; above 1 fails
    bounds: Sequence[Bound] = field(default=(), compare=False)  # the narrowest that each output is within
    findings: Mapping[int, Finding] = field(default_factory=dict, compare=False)  # for each wrong output, by position


def magnitude(array: np.ndarray) -> np.ndarray:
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
    return np.asarray(atol + rtol * magnitude(expected))


def measured_bound(
    expected: np.ndarray,
    jax_value: np.ndarray,
    exact: np.ndarray,
    spread: np.ndarray,
    run_sizes: np.ndarray,
    scale_spread: np.ndarray,
) -> Bound:
    """The floor, plus multiples of JAX's own error and of how far other roundings move each element.

    `run_sizes` has the root mean square of each imitated run's errors, as a fraction of the spread.
    `scale_spread` is the largest scale error of any run.
    """
    floor = stated_allowance(expected)
    if floor is None:
        return Bound(None)
    with np.errstate(all="ignore"):
        own_error = magnitude(np.asarray(dtypes.widened(jax_value) - exact))
        if dtypes.is_tiny_float(expected.dtype):  # these are whole steps, and had their margin before the rounding
            return Bound(np.asarray(np.maximum(own_error, spread)))
        own_error = JAX_ERROR_FACTOR * own_error
        allowed = floor + magnitude(np.asarray(own_error + SPREAD_FACTOR * spread))
        # Zeros, NaN and infinity are right to the bit, and would hide the errors of the rest.
        counts = np.isfinite(expected) & (allowed > stated_allowance(np.zeros((), expected.dtype)))
        if counts.sum() < _FEWEST_FOR_OVERALL:
            return Bound(allowed)
        # Errors with a common cause do not average out. The runs then differ, and this nears SPREAD_FACTOR.
        usual = OVERALL_FACTOR if expected.dtype.itemsize >= 4 else NARROW_OVERALL_FACTOR
        factor = usual * run_sizes.mean() + SPREAD_FACTOR * (run_sizes.max() - run_sizes.mean())
        overall = np.hypot(floor, magnitude(np.hypot(own_error, factor * spread)))
    bound = Bound(allowed, np.where(counts, overall, np.inf))
    if expected.dtype.itemsize > 2:
        return bound
    # In half precision the noise can hide a wrong factor of a few percent, but it has no sign, and a factor has.
    own_scale = JAX_ERROR_FACTOR * abs(scale_error(exact, jax_value))
    return bound._replace(scale=np.asarray(_LEAST_SCALE_ERROR + own_scale + SPREAD_FACTOR * scale_spread))


def scale_error(actual: np.ndarray, expected: np.ndarray) -> float:
    """How much too large the finite values are in all. A least-squares fit would heed only a model's few outliers."""
    got, wanted = dtypes.widened(actual), dtypes.widened(expected)
    finite = np.isfinite(got) & np.isfinite(wanted)
    got, wanted = got[finite], wanted[finite]
    with np.errstate(all="ignore"):
        return float(np.nan_to_num(((got - wanted) * np.sign(wanted)).sum().real / np.abs(wanted).sum()))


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


def overall_ratio(actual: np.ndarray, expected: np.ndarray, overall: np.ndarray | None) -> float:
    """The error as a whole, as a fraction of what is allowed. An element whose bound is infinite does not count."""
    if overall is None:
        return 0.0
    with np.errstate(over="ignore"):
        return float(np.sqrt(np.mean(error_ratio(actual, expected, overall)[np.isfinite(overall)] ** 2)))


def compare_array(
    path: str,
    actual: np.ndarray,
    expected: np.ndarray,
    allowed: np.ndarray | None,
    overall: np.ndarray | None = None,
    scale: np.ndarray | None = None,
) -> Agreement:
    title = f"{path} {dtypes.describe(expected.dtype, expected.shape)}"
    if not _same_type(actual, expected):
        what = "shape" if actual.shape != expected.shape else "dtype"
        return Agreement(f"{title}: wrong {what}, got {dtypes.describe(actual.dtype, actual.shape)}", np.inf)
    ratio = error_ratio(actual, expected, allowed)
    margin = float(ratio.max(initial=0.0))
    if margin > 1:
        return Agreement(f"{title}: {_differences(actual, expected, allowed, ratio)}", margin)
    together = overall_ratio(actual, expected, overall)
    if together > 1:
        return Agreement(
            f"{title}: {_differences(actual, expected, overall, error_ratio(actual, expected, overall))}\n"
            f"one of them alone could be rounding, but the error as a whole is {together:.2f} times what is allowed",
            together,
        )
    if scale is None:
        return Agreement(None, max(margin, together))
    off = scale_error(actual, expected)
    if abs(off) <= scale:
        return Agreement(None, max(margin, together, abs(off) / float(scale)))
    return Agreement(
        f"{title}: {int((ratio > 0).sum())} of {ratio.size} elements differ\n"
        f"each could be rounding, but as a whole they are {abs(off):.1%} too {'large' if off > 0 else 'small'} "
        f"(allowed {float(scale):.1%})",
        abs(off) / float(scale),
    )


def _differences(actual: np.ndarray, expected: np.ndarray, allowed: np.ndarray | None, ratio: np.ndarray) -> str:
    worst = np.unravel_index(ratio.argmax(), ratio.shape)
    bound = "must be equal" if allowed is None else f"allowed ±{float(allowed[worst]):.2g}"
    if allowed is not None and not (np.isfinite(actual[worst]) and np.isfinite(expected[worst])):
        bound = "NaN and infinity must be in the same places"
    return (
        f"{int((ratio > 1).sum())} of {ratio.size} elements differ\n"
        f"worst at ({','.join(map(str, worst))}): got {actual[worst]!s}, expected {expected[worst]!s} ({bound})"
    )


def compare_outputs(
    paths: Sequence[str], actual: Arrays, expected: Arrays, ever_wider: Iterable[Sequence[Bound]]
) -> Agreement:
    """Each output gets the first of its bounds that it is within. Wider ones are asked for only if one is not."""
    if len(actual) != len(expected):
        count = f"got {len(actual)} outputs, expected {len(expected)}"
        return Agreement(count, np.inf, findings={0: Finding(Kind.TYPE, Verdict.MISMATCH, Stage.NUMERICS, count)})
    found: dict[int, tuple[Agreement, Bound]] = {}
    wrong = list(range(len(paths)))
    for bounds in ever_wider:
        found |= {i: (compare_array(paths[i], actual[i], expected[i], *bounds[i]), bounds[i]) for i in wrong}
        if not (wrong := [i for i in wrong if found[i][0].problem]):
            break
    findings = {i: _finding(paths[i], actual[i], expected[i], *found[i]) for i in wrong}
    problem = failure_with(list(findings.values())).message if findings else None
    margin = max((agreement.margin for agreement, _ in found.values()), default=0.0)
    return Agreement(problem, margin, [bound for _, bound in found.values()], findings)


def _finding(path: str, actual: np.ndarray, expected: np.ndarray, agreement: Agreement, bound: Bound) -> Finding:
    about = (Verdict.MISMATCH, Stage.NUMERICS, str(agreement.problem), "", path)
    if not _same_type(actual, expected):
        return Finding(Kind.TYPE, *about, wrong=expected.size, size=expected.size, error=1.0)
    is_wrong = error_ratio(actual, expected, bound.allowed) > 1
    if not is_wrong.any():  # it is wrong as a whole
        is_wrong = error_ratio(actual, expected, bound.overall) > 0
    largest = np.asarray(magnitude(expected).max() if dtypes.is_inexact(expected.dtype) else 0.0)
    error = min(float(error_ratio(actual, expected, largest)[is_wrong].max(initial=0.0)), 1.0)
    return Finding(Kind.VALUES, *about, wrong=int(is_wrong.sum()), size=expected.size, error=error)


def _same_type(actual: np.ndarray, expected: np.ndarray) -> bool:
    return actual.shape == expected.shape and actual.dtype == expected.dtype
