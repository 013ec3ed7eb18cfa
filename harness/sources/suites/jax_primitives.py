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
from harness.sources.suites.kept_exports import kept_export
from harness.sources.tracing.skeleton import is_key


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
    draft = kept_export(primitive.name, lambda: _as_case(primitive, context), context)

    def calls() -> list[Call]:
        return [_in_its_form(call, primitive.group) for call in draft.calls()]

    return replace(draft, trial=replace(draft.trial, ambiguity=Ambiguity.SKIP, needs_elements=True), calls=calls)


def _as_case(primitive: Primitive, context: Context) -> Draft:
    random = np.random.RandomState([zlib.crc32(primitive.name.encode()), context.seed % 2**32])
    with jax.enable_x64(dtypes.needs_x64(primitive.dtype)):
        arguments = jax.tree.map(_as_jax_would_take_it, tuple(primitive.make_arguments(random)))
    return export_case(Case(lambda *given: primitive.function(*given), arguments), Variant(), context)


def _in_its_form(call: Call, group: str) -> Call:
    if group != "approx_top_k":
        return replace(call, form={"eigh": Form.EIGENVECTORS, "svd": Form.SINGULAR_VECTORS}.get(group, Form.PLAIN))
    return replace(call, paths=(call.paths[0], "result[1] as values", "result[1] is valid"), form=Form.SELECTED)


def _as_jax_would_take_it(value: Any) -> Any:
    """The table holds 64-bit indices that JAX narrows on the way in."""
    if is_key(value) or not hasattr(value, "dtype"):
        return value
    return np.asarray(value).astype(jax.dtypes.canonicalize_dtype(value.dtype))
