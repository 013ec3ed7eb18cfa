"""Flax NNX's objects in a Program. A method changes them in place, so they are taken apart and put together again."""

import sys
from collections.abc import Mapping
from typing import Any

import jax


def nnx() -> Any:
    """Never imports it: nothing can be of its types until the user has."""
    return sys.modules.get("flax.nnx")


def is_variable(value: Any) -> bool:
    return bool(nnx()) and isinstance(value, nnx().Variable)


def holds_objects(tree: Any) -> bool:
    """A module, its random streams, an optimizer or a lone variable. What `nnx.state` gives is a plain pytree."""

    def is_object(value: Any) -> bool:
        return isinstance(value, nnx().Pytree)

    return bool(nnx()) and (is_variable(tree) or any(map(is_object, jax.tree.leaves(tree, is_leaf=is_object))))


class Graph:
    """All such attributes of a class together, since they may share variables."""

    def __init__(self, objects: Mapping[str, Any]) -> None:
        self.names = list(objects)
        self._definition, self.state = nnx().split(dict(objects))

    def objects(self, leaves: list[Any]) -> dict[str, Any]:
        state = jax.tree.unflatten(jax.tree.structure(self.state), leaves)
        return dict(nnx().merge(self._definition, state))

    def leaves(self, objects: Mapping[str, Any]) -> list[Any] | None:
        """None if an array has been added or removed."""
        before, after = (jax.tree.leaves_with_path(each) for each in (self.state, nnx().split(dict(objects))[1]))
        return [leaf for _, leaf in after] if [path for path, _ in before] == [path for path, _ in after] else None


def readable_names(tree: Any) -> list[str]:
    """For each leaf, as in layers.0.kernel. A variable is known by its own place."""
    names = []
    for path, member in jax.tree.leaves_with_path(tree, is_leaf=is_variable):
        inner = [keys for keys, _ in jax.tree.leaves_with_path(member)]
        paths = [path] if len(inner) == 1 else [(*path, *keys) for keys in inner]
        names += [jax.tree_util.keystr(each, simple=True, separator=".") for each in paths]
    return names
