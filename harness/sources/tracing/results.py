"""What a function gives, as a pytree of plain arrays: its results, and then the variables that it changed."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import jax
import numpy as np

from harness.core.calling import Outline, node
from harness.sources.tracing.skeleton import Parts, Skeleton, split


class _Path(str):
    """A whole path, as the one key of a leaf."""


@jax.tree_util.register_pytree_with_keys_class
@dataclass
class _Flat:
    """A pytree that jax.jit cannot return as arrays, since it holds typed keys or static leaves."""

    skeleton: Skeleton
    paths: tuple[str, ...]
    leaves: Sequence[Any]

    def tree_flatten_with_keys(self) -> tuple[Iterable[tuple[_Path, Any]], Any]:
        return list(zip(map(_Path, self.paths), self.leaves, strict=True)), (self.skeleton, self.paths)

    @classmethod
    def tree_unflatten(cls, rest: Any, leaves: Sequence[Any]) -> Self:
        skeleton, paths = rest
        return cls(skeleton, paths, leaves)


class _WithUpdates(NamedTuple):
    results: Any
    updates: Mapping[str, Any]  # by the variable's path among the arguments


def as_arrays(results: Any, changed: Mapping[str, Any] | None = None) -> Any:
    if changed:
        return _WithUpdates(as_arrays(results), {path: as_arrays(variable) for path, variable in changed.items()})
    skeleton = split(results, "result", parts := Parts())
    if parts.is_plain or not parts.leaves:
        return results
    return _Flat(skeleton, tuple(path.removeprefix("result") for path in parts.paths), parts.leaves)


def restored(given: Any, variables: Mapping[str, Any]) -> Any:
    """Undoes as_arrays, and changes the caller's variables as the function would have."""
    if isinstance(given, _WithUpdates):
        for path, update in given.updates.items():
            variables[path].update_from_state(restored(update, {}))
        given = given.results
    return given.skeleton.build(iter(given.leaves), {}) if isinstance(given, _Flat) else given


def results_outline(out_tree: Any) -> Outline:
    """Variables that the function changes come after its results, in a dictionary."""

    def outline(given: Any) -> Outline:
        if isinstance(given, _WithUpdates):
            updates = node("dict", {path: outline(each) for path, each in given.updates.items()})
            return node("tuple", {0: outline(given.results), 1: updates})
        return (given.skeleton if isinstance(given, _Flat) else split(given, "result", Parts())).outline()

    return outline(out_tree.unflatten([np.zeros(()) for _ in range(out_tree.num_leaves)]))


def is_plain(out_tree: Any) -> bool:
    """Whether `restored` has nothing to do."""
    node = out_tree and out_tree.node_data()
    return not node or node[0] not in (_WithUpdates, _Flat)


def results_tree(out_tree: Any) -> Any:
    """Without the updates."""
    return out_tree.children()[0] if _has_updates(out_tree) else out_tree


def output_paths(out_tree: Any) -> tuple[str, ...]:
    paths = ["result" + (path or "[0]") for path in _paths(results_tree(out_tree))]
    if _has_updates(out_tree):
        updates = out_tree.children()[1]
        for variable, update in zip(updates.node_data()[1], updates.children(), strict=True):
            paths += [f"updated {variable}{path}" for path in _paths(update)]
    return tuple(paths)


def _has_updates(out_tree: Any) -> bool:
    node = out_tree.node_data()
    return node is not None and node[0] is _WithUpdates


def _paths(tree: Any) -> list[str]:
    leaves = jax.tree_util.tree_flatten_with_path(tree.unflatten(range(tree.num_leaves)))[0]
    return [jax.tree_util.keystr(path) for path, _ in leaves]
