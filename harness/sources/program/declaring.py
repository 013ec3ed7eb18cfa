"""What is written in a Program's class body: like, kernel and export_global."""

import functools
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from harness.core.case import Lazy, as_tuple
from harness.core.errors import UsageError
from harness.core.spec import ElementType, Spec
from harness.sources.program.graphs import holds_objects, nnx

NUMBERS = (bool, int, float, complex)


class ProgramError(UsageError, TypeError):
    """A Program that is written wrongly. iree.jax raised TypeError for these."""


def has_type(leaf: Any) -> bool:
    """Whether it is an array, or describes one."""
    return isinstance(leaf, Spec) or (hasattr(leaf, "dtype") and hasattr(leaf, "shape") and not isinstance(leaf, type))


def loaded(tree: Any) -> Any:
    return jax.tree.map(lambda leaf: leaf.load() if isinstance(leaf, Lazy) else leaf, tree)


def like(value: object) -> Any:
    """Describes a parameter of a Program's method by example, as in `def add(self, x=like(f32["n,3"]))`.

    Args:
        value: An array, a number, a spec, a `jax.ShapeDtypeStruct`, or a pytree of them. Only its shapes and dtypes
            count.

    Returns:
        The description, to use as the parameter's default.
    """

    def describe(leaf: Any) -> Any:
        if isinstance(leaf, Lazy):
            return Lazy(lambda: like(leaf.load()))
        if isinstance(leaf, Spec):
            return leaf
        if isinstance(leaf, ElementType):
            raise ProgramError(f'Program.like({leaf}) needs a shape, as in {leaf}["2,3"], or {leaf}[""] for a scalar')
        if type(leaf) not in NUMBERS and not has_type(leaf):
            raise ProgramError(f"Program.like takes arrays, numbers, specs and pytrees of them, not {leaf!r:.60}")
        typed = leaf if has_type(leaf) else np.asarray(leaf)
        return jax.ShapeDtypeStruct(typed.shape, typed.dtype)

    return jax.tree.map(describe, value)


@dataclass(frozen=True, eq=False)
class GlobalDeclaration:
    value: Any
    export_name: str | None = None
    initialize: bool = True
    mutable: bool = True


def export_global(
    captured_value: object, *, export_name: str | None = None, initialize: bool = False, mutable: bool = True
) -> Any:
    """Declares a global with options, in the body of a Program.

    Args:
        captured_value: An array, a spec or a pytree of them, which gives the global's shapes and dtypes.
        export_name: The global's name in the module, in place of that of the attribute.
        initialize: Whether it starts with the given value. Otherwise it starts as zeros, as in iree.jax.
        mutable: Whether a method may store to it.

    Returns:
        The declaration, to assign to an attribute of the class.
    """
    like(captured_value)
    return GlobalDeclaration(captured_value, export_name, initialize, mutable)


class Kernel:
    """A pure function, which becomes a private function of the module. It takes no self."""

    def __init__(self, function: Callable[..., Any], static_argnums: Any = (), static_argnames: Any = ()) -> None:
        functools.update_wrapper(self, function)
        self.function = function
        names = list(inspect.signature(function).parameters)
        positions = [names[n] for n in as_tuple(static_argnums) if -len(names) <= n < len(names)]
        self._numbers = {n for n in as_tuple(static_argnums) if n >= 0}
        self._names, self.static = names, {*as_tuple(static_argnames), *positions}

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        named = {position for position, name in enumerate(self._names) if name in self.static}
        numbers = [n for n, value in enumerate(arguments) if n in named | self._numbers or _is_setting(value)]
        names = [name for name, value in keywords.items() if name in self.static or _is_setting(value)]
        jit = nnx().jit if holds_objects((arguments, keywords)) else jax.jit  # which would lose what it changes in them
        return jit(self.function, static_argnums=numbers, static_argnames=names)(*arguments, **keywords)


def _is_setting(value: Any) -> bool:
    """Such as an axis, a shape, a mode or an activation: hashable, with no array or float in it."""
    leaves = jax.tree.leaves(value)
    if not leaves or any(has_type(leaf) or isinstance(leaf, float | complex) for leaf in leaves):
        return False
    try:
        hash(value)
    except TypeError:
        return False
    return True


def kernel(
    function: Callable[..., object] | None = None,
    /,
    *,
    static_argnums: int | Sequence[int] = (),
    static_argnames: str | Sequence[str] = (),
) -> Callable[..., Any]:
    """Marks a pure function in a Program, which its methods share. Use it as `@kernel` or `@kernel(...)`.

    One with a public name and described parameters is an entry point too. An argument with no array or float in it,
    such as an axis, is static without being listed.

    Args:
        function: The function, which takes no `self`.
        static_argnums: The positions of other arguments that are static.
        static_argnames: The names of other arguments that are static.

    Returns:
        The kernel or, with no function, a decorator that makes one.
    """
    if function is None:
        return functools.partial(kernel, static_argnums=static_argnums, static_argnames=static_argnames)
    function = function.__func__ if isinstance(function, staticmethod) else function
    if not callable(function):
        raise ProgramError(f"Program.kernel decorates a function, not {function!r:.60}")
    if list(inspect.signature(function).parameters)[:1] == ["self"]:
        return function  # a method, which can do all that a kernel can
    return Kernel(function, static_argnums, static_argnames)
