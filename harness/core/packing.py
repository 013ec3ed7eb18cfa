"""Arrays as IREE holds them. NumPy gives a 4-bit element a whole byte, and IREE packs two in one, low bits first."""

import math
from collections.abc import Sequence

import numpy as np

from harness.core import dtypes
from harness.core.values import raw_bytes


def packed_size(dtype: np.dtype, shape: Sequence[int]) -> int:
    return (math.prod(shape) * dtypes.bits(dtype) + 7) // 8


def packed(array: np.ndarray) -> np.ndarray:
    data, bits = raw_bytes(array), dtypes.bits(array.dtype)
    if bits >= 8:
        return data
    each_bit = np.unpackbits(data[:, None], axis=1, count=bits, bitorder="little")
    return np.packbits(each_bit, bitorder="little")


def unpacked(data: np.ndarray, dtype: np.dtype, shape: Sequence[int]) -> np.ndarray:
    bits = dtypes.bits(dtype)
    if bits < 8:
        each_bit = np.unpackbits(data, bitorder="little")[: math.prod(shape) * bits]
        data = np.packbits(each_bit.reshape(-1, bits), axis=1, bitorder="little")
    return data.view(dtype).reshape(shape)
