"""A case's substitute=: the module under test is edited, and the reference gets the values another way."""

import functools
import inspect
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from harness.core.errors import StageError
from harness.core.outcome import Stage, Verdict
from harness.core.values import fit_all, identical
from harness.ir import constants
from harness.sources.tracing.binding import Binding
from harness.sources.tracing.export import Export, lower_for_cpu
from harness.sources.tracing.naming import leaves_by_name, overriding


def substituted(exported: Export, values: Mapping[str, Any]) -> Export:
    if not values:
        return exported
    leaves = leaves_by_name(values)
    return replace(
        exported,
        text=constants.substitute(exported.text, leaves),
        located=constants.substitute(exported.located, leaves, locations=True),
    )


def reference_module(binding: Binding, sizes: Mapping[str, int], values: Mapping[str, Any]) -> str:
    """JAX's own module, traced with the values in place, so that an edit that does nothing is a mismatch."""
    leaves = leaves_by_name(values)
    with overriding(leaves):
        text = lower_for_cpu(binding, sizes, locations=bool(leaves))
    if not leaves:
        return text
    # A jitted function with no arguments cannot be reached while tracing. It is edited too, and then read back.
    functions = {name: leaves[name] for name in constants.function_names(text) & leaves.keys()}
    text = constants.substitute(text, functions)
    held = constants.read(text) if functions else {}
    for name, value in fit_all(functions, held).items():
        if not identical(held[name], value):
            raise StageError(Verdict.MISMATCH, Stage.EXPORT, f"substituting {name!r} did not change the module")
    return text


def given_values(reference: Callable[..., Any], values: Mapping[str, Any]) -> Callable[..., Any]:
    """A case's own reference gets a value from named_constant, or in a parameter of the constant's name."""
    if not values:
        return reference
    try:
        wanted = inspect.signature(reference).parameters.keys() & values.keys()
    except (TypeError, ValueError):
        wanted = set()

    @functools.wraps(reference)
    def with_values(*arguments: Any, **static: Any) -> Any:
        with overriding(leaves_by_name(values)):
            return reference(*arguments, **{**{name: values[name] for name in wanted}, **static})

    return with_values
