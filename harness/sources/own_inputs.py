"""A case's inputs=: a function of the sizes that gives the values which specs would otherwise be drawn for."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from harness.core import dtypes
from harness.core.errors import UsageError, unknown_name
from harness.core.spec import Spec
from harness.ir.interface import as_array
from harness.ir.mlir import TensorType
from harness.sources.tracing.binding import Binding
from harness.sources.tracing.skeleton import Parts, parameter_skeletons, weight_parameters

Inputs = Callable[..., Any]


def called(inputs: Inputs, values: Mapping[str, Any], seed: int) -> Any:
    """It is given, by name, those of the sizes, the static values and `rng` that it asks for."""
    offered, parameters = {**values, "rng": np.random.default_rng(seed)}, inspect.signature(inputs).parameters.values()
    for each in parameters:
        is_needed = each.default is each.empty and each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)
        if is_needed and each.name not in offered:
            raise unknown_name("parameter of inputs=", each.name, offered)
    takes_all = any(each.kind is each.VAR_KEYWORD for each in parameters)
    return inputs(
        **{name: value for name, value in offered.items() if takes_all or name in (p.name for p in parameters)}
    )


def as_specs(given: Any) -> tuple[Any, ...]:
    """The arguments of a case that has only inputs=."""

    def spec(leaf: Any) -> Any:
        return Spec(leaf.dtype, leaf.shape) if isinstance(leaf, np.ndarray | np.generic) else leaf

    return jax.tree.map(spec, tuple(given) if isinstance(given, tuple | list) else (given,))


def with_own_inputs(drawn: Sequence[Any], given: Any, binding: Binding, sizes: Mapping[str, int]) -> list[Any]:
    """`given` has a value for each parameter but the weights, or is a dictionary with some of them by name."""
    skeletons, arrays, first = parameter_skeletons(binding.skeleton), list(drawn), 0
    names = [name for name in skeletons if name not in weight_parameters(binding.skeleton)]
    by_name = _by_name(given, names, lambda name: len(skeletons[name].names()) == 1)
    for name, skeleton in skeletons.items():
        if name in by_name:
            skeleton.take(by_name[name], name, parts := Parts())
            places = [i for i in range(first, first + len(skeleton.names())) if i not in binding.weights]
            for place, value, path in zip(places, parts.leaves, parts.paths, strict=True):
                wanted = TensorType(arrays[place].dtype, arrays[place].shape)
                arrays[place] = as_array(
                    _narrowed(value, wanted.dtype), wanted, f"{path} from inputs=" + f" at {dict(sizes)}" * bool(sizes)
                )
        first += len(skeleton.names())
    return arrays


def _narrowed(value: Any, dtype: np.dtype) -> Any:
    """NumPy draws 64 bits unless it is told otherwise, and here the spec has said what is meant."""
    if getattr(value, "dtype", None) == np.float64 and dtypes.is_inexact(dtype):
        return value.astype(dtype)
    is_whole = getattr(value, "dtype", None) == np.int64 and (value.astype(dtype) == value).all()
    return value.astype(dtype) if is_whole else value


def _by_name(given: Any, names: Sequence[str], is_one_array: Callable[[str], bool]) -> Mapping[str, Any]:
    if isinstance(given, dict) and given and given.keys() <= set(names):
        return given
    if len(names) == 1 and not (isinstance(given, tuple) and len(given) == 1):
        is_wrapped = (
            isinstance(given, list) and len(given) == 1 and is_one_array(names[0]) and hasattr(given[0], "dtype")
        )
        return {names[0]: given[0] if is_wrapped else given}
    if not isinstance(given, tuple | list) or len(given) != len(names):
        raise UsageError(f"inputs= must return a value for each of {', '.join(names)}, or a dictionary of some of them")
    return dict(zip(names, given, strict=True))
