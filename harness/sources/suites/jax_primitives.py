"""--suite jax: every primitive harness in the installed JAX wheel."""

import functools
import zlib
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from harness.core import dtypes
from harness.core.case import Case
from harness.core.errors import StageError
from harness.core.outcome import Outcome, Stage, Verdict
from harness.core.trial import Call, Subject, Trial
from harness.core.variant import Variant
from harness.ir.ill_defined import why_ill_defined
from harness.oracle.not_unique import by_selected_values, not_comparable, why_not_unique
from harness.run.engine import Engine
from harness.sources.cases import case_trial
from harness.sources.suites.evidence import for_a_suite
from harness.sources.suites.jax_adapter import Primitive, primitives


def primitive_subjects() -> list[Subject]:
    return [
        Subject(
            primitive.name,
            functools.partial(_trial, primitive),
            tags={"suite": "jax", "group": primitive.group, "dtype": dtypes.short_name(primitive.dtype)},
        )
        for primitive in primitives()
    ]


def _trial(primitive: Primitive, engine: Engine) -> Trial:
    if primitive.unimplemented:
        raise StageError(Verdict.SKIPPED, Stage.REFERENCE, f"JAX does not implement it: {primitive.unimplemented}")
    random = np.random.RandomState([zlib.crc32(primitive.name.encode()), engine.settings.seed % 2**32])
    with jax.enable_x64(dtypes.needs_x64(primitive.dtype)):
        arguments = jax.tree.map(_as_jax_would_take_it, tuple(primitive.make_arguments(random)))
    keys = [_is_key(argument) for argument in arguments]

    def function(*given: Any) -> Any:
        results = primitive.function(
            *(jax.random.wrap_key_data(a) if is_key else a for a, is_key in zip(given, keys, strict=True))
        )
        return jax.tree.map(_key_as_data, results)

    trial = case_trial(Case(function, jax.tree.map(_key_as_data, arguments)), Variant(), engine)

    def doubt() -> Outcome | None:
        inputs: Sequence[np.ndarray] = trial.calls()[0].inputs
        return not_comparable(why_ill_defined(trial.module) or why_not_unique(trial.module, inputs))

    def calls() -> list[Call]:
        return [by_selected_values(call) if primitive.group == "approx_top_k" else call for call in trial.calls()]

    return for_a_suite(replace(trial, calls=calls, doubt=doubt))


def _is_key(value: Any) -> bool:
    return hasattr(value, "dtype") and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)


def _key_as_data(value: Any) -> Any:
    return jax.random.key_data(value) if _is_key(value) else value


def _as_jax_would_take_it(value: Any) -> Any:
    """The table holds 64-bit indices that JAX narrows on the way in."""
    if _is_key(value) or not hasattr(value, "dtype"):
        return value
    return np.asarray(value).astype(jax.dtypes.canonicalize_dtype(value.dtype))
