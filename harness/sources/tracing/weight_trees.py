"""What `harness.weights` stands for: a pytree of arrays, and a name for each."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from harness.core import dtypes
from harness.core.case import Lazy
from harness.core.errors import UsageError, unknown_name
from harness.core.mapped import MappedFile, remember_origins
from harness.core.safetensors_files import map_safetensors, written_plainly
from harness.core.spec import Spec
from harness.core.weights import Weights
from harness.ir.mlir import TensorType

_SUFFIXES = (".safetensors", ".irpa")


def loaded(weights: Weights) -> tuple[Any, Path | None]:
    """The pytree that the function sees and, with `like`, the file that is to fill it."""
    source = weights.source.load() if isinstance(weights.source, Lazy) else weights.source
    if not isinstance(source, str | os.PathLike):
        if weights.like is not None:
            raise UsageError("like= gives a structure to a file of weights, and these are a pytree already")
        return source, None
    path = Path(source).expanduser()
    return (mapped_weights(path), None) if weights.like is None else (weights.like, path)


def mapped_weights(path: Path, untyped: Mapping[str, TensorType] | None = None) -> dict[str, np.ndarray]:
    try:
        file = MappedFile.at(path)
        if path.is_dir() or path.suffix.lower() not in _SUFFIXES:
            raise UsageError(f"give one file that ends in {' or '.join(_SUFFIXES)}, or load the arrays with lazy")
        path.open("rb").close()
        if path.suffix.lower() == ".irpa":
            from harness.backends.iree.archive import read_archive  # loads IREE's runtime

            arrays = found_by_iree = read_archive(path, untyped)
        else:
            arrays = map_safetensors(path)
            found_by_iree = {name: arrays[name] for name in written_plainly(path, arrays)}
    except (OSError, UsageError) as error:
        raise UsageError(f"cannot read the weights {path}: {getattr(error, 'strerror', None) or error}") from None
    remember_origins(file, found_by_iree)
    return arrays


def readable_key(keys: Any) -> str | int:
    """0 for [0], and "kernel" for both ['kernel'] and .kernel."""
    key = getattr(keys[0], "key", getattr(keys[0], "idx", None))
    return key if type(key) is int else jax.tree_util.keystr(keys, simple=True, separator=".")


def filled(path: Path, like: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """The file's array for each name. It must have the shape and the dtype of what stands for it."""
    wanted = {name: _typed(name, each) for name, each in like.items()}
    arrays = mapped_weights(path, wanted)
    for name, typed in wanted.items():
        if name not in arrays:
            raise UsageError(f"{path} lacks a weight that is needed: {unknown_name('weight', name, arrays)}")
        check_fit(name, arrays[name], typed, f"in {path}")
    return {name: arrays[name] for name in like}


def _typed(name: str, leaf: Any) -> TensorType:
    if isinstance(leaf, Spec) and leaf.size_names:
        raise UsageError(f"the weight {name!r} is {leaf} in like=, and a weight has one shape; give that size a number")
    typed = leaf if hasattr(leaf, "dtype") else jax.typeof(leaf)
    return TensorType(np.dtype(typed.dtype), leaf.shape_at({}) if isinstance(leaf, Spec) else tuple(typed.shape))


def check_fit(name: str, array: np.ndarray, wanted: TensorType, where: str) -> None:
    if array.dtype != wanted.dtype or array.shape != wanted.shape:
        what, given = "dtype" if array.shape == wanted.shape else "shape", dtypes.describe(array.dtype, array.shape)
        raise UsageError(f"wrong {what}: the weight {name!r} is {given} {where}, and must be {wanted}")
