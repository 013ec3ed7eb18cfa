"""IREE parameter archives (.irpa). IREE sees only bytes, so each entry's dtype and shape go in its metadata."""

import json
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import iree.runtime as rt
import numpy as np

from harness.core import dtypes
from harness.core.errors import UsageError
from harness.core.packing import packed
from harness.core.values import raw_bytes
from harness.core.weights import scope_and_key

# The first is what iree.runtime.parameter_index_add_numpy_ndarray writes, and the second is IREE Turbine's.
_METADATA_VERSIONS = ("TENSORv0", "PYTORCH")


def index_of(arrays: Mapping[str, np.ndarray], as_iree_holds_them: bool = False) -> Any:
    """IREE packs elements of less than a byte, and NumPy does not."""
    index = rt.ParameterIndex()
    for name, array in arrays.items():
        described = json.dumps({"type": "Tensor", "dtype": array.dtype.name, "shape": array.shape})
        index.add_buffer(
            name, (packed if as_iree_holds_them else raw_bytes)(array), metadata=f"{_METADATA_VERSIONS[0]}:{described}"
        )
    return index


def providers_of(sources: Sequence[tuple[str, np.ndarray | str]]) -> list[Any]:
    """One for each scope. A named constant has none, whatever its name looks like, so each is there unscoped too."""
    files = {path: dict(_loaded(path).items()) for path in {each for _, each in sources if isinstance(each, str)}}
    indices: dict[str, Any] = defaultdict(rt.ParameterIndex)
    for name, source in sources:
        scope, key = scope_and_key(name)
        if isinstance(source, str):
            data = np.frombuffer(_data(files[source][key if key in files[source] else name]), np.uint8)
        else:
            data = packed(source)
        for within, called in {(scope, key), ("", name)}:
            indices[within].add_buffer(called, data)
    return [index.create_provider(scope) for scope, index in indices.items()]


def _loaded(path: str) -> Any:
    """The format goes by the content, since a file that was sent to another machine may have lost its name."""
    with Path(path).open("rb") as file:
        is_archive = file.read(4) == b"IRPA"
    index = rt.ParameterIndex()
    index.load(path, format="irpa" if is_archive else "safetensors")
    return index


def _data(entry: Any) -> Any:
    return entry.file_view if entry.is_file else entry.splat_pattern * (entry.length // len(entry.splat_pattern))


def write_archive(path: Path, arrays: Mapping[str, np.ndarray], as_iree_holds_them: bool = False) -> None:
    try:
        index_of(arrays, as_iree_holds_them).create_archive_file(str(path))
    except (RuntimeError, ValueError) as error:
        raise OSError(0, _cause(error)) from None


def read_archive(path: Path, untyped: Mapping[str, Any] | None = None) -> dict[str, np.ndarray]:
    """Views of the mapped file: no value is read until it is used.

    IREE's own tools record no types. Such an entry takes the dtype and shape of its namesake in `untyped`, if given.
    """
    index = rt.ParameterIndex()
    try:
        index.load(str(path), format="irpa")
    except (RuntimeError, ValueError, IndexError, NotImplementedError) as error:
        raise UsageError(f"not a whole parameter archive ({_cause(error)}); it may be truncated or damaged") from None
    entries = dict(index.items())
    if len(entries) < len(index):
        raise UsageError("it holds one name twice")
    if untyped is None:
        return {name: _array(name, entry) for name, entry in entries.items()}
    wanted = {name: entry for name, entry in entries.items() if name in untyped or entry.metadata}
    return {
        name: _array(name, each) if each.metadata else _as(name, each, untyped[name]) for name, each in wanted.items()
    }


def _as(name: str, entry: Any, like: Any) -> np.ndarray:
    if entry.length != math.prod(like.shape) * like.dtype.itemsize:
        wanted = dtypes.describe(like.dtype, like.shape)
        raise UsageError(f"wrong shape or dtype: the weight {name!r} has {entry.length} bytes, which are no {wanted}")
    return np.frombuffer(_data(entry), like.dtype).reshape(like.shape)


def _cause(error: Exception) -> str:
    return str(error).partition("; ")[2].partition("\n")[0][:200] or str(error)[:200]


def _array(name: str, entry: Any) -> np.ndarray:
    version, _, described = entry.metadata.decode(errors="replace").partition(":")
    if version not in _METADATA_VERSIONS:
        if version.startswith("TENSORv"):
            raise UsageError(f"{name!r} has metadata of version {version}, which is too new; upgrade harness")
        raise UsageError(
            f"{name!r} has no recorded dtype and shape, so its bytes could be misread; write the archive with "
            "harness, or with iree.runtime.parameter_index_add_numpy_ndarray, or give harness.weights its like="
        )
    try:
        fields = json.loads(described)
        dtype, shape = np.dtype(fields["dtype"]), fields["shape"]
        return np.frombuffer(_data(entry), dtype).reshape(shape)
    except (ValueError, TypeError, KeyError):
        raise UsageError(f"the {entry.length} bytes of {name!r} do not fit its metadata, {described[:100]}") from None
