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
from harness.core.safetensors_files import map_safetensors
from harness.core.spec import Spec
from harness.core.weights import Weights

_SUFFIXES = (".safetensors", ".irpa")


def loaded(weights: Weights) -> tuple[Any, Mapping[str, np.ndarray] | None]:
    """The pytree that the function sees and, with `like`, the file's arrays that are to fill it."""
    source = weights.source.load() if isinstance(weights.source, Lazy) else weights.source
    if not isinstance(source, str | os.PathLike):
        if weights.like is not None:
            raise UsageError("like= gives a structure to a file of weights, and these are a pytree already")
        return source, None
    arrays = mapped_weights(Path(source))
    return (arrays, None) if weights.like is None else (weights.like, arrays)


def mapped_weights(path: Path) -> dict[str, np.ndarray]:
    try:
        file = MappedFile.at(path)
        if path.is_dir() or path.suffix.lower() not in _SUFFIXES:
            raise UsageError(f"give one file that ends in {' or '.join(_SUFFIXES)}, or load the arrays with lazy")
        path.open("rb").close()
        if path.suffix.lower() == ".irpa":
            from harness.backends.iree.archive import read_archive  # loads IREE's runtime

            arrays = read_archive(path)
        else:
            arrays = map_safetensors(path)
    except (OSError, UsageError) as error:
        raise UsageError(f"cannot read the weights {path}: {getattr(error, 'strerror', None) or error}") from None
    remember_origins(file, arrays)
    return arrays


def readable_key(keys: Any) -> str | int:
    """0 for [0], and "kernel" for both ['kernel'] and .kernel."""
    key = getattr(keys[0], "key", getattr(keys[0], "idx", None))
    return key if type(key) is int else jax.tree_util.keystr(keys, simple=True, separator=".")


def filled(name: str, wanted: Any, arrays: Mapping[str, np.ndarray]) -> np.ndarray:
    """The file's array for one leaf of `like`."""
    if name not in arrays:
        raise UsageError(f"the file of weights lacks one that like= has: {unknown_name('weight', name, arrays)}")
    wanted = wanted if hasattr(wanted, "dtype") else np.asarray(wanted, jax.typeof(wanted).dtype)
    array, shape = arrays[name], wanted.dims if isinstance(wanted, Spec) else wanted.shape
    if array.dtype != wanted.dtype or array.shape != tuple(shape):
        what = "dtype" if array.shape == tuple(shape) else "shape"
        raise UsageError(
            f"wrong {what}: the weight {name!r} is {dtypes.describe(array.dtype, array.shape)} in its file, and "
            f"{dtypes.describe(np.dtype(wanted.dtype), shape)} in like="
        )
    return array
