"""--suite jax: every primitive harness in the installed JAX wheel."""

import functools
import zlib
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from harness.core import dtypes
from harness.core.case import Case
from harness.core.errors import StageError
from harness.core.outcome import Stage, Verdict
from harness.core.trial import Ambiguity, Call, Form
from harness.core.variant import Variant
from harness.sources.cases import export_case
from harness.sources.subject import Context, Draft, Subject
from harness.sources.suites.jax_adapter import Primitive, primitives


def primitive_subjects() -> list[Subject]:
    return [
        Subject(
            primitive.name,
            functools.partial(_export, primitive),
            tags={"suite": "jax", "group": primitive.group, "dtype": dtypes.short_name(primitive.dtype)},
        )
        for primitive in primitives()
    ]


def _export(primitive: Primitive, context: Context) -> Draft:
    if primitive.unimplemented:
        raise StageError(Verdict.SKIPPED, Stage.REFERENCE, f"JAX does not implement it: {primitive.unimplemented}")
    random = np.random.RandomState([zlib.crc32(primitive.name.encode()), context.seed % 2**32])
    with jax.enable_x64(dtypes.needs_x64(primitive.dtype)):
        arguments = jax.tree.map(_as_jax_would_take_it, tuple(primitive.make_arguments(random)))
    keys = [_is_key(argument) for argument in arguments]

    def function(*given: Any) -> Any:
        results = primitive.function(
            *(jax.random.wrap_key_data(a) if is_key else a for a, is_key in zip(given, keys, strict=True))
        )
        return jax.tree.map(_key_as_data, results)

    draft = export_case(Case(function, jax.tree.map(_key_as_data, arguments)), Variant(), context)

    def calls() -> list[Call]:
        return [_by_selected_values(call) if primitive.group == "approx_top_k" else call for call in draft.calls()]

    return replace(draft, trial=replace(draft.trial, ambiguity=Ambiguity.SKIP, needs_elements=True), calls=calls)


def _by_selected_values(call: Call) -> Call:
    return replace(call, paths=(call.paths[0], "result[1] as values", "result[1] is valid"), form=Form.SELECTED)


def _is_key(value: Any) -> bool:
    return hasattr(value, "dtype") and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)


def _key_as_data(value: Any) -> Any:
    return jax.random.key_data(value) if _is_key(value) else value


def _as_jax_would_take_it(value: Any) -> Any:
    """The table holds 64-bit indices that JAX narrows on the way in."""
    if _is_key(value) or not hasattr(value, "dtype"):
        return value
    return np.asarray(value).astype(jax.dtypes.canonicalize_dtype(value.dtype))
