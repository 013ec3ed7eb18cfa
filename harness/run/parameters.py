"""The values of an artifact's parameters, checked. IREE would reinterpret a wrong dtype and cut an excess."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np

from harness.backends.base import ParameterValues
from harness.core import dtypes
from harness.core.errors import UsageError
from harness.core.values import fit_all
from harness.ir.mlir import TensorType
from harness.store.array_files import file_errors, is_archive, read_arrays


@dataclass(frozen=True)
class Stored:
    """A value that the worker maps from an archive, so that it never passes through this process."""

    path: Path
    stamp: tuple[int, ...]


def _stamp(path: Path) -> tuple[int, ...]:
    with file_errors("read", path):
        status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns


@dataclass(frozen=True)
class Parameters:
    declared: Mapping[str, TensorType] = field(default_factory=dict)
    values: Mapping[str, np.ndarray | Stored] = field(default_factory=dict)

    def with_values(self, values: Mapping[str, Any]) -> Self:
        copies = {name: array.copy() for name, array in fit_all(values, self.declared).items()}
        return type(self)(self.declared, {**self.values, **copies})

    def with_file(self, path: Path) -> Self:
        stored, arrays = Stored(path.absolute(), _stamp(path)), read_arrays(path)
        with file_errors("use", path):
            if not arrays:
                raise UsageError("it holds no values")
            fitted = fit_all(arrays, self.declared)
        # An archive gives a whole byte to an element that IREE packs.
        as_stored = {name for name, each in fitted.items() if each is arrays[name] and dtypes.bits(each.dtype) >= 8}
        values = {name: stored if is_archive(path) and name in as_stored else each for name, each in fitted.items()}
        return type(self)(self.declared, {**self.values, **values})

    def check_complete(self) -> None:
        if missing := sorted(self.declared.keys() - self.values.keys()):
            listing = ", ".join(map(repr, missing[:10])) + (", ..." if len(missing) > 10 else "")
            raise UsageError(f"no value for the parameter(s) {listing}; give parameters= a file that has them all")

    def checked(self) -> ParameterValues:
        """For a load. Raises UsageError if an archive is no longer the one whose values were checked."""
        for stored in {each for each in self.values.values() if isinstance(each, Stored)}:
            if _stamp(stored.path) != stored.stamp:
                raise UsageError(f"{stored.path} has changed since its values were checked; swap it in again")
        return {name: each.path if isinstance(each, Stored) else each for name, each in self.values.items()}
