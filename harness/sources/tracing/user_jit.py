"""What the user's own jax.jit says about a function: which arguments are static, and which are donated."""

import inspect
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from harness.core.declaration import undeclared
from harness.core.spec import Spec

_KEY_CONVERSIONS = ("random_wrap", "random_unwrap")


def own_jit(function: Callable[..., Any]) -> Any:
    """The function, if it is the result of jax.jit."""
    function = undeclared(function)
    return function if hasattr(function, "_jit_info") else None


def says_more_than_jit(function: Callable[..., Any]) -> bool:
    info = getattr(function, "_jit_info", None)
    settings = ("donate_argnums", "donate_argnames", "static_argnums", "static_argnames")
    return any(getattr(info, name, ()) for name in settings)


def with_own_statics(
    function: Callable[..., Any], arguments: Sequence[Any], static: Mapping[str, Any]
) -> tuple[Sequence[Any], Mapping[str, Any]]:
    """Moves the arguments that the function's jit calls static from among the run-time ones."""
    if (jitted := own_jit(function)) is None:
        return arguments, static
    parameters, info = list(inspect.signature(jitted).parameters.values()), jitted._jit_info
    numbered = (parameters[i].name for i in info.static_argnums if -len(parameters) <= i < len(parameters))
    names = {*info.static_argnames, *numbered}
    free = [
        p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD) and p.name not in static
    ]
    moved = {
        i: name for i, name in enumerate(free[: len(arguments)]) if name in names and not isinstance(arguments[i], Spec)
    }
    kept = [value for i, value in enumerate(arguments) if i not in moved]
    return kept, {**static, **{name: arguments[i] for i, name in moved.items()}}


def may_donate(function: Callable[..., Any]) -> bool:
    """A plain function is shipped under a jit of its own, and JAX ignores the donation of a jit inside another."""
    function = undeclared(function)
    return not isinstance(function, types.FunctionType) or hasattr(function, "__wrapped__")


def donated_inputs(jaxpr: Any) -> tuple[int, ...]:
    """For the trace of a function that only calls a jitted one: the inputs that this one donates."""
    steps = [each for each in jaxpr.eqns if each.primitive.name not in _KEY_CONVERSIONS]
    if len(steps) != 1 or "donated_invars" not in steps[0].params:
        return ()
    unwrapped = {id(each.outvars[0]): each.invars[0] for each in jaxpr.eqns if each is not steps[0]}
    pairs = zip(steps[0].invars, steps[0].params["donated_invars"], strict=True)
    donated = {id(unwrapped.get(id(variable), variable)) for variable, is_donated in pairs if is_donated}
    return tuple(position for position, variable in enumerate(jaxpr.invars) if id(variable) in donated)
