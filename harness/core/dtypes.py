"""Element types, under their NumPy, MLIR and harness names."""

from collections.abc import Iterable
from typing import Any

import ml_dtypes
import numpy as np

from harness.core.errors import UsageError

_NAMES: dict[np.dtype, tuple[str, str]] = {
    np.dtype(np.bool_): ("bool", "i1"),
    np.dtype(np.float16): ("f16", "f16"),
    np.dtype(ml_dtypes.bfloat16): ("bf16", "bf16"),
    np.dtype(np.float32): ("f32", "f32"),
    np.dtype(np.float64): ("f64", "f64"),
    np.dtype(np.complex64): ("c64", "complex<f32>"),
    np.dtype(np.complex128): ("c128", "complex<f64>"),
    **{np.dtype(f"int{bits}"): (f"i{bits}", f"i{bits}") for bits in (8, 16, 32, 64)},
    **{np.dtype(f"uint{bits}"): (f"u{bits}", f"ui{bits}") for bits in (8, 16, 32, 64)},
}
_BY_MLIR_NAME = {mlir: dtype for dtype, (_, mlir) in _NAMES.items()}


def _unsupported(name: object) -> UsageError:
    valid = " ".join(short for short, _ in _NAMES.values())
    return UsageError(f"the element type {name} cannot cross the runtime boundary; use one of: {valid}")


def is_supported(dtype: np.dtype) -> bool:
    return dtype in _NAMES


def short_name(dtype: np.dtype) -> str:
    return _NAMES[dtype][0] if dtype in _NAMES else str(dtype)


def mlir_name(dtype: np.dtype) -> str:
    if dtype not in _NAMES:
        raise _unsupported(dtype)
    return _NAMES[dtype][1]


def from_mlir_name(name: str) -> np.dtype:
    if name not in _BY_MLIR_NAME:
        raise _unsupported(name)
    return _BY_MLIR_NAME[name]


def is_inexact(dtype: np.dtype) -> bool:
    return dtype.kind in "fc" or dtype == ml_dtypes.bfloat16


def needs_x64(dtype: np.dtype) -> bool:
    """Whether JAX would narrow this type unless its 64-bit mode is on."""
    return dtype.itemsize == (16 if dtype.kind == "c" else 8)


def widened(array: np.ndarray) -> np.ndarray:
    """An inexact array in double precision; any other as it is."""
    if not is_inexact(array.dtype):
        return array
    with np.errstate(invalid="ignore"):  # a signalling NaN is a value like any other
        return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64)


def float_info(dtype: np.dtype) -> Any:
    return ml_dtypes.finfo(dtype)


def describe(dtype: np.dtype, shape: Iterable[object]) -> str:
    """For example f32[2,n]; an unknown size is shown as ?."""
    return f"{short_name(dtype)}[{','.join('?' if size is None else str(size) for size in shape)}]"
