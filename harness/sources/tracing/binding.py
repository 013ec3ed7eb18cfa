"""A user's function with its static values filled in and its arguments flattened."""

import contextlib
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import numpy as np

from harness.core import dtypes
from harness.core.errors import UsageError, unknown_name
from harness.core.spec import ElementType, Spec
from harness.core.weights import WeightNames
from harness.sources.tracing.results import as_arrays
from harness.sources.tracing.skeleton import Parts, Skeleton, split_each

_PYTHON_SCALARS = {bool: np.bool_, int: np.int32, float: np.float32, complex: np.complex64}
_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


@dataclass(frozen=True, eq=False)
class Binding:
    function: Callable[..., Any]
    static: Mapping[str, Any]
    skeleton: Skeleton  # of the tuple of run-time arguments
    leaves: tuple[Spec | np.ndarray, ...]
    leaf_names: tuple[str, ...]  # such as model.layers[0].weight
    weak: frozenset[int] = frozenset()  # leaves that were Python numbers, which adapt to the other operand's dtype
    static_positions: Mapping[int, str] | None = None  # static values that stand before a run-time argument
    weights: WeightNames = field(default_factory=dict)

    def call(self, leaves: Sequence[Any]) -> Any:
        """The function's results as plain arrays, with the variables that it changed."""
        variables: dict[str, Any] = {}
        arguments = self.skeleton.build(iter(leaves), variables)
        before = {path: jax.tree.leaves(variable) for path, variable in variables.items()}
        results = self._with_statics(self.function, arguments)
        return as_arrays(results, {path: each for path, each in variables.items() if _changed(each, before[path])})

    def apply(self, function: Callable[..., Any], leaves: Sequence[Any]) -> Any:
        """Whatever another function with the same parameters returns."""
        return self._with_statics(function, self.skeleton.build(iter(leaves), {}))

    def _with_statics(self, function: Callable[..., Any], run_time: Sequence[Any]) -> Any:
        arguments, keywords = list(run_time), dict(self.static)
        for position, name in sorted((self.static_positions or {}).items()):
            arguments.insert(position, keywords.pop(name))
        return function(*arguments, **keywords)

    @property
    def size_names(self) -> list[str]:
        return list(dict.fromkeys(name for leaf in self.leaves if isinstance(leaf, Spec) for name in leaf.size_names))

    def precision(self) -> contextlib.AbstractContextManager[Any]:
        """JAX's 64-bit mode if an argument needs it: JAX would otherwise narrow it without a word."""
        wide = any(dtypes.needs_x64(leaf.dtype) for leaf in self.leaves)
        return jax.enable_x64(True) if wide else contextlib.nullcontext()

    def abstract(self, sizes: Mapping[str, Any]) -> list[jax.ShapeDtypeStruct]:
        return [
            jax.ShapeDtypeStruct(
                leaf.shape_at(sizes) if isinstance(leaf, Spec) else leaf.shape, leaf.dtype, weak_type=i in self.weak
            )
            for i, leaf in enumerate(self.leaves)
        ]

    def with_hashable_statics(self) -> "Binding":
        """Lists and arrays as tuples, for a function that hands them to jax.jit as static arguments."""
        return replace(self, static={name: _hashable(value) for name, value in self.static.items()})


def _changed(variable: Any, before: Sequence[Any]) -> bool:
    return list(map(id, jax.tree.leaves(variable))) != list(map(id, before))


def bind(function: Callable[..., Any], arguments: Sequence[Any], static: Mapping[str, Any]) -> Binding:
    parameters, static_positions = match_parameters(function, len(arguments), static)
    for name, value in zip(parameters, arguments, strict=True):
        if isinstance(value, str | bytes | type):  # a slip, as a rule: "4,4" or np.float32 in place of a spec
            raise UsageError(f"the argument {name!r} holds {value!r}, not an array; {how_to_declare(name)}")
    skeleton = split_each(arguments, parameters, parts := Parts())
    leaves = tuple(map(_leaf, parts.leaves, parts.paths))
    weak = frozenset(i for i, value in enumerate(parts.leaves) if type(value) in (int, float, complex))
    return Binding(function, static, skeleton, leaves, tuple(parts.paths), weak, static_positions, parts.weight_names)


def match_parameters(
    function: Callable[..., Any], count: int, static: Mapping[str, Any]
) -> tuple[tuple[str, ...], dict[int, str]]:
    """Gives the run-time arguments, in order, to the parameters that are not static."""
    try:
        declared = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        return tuple(f"args[{i}]" for i in range(count)), {}
    kinds = {parameter.kind for parameter in declared}
    if inspect.Parameter.VAR_KEYWORD not in kinds:
        for name in static.keys() - {parameter.name for parameter in declared}:
            raise unknown_name("static argument", name, (parameter.name for parameter in declared))
    names: list[str] = []
    static_positions = {}
    for position, parameter in enumerate(declared):
        if parameter.name in static:
            if parameter.kind in _POSITIONAL and (len(names) < count or parameter.kind is parameter.POSITIONAL_ONLY):
                static_positions[position] = parameter.name
        elif parameter.kind in _POSITIONAL and len(names) < count:
            names.append(parameter.name)
        elif parameter.kind is parameter.VAR_POSITIONAL:
            names += [f"{parameter.name}[{i}]" for i in range(count - len(names))]
        elif parameter.kind is not parameter.VAR_KEYWORD and parameter.default is parameter.empty:
            raise UsageError(
                f'the parameter {parameter.name!r} has no value: give it a spec such as f32["4"], '
                f"or {how_to_declare(parameter.name)}"
            )
    if len(names) < count:
        raise UsageError(f"{count} arguments were given, and the function has room for {len(names)}; remove some")
    return tuple(names), static_positions


def how_to_declare(name: str) -> str:
    return f'declare it static: static={{"{name}": [value]}} in @case, or {name}=value in harness.export'


def _leaf(value: Any, path: str) -> Spec | np.ndarray:
    if isinstance(value, Spec):
        return value
    if isinstance(value, ElementType):
        raise UsageError(f'the argument {path} needs a shape, as in {value}["2,3"], or {value}[""] for a scalar')
    if isinstance(value, jax.ShapeDtypeStruct):
        return ElementType(np.dtype(value.dtype))[tuple(value.shape)]
    if type(value) in _PYTHON_SCALARS:
        fits = not isinstance(value, int) or abs(value) < 2**31
        return np.asarray(value, _PYTHON_SCALARS[type(value)] if fits else np.int64)
    array = np.asarray(value)
    array = array.astype(array.dtype.newbyteorder("="), copy=False) if array.dtype.byteorder == ">" else array
    try:
        dtypes.mlir_name(array.dtype)
    except UsageError as error:
        raise UsageError(f"the argument {path}: {error}") from None
    return array


def _hashable(value: Any) -> Any:
    if isinstance(value, np.ndarray | jax.Array):
        value = value.tolist()
    return tuple(map(_hashable, value)) if type(value) in (list, tuple) else value
