"""What must hold for a function's weights before it is exported, and what to say if it asks for one that is missing."""

import contextlib
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import jax
import numpy as np
from jax.interpreters.partial_eval import dce_jaxpr

from harness.core import dtypes
from harness.core.errors import UsageError, unknown_name
from harness.core.spec import Spec
from harness.core.weights import scope_and_key
from harness.sources.tracing.binding import Binding


def check_weights(binding: Binding, sizes: Mapping[str, Any]) -> None:
    for position in binding.weights:
        leaf = binding.leaves[position]
        if isinstance(leaf, Spec) and not all(isinstance(size, int) for size in leaf.shape_at(sizes)):
            raise UsageError(
                f"the weight {binding.leaf_names[position]} is {leaf}, and a weight has one shape; "
                "give that size a number, or list it in sizes="
            )


def missing_weight(binding: Binding, error: KeyError) -> UsageError | None:
    keys = [scope_and_key(name)[1] for name in binding.weights.values()]
    if not (keys and error.args and isinstance(error.args[0], str)):
        return None
    return UsageError(f"the function asks for a key that is missing: {unknown_name('weight', error.args[0], keys)}")


def without_idle_wide_weights(binding: Binding, sizes: Mapping[str, Any]) -> Binding:
    """A checkpoint often has an int64 that no result needs, such as a count of steps.

    It would turn on JAX's 64-bit mode, and so change the program. Narrow zeros stand in for it.
    """
    wide = {i for i, leaf in enumerate(binding.leaves) if dtypes.needs_x64(leaf.dtype)}
    if not wide or not wide <= binding.weights.keys() or jax.config.read("jax_enable_x64"):
        return binding
    leaves = [_narrow(each, sizes) if i in wide else each for i, each in enumerate(binding.leaves)]
    narrow = replace(binding, leaves=tuple(leaves))
    with contextlib.suppress(Exception):  # the export reports it, unless the function does need 64 bits
        traced = jax.make_jaxpr(lambda *given: narrow.call(given))(*narrow.abstract(sizes)).jaxpr
        is_used = dce_jaxpr(traced, [True] * len(traced.outvars))[1]
        if not any(is_used[i] for i in wide):
            return narrow
    return binding


def _narrow(leaf: Spec | np.ndarray, sizes: Mapping[str, Any]) -> np.ndarray:
    shape = leaf.shape_at(sizes) if isinstance(leaf, Spec) else leaf.shape
    return np.zeros(shape, jax.dtypes.canonicalize_dtype(leaf.dtype))
