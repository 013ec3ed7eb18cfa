"""How a function carries its declaration. The plugin looks for this in every test module, so it stays light."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast

from harness.core.errors import UsageError

DECLARATIONS = "__harness_declarations__"

Function = TypeVar("Function", bound=Callable[..., Any])


def declare(function: Function, declaration: object) -> Function:
    """A function that behaves like the given one and carries the declaration, so one function can serve many."""
    if not callable(function):
        raise UsageError(f"only a function can be a case, not {function!r}")

    @functools.wraps(function)
    def declared(*args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)

    # Stacked decorators each count: none may silently replace another.
    setattr(declared, DECLARATIONS, (declaration, *getattr(function, DECLARATIONS, ())))
    return cast(Function, declared)


def undeclared(function: Callable[..., Any]) -> Callable[..., Any]:
    """From under the wrappers that `declare` made, and no others."""
    while getattr(getattr(function, "__code__", None), "co_filename", None) == __file__:
        function = vars(function)["__wrapped__"]
    return function


def declarations_of(obj: object) -> Any:
    """Also those that a decorator above @case has copied, as jax.jit does. It runs none of the object's code."""
    return inspect.getattr_static(obj, DECLARATIONS, ()) if callable(obj) else ()
