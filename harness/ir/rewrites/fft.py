"""IREE lowers an FFT only in single precision and at a static size, along one axis whose length is a power of two."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import stablehlo

from harness.core import dtypes
from harness.ir import mlir
from harness.ir.rewrites import Fault
from harness.ir.rewrites._in_jax import Implementation, replace_with_jax

MENDS = Fault.REFUSAL
MARKS = ("stablehlo.fft",)

_LARGEST_RADIX = 64  # up to this length, a transform is a product with a matrix


class _Parts(NamedTuple):
    """Complex numbers as two real arrays, whose matrix products IREE can vectorise."""

    real: Array
    imag: Array

    def each(self, function: Callable[[Array], Array]) -> "_Parts":
        return _Parts(function(self.real), function(self.imag))

    def times(self, table: np.ndarray, product: Callable[..., Array] = jnp.multiply) -> "_Parts":
        real, imag = table.real.astype(self.real.dtype), table.imag.astype(self.real.dtype)
        return _Parts(
            product(self.real, real) - product(self.imag, imag), product(self.real, imag) + product(self.imag, real)
        )

    def padded(self, length: int) -> "_Parts":
        return self.each(lambda part: jnp.pad(part, [(0, 0)] * (part.ndim - 1) + [(0, length - part.shape[-1])]))

    def first(self, count: int) -> "_Parts":
        return self.each(lambda part: lax.slice_in_dim(part, 0, count, axis=-1))

    def swapped(self, axis: int) -> "_Parts":
        """With that axis and the last one exchanged."""
        return self.each(lambda part: part.swapaxes(axis, -1))


def rewrite(module: Any) -> bool:
    return replace_with_jax(module, "fft", _implementation, static_axes=0)


def _implementation(operation: Any) -> Implementation | None:
    if operation.name != "stablehlo.fft":
        return None
    lengths = list(ir.DenseI64ArrayAttr(operation.attributes["fft_length"]))
    operand = mlir.tensor_type(operation.operands[0].type)
    is_plain = None not in operand.shape and not dtypes.needs_x64(operand.dtype)
    if is_plain and len(lengths) == 1 and lengths[0].bit_count() == 1:
        return None
    if None in operand.shape[-len(lengths) :]:
        return None
    return partial(_fft, kind=stablehlo.FftTypeAttr(operation.attributes["fft_type"]).value, lengths=lengths)


def _fft(x: Array, kind: str, lengths: list[int]) -> tuple[Array]:
    sign = 1 if kind in ("IFFT", "IRFFT") else -1
    parts = _Parts(x.real, x.imag)
    if kind != "IRFFT":
        parts = _transform(parts, sign)
    if kind == "RFFT":
        parts = parts.first(lengths[-1] // 2 + 1)
    for axis in range(-len(lengths), -1):
        parts = _transform(parts.swapped(axis), sign).swapped(axis)
    if kind == "IRFFT":
        parts = _transform(_one_sided(parts, lengths[-1]), sign)
    if sign == 1:
        parts = parts.each(lambda part: part / math.prod(lengths))
    return (parts.real if kind == "IRFFT" else lax.complex(*parts),)


def _one_sided(half: _Parts, length: int) -> _Parts:
    """A spectrum whose transform has the real signal as its real part: each term stands for its mirror image too."""
    has_mirror = 2 * np.arange(length // 2 + 1) % length != 0
    doubled = _Parts(jnp.where(has_mirror, 2 * half.real, half.real), jnp.where(has_mirror, 2 * half.imag, 0))
    return doubled.padded(length)


def _transform(x: _Parts, sign: int) -> _Parts:
    """The unscaled transform along the last axis, by Cooley and Tukey's method."""
    *batch, length = x.real.shape
    if length <= _LARGEST_RADIX:
        return x.times(_roots(length, length, length, sign), jnp.matmul)
    radix = _radix(length)
    if radix is None:
        return _bluestein(x, sign)
    rest = length // radix
    grid = x.each(lambda part: part.reshape(*batch, radix, rest).mT)
    grid = _transform(grid, sign).times(_roots(rest, radix, length, sign))
    return _transform(grid.swapped(-2), sign).each(lambda part: part.mT.reshape(*batch, length))


def _radix(length: int) -> int | None:
    """The factor that splits the length most evenly into the fewest stages, or None if it has no small one."""
    stages = math.ceil(math.log2(length) / math.log2(_LARGEST_RADIX))
    factors = [factor for factor in range(2, _LARGEST_RADIX + 1) if length % factor == 0]
    return min(factors, key=lambda factor: abs(math.log(factor) - math.log(length) / stages), default=None)


def _roots(rows: int, columns: int, order: int, sign: int) -> np.ndarray:
    return _powers_of_root(sign * np.outer(np.arange(rows), np.arange(columns)), order)


def _powers_of_root(exponents: np.ndarray, order: int) -> np.ndarray:
    """exp(2 pi i exponents / order). NumPy computes it, since IREE has no sine in f64 and a rough one in f32."""
    quarters = np.rint(4 * exponents / order).astype(np.int64)  # whole quarter turns are exact
    return np.array([1, 1j, -1, -1j])[quarters % 4] * np.exp(0.5j * np.pi * (4 * exponents - quarters * order) / order)


def _bluestein(x: _Parts, sign: int) -> _Parts:
    """The transform as a convolution with a chirp, which is done by transforms whose length is a power of two."""
    length = x.real.shape[-1]
    padded_length = 1 << (2 * length - 2).bit_length()
    places = np.arange(length)
    chirp = _powers_of_root(sign * places**2, 2 * length)
    kernel = np.zeros(padded_length, complex)
    kernel[places] = kernel[-places] = chirp.conj()
    spectrum = _transform(x.times(chirp).padded(padded_length), -1).times(np.fft.fft(kernel) / padded_length)
    return _transform(spectrum, 1).first(length).times(chirp)
