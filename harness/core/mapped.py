"""Remembers which arrays are views of a mapped file, so that another process can map it and need not be sent them."""

import weakref
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from harness.core import dtypes
from harness.core.errors import UsageError


@dataclass(frozen=True)
class MappedFile:
    path: Path
    stamp: tuple[int, ...]

    @classmethod
    def at(cls, path: Path) -> "MappedFile":
        status = path.stat()
        return cls(path.absolute(), (status.st_ino, status.st_size, status.st_mtime_ns))

    def check_unchanged(self) -> None:
        if not (self.path.is_file() and self == self.at(self.path)):
            raise UsageError(f"{self.path} has changed since its values were read")


@dataclass(frozen=True)
class Origin:
    file: MappedFile
    key: str


_ORIGINS: dict[int, Origin] = {}  # by an array's id, for as long as it lives


def remember_origins(file: MappedFile, arrays: Mapping[str, np.ndarray]) -> None:
    """A file gives a whole byte to an element that IREE packs, so such an array has to be sent."""
    for key, array in arrays.items():
        if dtypes.bits(array.dtype) < 8:
            continue
        _ORIGINS[id(array)] = Origin(file, key)
        weakref.finalize(array, _ORIGINS.pop, id(array), None)


def file_holding(array: object, key: str) -> MappedFile | None:
    """The file in which this very array lies under this key. A copy, a slice or a renamed one has none."""
    origin = _ORIGINS.get(id(array))
    return origin.file if origin and origin.key == key else None
