"""How much a pass shows: whether a wrong answer would have passed too. docs/numerics.md gives the rules."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from harness.core import dtypes
from harness.core.outcome import Outcome, Stage, Verdict
from harness.core.trial import Arrays, Call
from harness.oracle.numerics import Agreement, Bound, compare_array, magnitude, overall_ratio, stated_allowance

# A resolution is wide above this many eps of the coarsest type that goes in or out, held within these limits.
_WIDE_EPS, _LEAST_WIDE, _SURELY_WIDE = 48, 0.01, 1 / 3
_FOR_A_WIDE_TOLERANCE = (
    "Try --piecewise, inputs that lose less to rounding, or a narrower rtol= and atol= if it has any"
)
_FOR_FLAT_VALUES = "Give it inputs on which the result varies, for example with .between()"


class Strength(IntEnum):
    EMPTY = 0  # there are no elements
    BLIND = 1  # zeros or a constant would have passed
    FLAT = 2  # the expected values are all NaN, or all the same
    WIDE = 3  # it needed a wide tolerance
    SHARP = 4


@dataclass(frozen=True)
class Evidence:
    """What one output of one call shows."""

    about: tuple[object, ...]  # equal for calls that differ only in the values of their inputs
    strength: Strength
    resolution: float
    reason: str = ""


def evidence_of(call: Call, expected: Arrays, agreement: Agreement) -> Iterator[Evidence]:
    shapes = [array.shape for array in call.inputs]
    for path, wanted, bound in zip(call.paths, expected, agreement.bounds, strict=True):
        resolution = _resolution(wanted, bound)
        strength, reason = _strength(call, wanted, bound, resolution)
        where = f"{path} at {call.label}" if call.label else path
        yield Evidence((call.function, path, *shapes), strength, resolution, f"for {where}, {reason}")


def passed(evidence: Iterable[Evidence], margin: float) -> Outcome:
    """Of outputs that all agree. Edge values often show little, so each output counts with its best call."""
    best = {each.about: each for each in sorted(evidence, key=lambda each: (each.strength, -each.resolution))}
    ranked = sorted(best.values(), key=lambda each: -each.resolution)
    strongest = max((each.strength for each in ranked), default=Strength.EMPTY)
    coarse = [each for each in ranked if each.strength in (Strength.BLIND, Strength.WIDE)]
    if coarse and strongest < Strength.WIDE:
        message = f"it ran, but that is no evidence: {coarse[0].reason}. {_FOR_A_WIDE_TOLERANCE}"
        return Outcome(Verdict.SKIPPED, Stage.NUMERICS, message, margin=margin, resolution=coarse[0].resolution)
    if coarse:
        weakness = f"{coarse[0].reason}. {_FOR_A_WIDE_TOLERANCE}"
    elif strongest is Strength.FLAT:
        weakness = f"{next(each.reason for each in ranked if each.strength is strongest)}. {_FOR_FLAT_VALUES}"
    else:
        weakness = "the outputs are empty. Give it a size above 0" if strongest is Strength.EMPTY else ""
    resolution, message = ranked[0].resolution if ranked else 0.0, weakness and f"weak: {weakness}"
    return Outcome(Verdict.PASS, Stage.NUMERICS, message, margin=margin, resolution=resolution, weak=bool(weakness))


def is_coarse(outcome: Outcome) -> bool:
    """Whether outputs that agree show little because of their tolerance, and not because of their values."""
    return outcome.verdict is Verdict.SKIPPED or (outcome.weak and (outcome.resolution or 0) > _LEAST_WIDE)


def _resolution(expected: np.ndarray, bound: Bound) -> float:
    """The median of each element's allowed error over its size. 0 is exact, and from 1 on nothing is seen."""
    if bound.allowed is None:
        return 0.0
    size = magnitude(expected)
    has_size = size > stated_allowance(expected)
    if not has_size.any():
        return float(_is_beyond_floor(expected, bound))
    with np.errstate(over="ignore"):
        return min(float(np.median(bound.allowed[has_size] / size[has_size])), 1.0)


def _strength(call: Call, expected: np.ndarray, bound: Bound, resolution: float) -> tuple[Strength, str]:
    if not expected.size:
        return Strength.EMPTY, ""
    if (expected != expected).all():
        return Strength.FLAT, "every expected value is NaN"
    is_widened = _is_beyond_floor(expected, bound)
    is_flat = _admits_a_constant(expected, Bound(stated_allowance(expected)))
    if is_widened and not compare_array("", np.zeros_like(expected), expected, *bound).problem:
        return Strength.BLIND, "zeros would have passed too"
    if is_widened and not is_flat and _admits_a_constant(expected, bound):
        return Strength.BLIND, "a constant would have passed too"
    if is_flat and expected.size > 1 and any(map(_varies, call.inputs)):
        return Strength.FLAT, f"every expected value is {expected.flat[0]!s}, although the inputs vary"
    if is_widened and resolution > _widest_resolution([expected, *call.inputs]):
        return Strength.WIDE, f"an element could have been {resolution:.0%} off"
    return Strength.SHARP, ""


def _is_beyond_floor(expected: np.ndarray, bound: Bound) -> bool:
    """An output that is right to the last place or so is evidence, however coarse its type."""
    return bound.allowed is not None and bool((bound.allowed > stated_allowance(expected))[np.isfinite(expected)].any())


def _varies(array: np.ndarray) -> bool:
    return array.size > 1 and bool((array != array.flat[0]).any())


def _admits_a_constant(expected: np.ndarray, bound: Bound) -> bool:
    if bound.allowed is None or not np.isfinite(expected).all():
        return not _varies(expected)
    wanted, parts = dtypes.widened(expected), []
    with np.errstate(all="ignore"):
        for part in (wanted.real, wanted.imag) if expected.dtype.kind == "c" else (wanted,):
            least, most = (part - bound.allowed).max(), (part + bound.allowed).min()
            if least > most:
                return False
            parts.append(np.clip(np.median(part), least, most))
        constant = np.full_like(wanted, complex(*parts) if len(parts) > 1 else parts[0])
    return overall_ratio(constant, wanted, bound.overall) <= 1


def _widest_resolution(arrays: Sequence[np.ndarray]) -> float:
    eps = max(float(dtypes.float_info(each.dtype).eps) for each in arrays if dtypes.is_inexact(each.dtype))
    return min(max(_WIDE_EPS * eps, _LEAST_WIDE), _SURELY_WIDE)
