"""The values of an artifact's parameters, checked. IREE would reinterpret a wrong dtype and cut an excess."""

import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from harness.backends.base import ParameterValues
from harness.core import dtypes
from harness.core.errors import UsageError, unknown_name
from harness.core.values import fit_all
from harness.core.weights import by_scope, scope_and_key, scoped
from harness.ir.interface import adapt
from harness.ir.mlir import TensorType
from harness.sources.tracing.skeleton import named_weights
from harness.sources.tracing.weight_trees import check_fit, filled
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
    weights: Collection[str] = ()  # those of the declared that are weights, and not named constants

    @property
    def scopes(self) -> list[str]:
        return sorted({scope_and_key(name)[0] for name in self.weights})

    def with_weights(self, scope: str, source: Any, called: str, unused: Collection[str] = ()) -> Self:
        """A file must hold every weight of the scope, and a pytree may hold some. No array is copied."""
        wanted = by_scope({name: self.declared[name] for name in self.weights})[scope]
        if isinstance(source, str | os.PathLike):
            arrays = filled(Path(source).expanduser(), wanted)
        else:
            given = {
                key: each for key, each in named_weights(source, called).items() if scoped(scope, key) not in unused
            }
            for key in (key for key in given if key not in wanted):
                raise unknown_name("weight", key, wanted)
            arrays = {key: adapt(each, wanted[key].dtype) for key, each in given.items()}
            for key, array in arrays.items():
                check_fit(key, array, wanted[key], "as it was given")
        return replace(self, values={**self.values, **{scoped(scope, key): each for key, each in arrays.items()}})

    def with_values(self, values: Mapping[str, Any]) -> Self:
        copies = {name: array.copy() for name, array in fit_all(values, self.declared).items()}
        return replace(self, values={**self.values, **copies})

    def with_file(self, path: Path) -> Self:
        """It holds the weights, if the module has any."""
        if len(self.scopes) > 1:
            raise UsageError(f"the module has several sets of weights; name one, as in swap({self.scopes[0]}=...)")
        if self.weights:
            return self.with_weights(self.scopes[0], path, "")
        stored, arrays = Stored(path.absolute(), _stamp(path)), read_arrays(path)
        with file_errors("use", path):
            if not arrays:
                raise UsageError("it holds no values")
            fitted = fit_all(arrays, self.declared)
        # An archive gives a whole byte to an element that IREE packs.
        as_stored = {name for name, each in fitted.items() if each is arrays[name] and dtypes.bits(each.dtype) >= 8}
        values = {name: stored if is_archive(path) and name in as_stored else each for name, each in fitted.items()}
        return replace(self, values={**self.values, **values})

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
