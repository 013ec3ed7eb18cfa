"""Element types, under their NumPy, MLIR and harness names."""

from collections.abc import Iterable
from typing import Any

import ml_dtypes
import numpy as np

from harness.core.errors import UsageError

_TINY_FLOATS = ("8E3M4", "8E4M3", "8E4M3B11FNUZ", "8E4M3FN", "8E4M3FNUZ", "8E5M2", "8E5M2FNUZ", "8E8M0FNU", "4E2M1FN")
_INTEGER_BITS = (2, 4, 8, 16, 32, 64)

_NAMES: dict[np.dtype, tuple[str, str]] = {
    np.dtype(np.bool_): ("bool", "i1"),
    np.dtype(np.float16): ("f16", "f16"),
    np.dtype(ml_dtypes.bfloat16): ("bf16", "bf16"),
    np.dtype(np.float32): ("f32", "f32"),
    np.dtype(np.float64): ("f64", "f64"),
    np.dtype(np.complex64): ("c64", "complex<f32>"),
    np.dtype(np.complex128): ("c128", "complex<f64>"),
    **{np.dtype(f"int{bits}"): (f"i{bits}", f"i{bits}") for bits in _INTEGER_BITS},
    **{np.dtype(f"uint{bits}"): (f"u{bits}", f"ui{bits}") for bits in _INTEGER_BITS},
    **{np.dtype(f"float{name[0]}_{name[1:].lower()}"): (f"f{name.lower()}", f"f{name}") for name in _TINY_FLOATS},
}
ALL = tuple(_NAMES)
_KINDS = {dtype: "f" if short.startswith("bf") else short[0] for dtype, (short, _) in _NAMES.items()}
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


def kind(dtype: np.dtype) -> str:
    """As dtype.kind, which is "V" for most of the types that ml_dtypes adds to NumPy."""
    return _KINDS.get(dtype, dtype.kind)


def is_numpys_own(dtype: np.dtype) -> bool:
    """Only such a type has a name in a .npy file, or in Python's buffer protocol."""
    return dtype.type.__module__ == "numpy"


def bits(dtype: np.dtype) -> int:
    if is_numpys_own(dtype):
        return 8 * dtype.itemsize
    return int((ml_dtypes.finfo if is_inexact(dtype) else ml_dtypes.iinfo)(dtype).bits)


def is_inexact(dtype: np.dtype) -> bool:
    return kind(dtype) in "fc"


def is_tiny_float(dtype: np.dtype) -> bool:
    """Of 8 bits or fewer. One step of such a type is 6% of a value or more."""
    return is_inexact(dtype) and dtype.itemsize == 1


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


def integer_limits(dtype: np.dtype) -> tuple[int, int]:
    if dtype.kind == "b":
        return 0, 1
    info = ml_dtypes.iinfo(dtype)
    return int(info.min), int(info.max)


def describe(dtype: np.dtype, shape: Iterable[object]) -> str:
    """For example f32[2,n]; an unknown size is shown as ?."""
    return f"{short_name(dtype)}[{','.join('?' if size is None else str(size) for size in shape)}]"
