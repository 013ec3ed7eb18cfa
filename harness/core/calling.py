"""How the functions of a trial's module are called, for someone who has neither JAX nor the module's text."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

ARRAY = "array"

# How flat arrays nest: ARRAY, None for what holds no array, or a node with a `kind` and `children` as [key, outline].
Outline = Any


@dataclass(frozen=True)
class Value:
    name: str
    dtype: np.dtype
    shape: tuple[int | str, ...]  # a size is a number, or an expression as JAX prints it

    @classmethod
    def of(cls, name: str, typed: Any) -> "Value":
        shape = tuple(size if isinstance(size, int) else str(size) for size in typed.shape)
        return cls(name, np.dtype(typed.dtype), shape)


@dataclass(frozen=True)
class Entry:
    """One function. Its weights are not among its arguments."""

    arguments: Sequence[Value]
    results: Sequence[Value]
    argument_trees: Sequence[tuple[str, Outline]]  # for each parameter, by name
    result_tree: Outline
    constraints: Sequence[str] = ()
    fixed_sizes: Mapping[str, int] = field(default_factory=dict)  # which the constraints may name
    donated: Collection[int] = ()
    dropped: Collection[int] = ()  # the arguments that a plain jax.export has left out, as unused
    resident: Collection[int] = ()  # the results that take the place of a donated argument
    reads: Sequence[Value] = ()  # the state of open size that it reads,
    writes: Sequence[Value] = ()  # and that it stores


@dataclass(frozen=True)
class Accessors:
    """Two functions of a Program's module, which get and set some of its state. An artifact= may lack them."""

    names: Sequence[str]
    get: str | None = None
    set: str | None = None


@dataclass(frozen=True)
class Calling:
    functions: Mapping[str, Entry]
    state: Sequence[Accessors] | None = None  # None: it is no Program
    has_made_up_weights: bool = False  # a spec stands for one


def node(kind: str, children: Mapping[Any, Outline]) -> Outline:
    return {"kind": kind, "children": [list(each) for each in children.items()]}


def flat_entry(arguments: Sequence[Value], results: Sequence[Value], **more: Any) -> Entry:
    """For a function that takes and gives plain arrays."""
    tree = ARRAY if len(results) == 1 else node("tuple", dict.fromkeys(range(len(results)), ARRAY))
    return Entry(arguments, results, [(each.name, ARRAY) for each in arguments], tree, **more)
