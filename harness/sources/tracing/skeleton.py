"""Splits a pytree into its arrays, which arrive at run time, and a skeleton that holds all the rest."""

import abc
import re
import sys
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp

from harness.core.calling import ARRAY, Outline, node
from harness.core.case import Lazy
from harness.core.errors import UsageError
from harness.core.spec import ElementType, Spec
from harness.core.weights import SCOPE, Weights, scoped
from harness.sources.tracing import weight_trees


@dataclass
class Parts:
    """What has been taken out of a pytree so far."""

    leaves: list[Any] = field(default_factory=list)
    paths: list[str] = field(default_factory=list)
    variables: dict[str, Any] = field(default_factory=dict)  # Flax NNX's, by path: a function may change them
    first_paths: dict[int, str] = field(default_factory=dict)  # by a variable's id
    is_plain: bool = True  # whether JAX flattens it to the same leaves
    weights: dict[str, dict[int, str]] = field(default_factory=dict)  # by the path of each set: its leaves' names

    @property
    def weight_names(self) -> dict[int, str]:
        """One set of weights has the usual scope. Several are told apart by their arguments' names."""
        paths: dict[str, str] = {}
        for path in self.weights:
            scope = SCOPE if len(self.weights) == 1 else _dotted(path)
            if paths.setdefault(scope, path) != path:
                raise UsageError(f"the weights {paths[scope]} and {path} would both be named {scope!r}; rename one")
        return {at: scoped(scope, key) for scope, path in paths.items() for at, key in self.weights[path].items()}

    def add(self, leaf: Any, path: str) -> None:
        self.leaves.append(leaf)
        self.paths.append(path)


class Skeleton(abc.ABC):
    @abc.abstractmethod
    def build(self, arrays: Iterator[Any], variables: dict[str, Any]) -> Any:
        """The pytree with these arrays in it. Its new variables are added to `variables`."""

    @abc.abstractmethod
    def take(self, value: Any, path: str, parts: Parts) -> None:
        """Takes the arrays out of another pytree. Raises UsageError unless the rest of it is the same."""

    def names(self, steps: tuple[str, ...] = ()) -> list[str]:
        """A name that a person can read for each of its arrays, such as layers.0.kernel."""
        return [".".join(steps)]

    def outline(self) -> Outline:
        """How its arrays nest, for a caller that has none of its classes."""
        return ARRAY


@dataclass(frozen=True)
class _Array(Skeleton):
    def build(self, arrays: Iterator[Any], variables: dict[str, Any]) -> Any:
        return next(arrays)

    def take(self, value: Any, path: str, parts: Parts) -> None:
        parts.add(value, path)


@dataclass(frozen=True)
class _Key(Skeleton):
    """A typed key crosses the boundary as its data, as it does in any module that JAX exports."""

    dtype: Any
    impl: Any = field(compare=False)

    def build(self, arrays: Iterator[Any], variables: dict[str, Any]) -> Any:
        return jax.random.wrap_key_data(next(arrays), impl=self.impl)

    def take(self, value: Any, path: str, parts: Parts) -> None:
        if is_key(value) and value.dtype != self.dtype:
            raise UsageError(f"{path} must be a {self.dtype}, not a {value.dtype}")
        parts.add(without_key_type(value), path)


@dataclass(frozen=True)
class _Static(Skeleton):
    value: Any = field(hash=False)

    def build(self, arrays: Iterator[Any], variables: dict[str, Any]) -> Any:
        return self.value

    def names(self, steps: tuple[str, ...] = ()) -> list[str]:
        return []

    def outline(self) -> Outline:
        return None

    def take(self, value: Any, path: str, parts: Parts) -> None:
        if value is not self.value and (_is_array(value) or value != self.value):
            raise UsageError(
                f"{path} is static: the module was exported for {self.value!r:.100}, not {value!r:.100}. "
                "Export it again for the new value"
            )


@dataclass(frozen=True)
class _Node(Skeleton):
    tree: Any  # of one level
    children: tuple[tuple[str, Skeleton], ...]  # each with its step in a path
    keys: tuple[str | int, ...] = field(compare=False)  # of the children, as a person would write them

    def names(self, steps: tuple[str, ...] = ()) -> list[str]:
        pairs = zip(map(str, self.keys), self.children, strict=True)
        return [name for step, (_, child) in pairs for name in child.names((*steps, step))]

    def outline(self) -> Outline:
        kind = self.tree.node_data()[0]
        if kind is type(None):
            return None
        name = kind.__name__ if kind in (list, tuple) else "dict" if issubclass(kind, Mapping) else "fields"
        return node(name, {key: child.outline() for key, (_, child) in zip(self.keys, self.children, strict=True)})

    def build(self, arrays: Iterator[Any], variables: dict[str, Any]) -> Any:
        return self.tree.unflatten([child.build(arrays, variables) for _, child in self.children])

    def take(self, value: Any, path: str, parts: Parts) -> None:
        try:
            values = self.tree.flatten_up_to(value)
        except (TypeError, ValueError):
            wanted, given = str(self.tree), str(jax.tree.structure(value))
            raise UsageError(
                f"{path or 'the arguments'} must have the structure {wanted:.400}, not {given:.400}"
            ) from None
        for (step, child), each in zip(self.children, values, strict=True):
            child.take(each, path + step, parts)


@dataclass(frozen=True)
class _Variable(Skeleton):
    path: str
    content: Skeleton | None  # None: it is shared, and has been seen at that path

    def names(self, steps: tuple[str, ...] = ()) -> list[str]:
        """A variable is known by its own place, and not as `kernel.value`."""
        names = self.content.names(steps) if self.content else []
        return [".".join(steps)] if len(names) == 1 else names

    def outline(self) -> Outline:
        return self.content and (ARRAY if len(self.content.names()) == 1 else self.content.outline())

    def build(self, arrays: Iterator[Any], variables: dict[str, Any]) -> Any:
        if self.content:
            variables[self.path] = self.content.build(arrays, variables)
        return variables[self.path]

    def take(self, value: Any, path: str, parts: Parts) -> None:
        if parts.variables.setdefault(self.path, value) is not value:
            raise UsageError(f"{path} must be the same variable as {self.path}, as it was in the export")
        if self.content:
            self.content.take(value, path, parts)


@dataclass(frozen=True)
class _BoundLinen(Skeleton):
    module: _Static
    mutable: Any = field(hash=False)
    scope: Skeleton

    def names(self, steps: tuple[str, ...] = ()) -> list[str]:
        return self.scope.names(steps)

    def outline(self) -> Outline:
        return self.scope.outline()

    def build(self, arrays: Iterator[Any], variables: dict[str, Any]) -> Any:
        scope = self.scope.build(arrays, variables)
        return self.module.value.bind(scope["variables"], rngs=scope["rngs"], mutable=self.mutable)

    def take(self, value: Any, path: str, parts: Parts) -> None:
        if not _is_bound_linen(value):
            raise UsageError(f"{path} must be a bound Linen module, as it was in the export")
        self.module.take(value.unbind()[0], path, parts)
        self.scope.take(_scope_of(value), path, parts)


@dataclass(frozen=True)
class _Weights(Skeleton):
    """The function gets them, and the caller of its binary does not give them."""

    content: Skeleton

    def names(self, steps: tuple[str, ...] = ()) -> list[str]:
        return self.content.names(steps)

    def outline(self) -> Outline:
        return None

    def build(self, arrays: Iterator[Any], variables: dict[str, Any]) -> Any:
        return self.content.build(arrays, variables)

    def take(self, value: Any, path: str, parts: Parts) -> None:
        if value is not None:
            raise UsageError(f"{path} holds the module's weights, which it has already; give None in their place")


def parameter_skeletons(skeleton: Skeleton) -> dict[str, Skeleton]:
    assert isinstance(skeleton, _Node)
    return dict(skeleton.children)


def argument_outlines(skeleton: Skeleton) -> list[tuple[str, Outline]]:
    """Of a function's parameters by name, without those that are wholly weights."""
    assert isinstance(skeleton, _Node)
    return [(name, child.outline()) for name, child in skeleton.children if not isinstance(child, _Weights)]


def weight_parameters(skeleton: Skeleton | None) -> list[str]:
    """The names of a function's parameters that are wholly weights."""
    children = skeleton.children if isinstance(skeleton, _Node) else ()
    return [name for name, child in children if isinstance(child, _Weights)]


def with_places_for_weights(skeleton: Skeleton, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    """A caller leaves out each argument that is wholly weights."""
    if not (left_out := weight_parameters(skeleton)):
        return arguments
    assert isinstance(skeleton, _Node)
    children = skeleton.children
    if len(arguments) != len(children) - len(left_out):
        taken = ", ".join(name for name, _ in children if name not in left_out) or "none"
        raise UsageError(
            f"the module has its weights ({', '.join(left_out)}) already, so it takes only its other arguments "
            f"({taken}), and was given {len(arguments)}. To use other weights, call swap"
        )
    given = iter(arguments)
    return tuple(None if name in left_out else next(given) for name, _ in children)


def split_each(values: Sequence[Any], names: Sequence[str], parts: Parts) -> Skeleton:
    """The skeleton of a tuple, whose members have names."""
    children = tuple((name, split(value, name, parts)) for name, value in zip(names, values, strict=True))
    return _Node(jax.tree.structure((0,) * len(values)), children, tuple(names))


def split(value: Any, path: str, parts: Parts, numbers_are_static: bool = False) -> Skeleton:
    if isinstance(value, Lazy):
        value = value.load()
    if isinstance(value, Weights):
        return _split_weights(value, path, parts)
    if _is_a(value, "flax.nnx", "Variable"):
        if id(value) in parts.first_paths:
            parts.is_plain = False
            return _Variable(parts.first_paths[id(value)], None)
        parts.first_paths[id(value)], parts.variables[path] = path, value
        return _Variable(path, _split_node(value, path, parts, False))
    if _is_bound_linen(value):
        parts.is_plain = False
        return _BoundLinen(_Static(value.unbind()[0]), value.scope.mutable, split(_scope_of(value), path, parts))
    # Equinox keeps settings, such as the rate of a dropout, as Python numbers, and branches on them.
    return _split_node(value, path, parts, numbers_are_static or _is_a(value, "equinox", "Module"))


def named_weights(source: Any, name: str) -> dict[str, Any]:
    """The leaves of a pytree or a file, under the names that they would have as the weights called `name`."""
    split(source if isinstance(source, Weights) else Weights(source), name, parts := Parts())
    return {key: parts.leaves[position] for position, key in parts.weights[name].items()}


def _split_weights(weights: Weights, path: str, parts: Parts) -> Skeleton:
    (tree, file), first, sets_before = weight_trees.loaded(weights), len(parts.leaves), len(parts.weights)
    content = split(tree, path, parts)
    if len(parts.weights) > sets_before:
        raise UsageError(f"the weights {path} hold other weights; call harness.weights once, on the whole")
    # A lone array is named after its argument.
    keys = dict(enumerate((name or _dotted(path) for name in content.names()), first))
    if not keys:
        raise UsageError(f"the weights {path} hold no array")
    for key in (key for key, count in Counter(keys.values()).items() if count > 1):
        raise UsageError(f"two of the weights {path} would be named {key!r}; rename one")
    if file is not None:
        parts.leaves[first:] = weight_trees.filled(file, {key: parts.leaves[i] for i, key in keys.items()}).values()
    parts.is_plain, parts.weights[path] = False, keys
    return _Weights(content)


def _dotted(path: str) -> str:
    return re.sub(r"\W+", ".", path).strip(".")


def _split_node(value: Any, path: str, parts: Parts, numbers_are_static: bool) -> Skeleton:
    if jax.tree_util.all_leaves([value]):
        return _split_leaf(value, path, parts, numbers_are_static)
    members, tree = jax.tree_util.tree_flatten_with_path(value, is_leaf=lambda member: member is not value)
    steps = [(jax.tree_util.keystr(keys), member) for keys, member in members]
    children = tuple((step, split(member, path + step, parts, numbers_are_static)) for step, member in steps)
    return _Node(tree, children, tuple(weight_trees.readable_key(keys) for keys, _ in members))


def _split_leaf(value: Any, path: str, parts: Parts, numbers_are_static: bool) -> Skeleton:
    if is_key(value):
        parts.is_plain = False
        parts.add(without_key_type(value), path)
        example = jnp.zeros((), value.dtype) if isinstance(value, jax.ShapeDtypeStruct) else value
        return _Key(value.dtype, jax.random.key_impl(example))
    if _is_array(value) or (_is_number(value) and not numbers_are_static):
        parts.add(value, path)
        return _Array()
    if hidden := _hidden_array(value):
        raise UsageError(
            f"{path} is a {type(value).__name__}, which is not a pytree, so its array {path}.{hidden} could not "
            "arrive at run time; register the class, as with jax.tree_util.register_dataclass"
        )
    parts.is_plain = False
    return _Static(value)


def is_key(value: Any) -> bool:
    return _is_array(value) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)


def without_key_type(value: Any) -> Any:
    if not is_key(value):
        return value
    is_abstract = isinstance(value, jax.ShapeDtypeStruct)
    return jax.eval_shape(jax.random.key_data, value) if is_abstract else jax.random.key_data(value)


def _is_array(value: Any) -> bool:
    """Or something that stands for one. A layer may have a dtype too, but has no shape."""
    is_like_one = hasattr(value, "dtype") and hasattr(value, "shape") and not isinstance(value, type)
    return isinstance(value, Spec | ElementType) or (is_like_one and not _is_a(value, "flax.linen", "Module"))


def _is_number(value: Any) -> bool:
    """Python's own, or a literal that JAX has given a dtype. Other subclasses, such as an IntEnum, are settings."""
    is_python_own = type(value).__module__ == "builtins"
    return isinstance(value, bool | int | float | complex) and (is_python_own or hasattr(value, "dtype"))


def _hidden_array(value: Any) -> str | None:
    """The name of an attribute that holds one. Those of functions and classes are part of the program."""
    if hasattr(value, "__name__") or _is_a(value, "flax.linen", "Module"):
        return None
    attributes = getattr(value, "__dict__", {})
    return next((name for name, held in attributes.items() if any(map(_is_array, jax.tree.leaves(held)))), None)


def _is_a(value: Any, module: str, name: str) -> bool:
    """Never imports the framework: nothing can be of its types until the user has."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def _is_bound_linen(value: Any) -> bool:
    return _is_a(value, "flax.linen", "Module") and value.scope is not None


def _scope_of(module: Any) -> dict[str, Any]:
    rngs = {name: rng.as_jax_rng() for name, rng in module.scope.rngs.items()}
    return {"variables": module.unbind()[1], "rngs": rngs}
