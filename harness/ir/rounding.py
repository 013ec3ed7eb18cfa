"""Builds the StableHLO that imitates, in float64, the rounding error of a narrower type.

The noise is a hash of the value and a seed, so equal values stay equal: ties and x - x survive, as they do in
real arithmetic. With a strength of 0 there is no noise.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import stablehlo as hlo

from harness.core import dtypes
from harness.ir import mlir

_MIXERS = (0x9E3779B97F4A7C15, 0xD6E8FEB86659FD93)
_EXPONENT_MASK = 0x7FF << 52
_SEQUENTIAL_SEEDS = 7  # one seed in eight pays for the loop


@dataclass(frozen=True)
class Precision:
    exponent_bits: int
    mantissa_bits: int

    @property
    def unit(self) -> float:
        """The largest relative error of one rounding."""
        return 2.0 ** -(self.mantissa_bits + 1)

    @property
    def is_half(self) -> bool:
        return self.mantissa_bits < 23

    @property
    def is_tiny(self) -> bool:
        """fp8, or narrower."""
        return self.exponent_bits + self.mantissa_bits <= 8


def is_complex(value: Any) -> bool:
    return isinstance(value.type.element_type, ir.ComplexType)


def _retyped(value: Any, element: str) -> Any:
    return ir.RankedTensorType.get(value.type.shape, ir.Type.parse(element))


def _spread(scalar: Any, like: Any, axes: Sequence[int] = ()) -> Any:
    shaped = ir.RankedTensorType.get(like.type.shape, scalar.type.element_type)
    return hlo.broadcast_in_dim(shaped, scalar, ir.DenseI64ArrayAttr.get(list(axes)))


def constant(value: float, dtype: type = np.float64) -> Any:
    return hlo.constant(ir.DenseElementsAttr.get(np.array(value, dtype), signless=False))


def _filled(value: float, like: Any, dtype: type = np.float64) -> Any:
    return _spread(constant(value, dtype), like)


def _compare(left: Any, direction: str, right: Any) -> Any:
    return hlo.compare(left, right, hlo.ComparisonDirectionAttr.get(direction))


def scaled(value: Any, factor: float) -> Any:
    return hlo.multiply(value, _filled(factor, value))


def total(value: Any, axes: Sequence[int]) -> Any:
    kept = [size for axis, size in enumerate(value.type.shape) if axis not in axes]
    zero = constant(0)
    result = ir.RankedTensorType.get(kept, zero.type.element_type)
    reduce = hlo.ReduceOp([result], [value], [zero], ir.DenseI64ArrayAttr.get(list(axes)))
    block = reduce.regions[0].blocks.append(zero.type, zero.type)
    with ir.InsertionPoint(block):
        hlo.return_([hlo.add(*block.arguments)])
    return reduce.results[0]


def root_mean_square(value: Any, trailing: int) -> Any:
    """Over the last axes, in the value's own shape."""
    shape = value.type.shape
    first = max(len(shape) - trailing, 0)
    size = hlo.abs(value)
    mean = scaled(total(hlo.multiply(size, size), range(first, len(shape))), 1 / max(math.prod(shape[first:]), 1))
    return _spread(hlo.sqrt(mean), value, range(first))


def unless_exact(error: Any, magnitude: Any, terms: Sequence[Any], precision: Precision) -> Any:
    """No error where whole numbers add up to little enough that every order of summation is exact."""
    fractions = constant(0)
    for term in terms:
        fractions = hlo.add(fractions, total(hlo.subtract(term, hlo.floor(term)), range(term.type.rank)))
    whole = _spread(_compare(fractions, "EQ", constant(0)), error)
    small = _compare(magnitude, "LE", _filled(1 / precision.unit, magnitude))
    return hlo.select(hlo.and_(whole, small), _filled(0, error), error)


def clamped_size(value: Any, least: float, most: float) -> Any:
    """The absolute value held within limits, and 0 for NaN and infinity."""
    size = hlo.abs(value)
    return hlo.select(hlo.is_finite(size), hlo.clamp(_filled(least, size), size, _filled(most, size)), _filled(0, size))


def nearest_in(value: Any, dtype: np.dtype) -> Any:
    """Really rounded to a tiny float. The conversion only adds its overflow: it may itself round twice."""
    info = dtypes.float_info(dtype)
    bits = hlo.bitcast_convert(_retyped(value, "ui64"), value)
    power = hlo.bitcast_convert(value.type, hlo.and_(bits, _filled(_EXPONENT_MASK, value, np.uint64)))
    held = hlo.clamp(_filled(float(info.smallest_normal), value), power, _filled(float(info.max) * 2, value))
    step = scaled(held, float(info.eps))
    nearest = hlo.multiply(hlo.round_nearest_even(hlo.divide(value, step)), step)
    return hlo.convert(value.type, hlo.convert(_retyped(value, dtypes.mlir_name(dtype)), nearest))


def ones_like(value: Any) -> Any:
    return hlo.convert(value.type, _filled(1, value))


class Noise:
    """Emits operations at the current insertion point."""

    def __init__(self, seed: Any, strength: Any) -> None:
        self.seed, self.strength = seed, strength

    def _uniform(self, value: Any, amplitude: float, salt: int = 0) -> Any:
        """Within ±amplitude, in the shape of a real value."""
        bits = hlo.bitcast_convert(_retyped(value, "ui64"), value)
        bits = hlo.xor(bits, _spread(hlo.add(self.seed, constant(salt << 20, np.uint64)), value))
        for mixer in _MIXERS:
            bits = hlo.xor(bits, hlo.shift_right_logical(bits, _filled(32, value, np.uint64)))
            bits = hlo.multiply(bits, _filled(mixer, value, np.uint64))
        signed = hlo.convert(value.type, hlo.bitcast_convert(_retyped(value, "i64"), bits))
        return hlo.multiply(signed, _spread(hlo.multiply(self.strength, constant(amplitude / 2**63)), value))

    def relative(self, value: Any, amplitude: float) -> Any:
        if is_complex(value):
            return self.absolute(value, scaled(hlo.abs(value), amplitude))
        return hlo.multiply(value, hlo.add(_filled(1, value), self._uniform(value, amplitude)))

    def absolute(self, value: Any, amplitude: Any) -> Any:
        amplitude = hlo.select(hlo.is_finite(amplitude), amplitude, _filled(0, amplitude))

        def shifted(part: Any, salt: int) -> Any:
            shift = hlo.multiply(amplitude, self._uniform(hlo.add(part, amplitude), 1, salt))
            return hlo.select(_compare(shift, "EQ", _filled(0, part)), part, hlo.add(part, shift))  # keeps -0

        if is_complex(value):
            return hlo.complex(shifted(hlo.real(value), 1), shifted(hlo.imag(value), 2))
        return shifted(value, 1)

    def rounded(self, value: Any, precision: Precision, units: float = 1) -> Any:
        """One rounding, or for units > 1 an approximation. Overflow and underflow happen as in the narrow type."""
        noisy = self.relative(value, units * precision.unit)
        if is_complex(value) or precision.mantissa_bits >= 52:
            return noisy
        narrow = hlo.reduce_precision(value, precision.exponent_bits, precision.mantissa_bits)
        keep = hlo.or_(_compare(narrow, "EQ", _filled(0, value)), hlo.not_(hlo.is_finite(narrow)))
        if units == 1:
            keep = hlo.or_(keep, _compare(narrow, "EQ", value))
        return hlo.select(keep, narrow, noisy)

    def unless_held_by(self, value: Any, precision: Precision, units: float) -> Any:
        """Noise on all but the values that the type holds exactly, such as a program's inputs."""
        narrow = hlo.reduce_precision(value, precision.exponent_bits, precision.mantissa_bits)
        return hlo.select(_compare(narrow, "EQ", value), value, self.relative(value, units * precision.unit))

    def either(self, first: Any, second: Any) -> Any:
        """Each for half of the seeds."""
        is_odd = _compare(hlo.and_(self.seed, constant(1, np.uint64)), "EQ", constant(1, np.uint64))
        return hlo.select(is_odd, first, second)

    def sequential_error(self, terms: Any, axes: Sequence[int], exact: Any) -> Any:
        """The error of adding one term after another in f32. For equal terms it is a bias, which noise misses."""
        kept = [axis for axis in range(terms.type.rank) if axis not in axes]
        count = math.prod(terms.type.shape[axis] for axis in axes)
        moved = hlo.transpose(terms, ir.DenseI64ArrayAttr.get([*axes, *kept]))
        narrow = hlo.convert(_retyped(moved, "f32"), moved)
        rows = hlo.reshape(mlir.to_mlir_type(np.dtype(np.float32), [count, *exact.type.shape]), narrow)
        zero = constant(0, np.uint64)
        chosen = _compare(hlo.and_(self.seed, constant(_SEQUENTIAL_SEEDS, np.uint64)), "EQ", zero)
        start = [zero, _filled(0, exact, np.float32)]
        steps = hlo.select(chosen, constant(count, np.uint64), zero)
        types = [value.type for value in start]
        loop = hlo.WhileOp(types, start)
        with ir.InsertionPoint(condition := loop.regions[0].blocks.append(*types)):
            hlo.return_([_compare(condition.arguments[0], "LT", steps)])
        with ir.InsertionPoint(body := loop.regions[1].blocks.append(*types)):
            step, running = body.arguments
            sizes = ir.DenseI64ArrayAttr.get([1, *exact.type.shape])
            row = hlo.reshape(running.type, hlo.dynamic_slice(rows, [step] + [zero] * exact.type.rank, sizes))
            hlo.return_([hlo.add(step, constant(1, np.uint64)), hlo.add(running, row)])
        error = hlo.subtract(hlo.convert(exact.type, loop.results[1]), total(terms, axes))
        return hlo.select(hlo.and_(_spread(chosen, exact), hlo.is_finite(error)), error, _filled(0, exact))
