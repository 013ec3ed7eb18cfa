"""Weights: arguments of a function that its binary reads as named parameters, and not from its caller."""

import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from harness.core.errors import UsageError

SCOPE = "model"  # IREE's word for a set of parameters. It is `model` in --parameters=model=FILE
_SEPARATOR = "::"

WeightNames = Mapping[int, str]  # by an argument's position: its parameter, as in model::dense.kernel
Item = TypeVar("Item")


@dataclass(frozen=True, eq=False)
class Weights:
    source: Any
    like: Any = None


def weights(source: object, *, like: object = None) -> Weights:
    """Makes an argument that the binary reads as named parameters, so that its values stay in a file beside it.

    The compiler knows that they never change, and a change of their values compiles nothing again.

    Args:
        source: A pytree of arrays, such as the state of a Flax, NNX or Equinox model, whose leaves are named by their
            paths, as in `layers.0.kernel`. Or the path of a `.safetensors` or `.irpa` file, which the function sees as
            a dictionary. Or a `lazy` that gives either. A relative path counts from the file that calls `weights`.
        like: For a file: a pytree of arrays or specs, which the function gets in place of the dictionary. Each leaf is
            filled from the file by its name, and must have the same shape and dtype there.

    Returns:
        A placeholder to pass to `case` or `export`, or to assign in the body of a `Program`.

    Raises:
        UsageError: If `source` is a function that is not wrapped in `lazy`.
    """
    if isinstance(source, Weights):
        return Weights(source.source, source.like if like is None else like)
    if callable(source) and hasattr(source, "__name__"):
        raise UsageError("weights takes the values or their file. For a function that loads them: weights(lazy(load))")
    if isinstance(source, str | os.PathLike):
        source = _beside_the_caller(Path(source).expanduser())
    return Weights(source, like)


def _beside_the_caller(path: Path) -> Path:
    """As `artifact=` counts. Where there is no such file, the working folder is meant, as anywhere else in Python."""
    beside = Path(sys._getframe(2).f_code.co_filename).absolute().parent / path
    return path.absolute() if path.exists() and not beside.exists() else beside


def scoped(scope: str, key: str) -> str:
    return f"{scope}{_SEPARATOR}{key}"


def scope_and_key(name: str) -> tuple[str, str]:
    """The scope is empty for a name that has none."""
    scope, separator, key = name.partition(_SEPARATOR)
    return (scope, key) if separator else ("", name)


def without_weights(arguments: Sequence[Item], names: WeightNames) -> list[Item]:
    return [each for position, each in enumerate(arguments) if position not in names]


def renumbered(names: WeightNames, sources: Sequence[int]) -> dict[int, str]:
    """For a function whose arguments were at these positions."""
    return {new: names[old] for new, old in enumerate(sources) if old in names}


def weight_values(inputs: Sequence[np.ndarray], names: WeightNames) -> dict[str, np.ndarray]:
    return {name: inputs[position] for position, name in names.items()}


def by_scope(parameters: Mapping[str, Item]) -> dict[str, dict[str, Item]]:
    scopes: dict[str, dict[str, Item]] = {}
    for name, value in parameters.items():
        scope, key = scope_and_key(name)
        scopes.setdefault(scope, {})[key] = value
    return scopes
