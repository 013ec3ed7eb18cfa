"""Keeps a large constant out of a module's text, in which it would take twice its size in every copy.

A trial holds it as one more of its weights, under a name that is made from its digest. For the compiler it becomes a
constant again, with a mark in place of its value, and the value is filled in as the compiler's file is written.
"""

import hashlib
import re
import weakref
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from harness.core.weights import scope_and_key, scoped

_SCOPE = "harness.constant"
_MARK = re.compile(r"dense_resource<harness_([0-9a-f]{64})>")
_BYTES_AT_ONCE = 2**22
_HELD: weakref.WeakValueDictionary[str, np.ndarray] = weakref.WeakValueDictionary()  # by digest


def _bytes_of(array: np.ndarray) -> np.ndarray:
    return array.reshape(-1).view(np.uint8)


def held(array: np.ndarray) -> tuple[str, np.ndarray]:
    """Its name, and the array that keeps that name alive. Equal constants get the same of both."""
    array = np.ascontiguousarray(array)
    digest = hashlib.sha256(f"{array.dtype} {array.shape}".encode())
    digest.update(_bytes_of(array).data)
    return scoped(_SCOPE, digest.hexdigest()), _HELD.setdefault(digest.hexdigest(), array)


def is_constant(name: str) -> bool:
    return scope_and_key(name)[0] == _SCOPE


def mark_of(name: str) -> str:
    return f"dense_resource<harness_{scope_and_key(name)[1]}>"


def _pieces(module: str) -> Iterator[str]:
    for number, piece in enumerate(_MARK.split(module)):
        if number % 2 == 0:
            yield piece
            continue
        data = _bytes_of(_HELD[piece])
        yield 'dense<"0x'
        yield from (data[start : start + _BYTES_AT_ONCE].data.hex() for start in range(0, data.size, _BYTES_AT_ONCE))
        yield '">'


def filled_in(module: str) -> str:
    return "".join(_pieces(module))


def write_module(path: Path, module: str) -> None:
    with path.open("w", encoding="utf-8") as file:
        file.writelines(_pieces(module))
