"""Traces a bound function into StableHLO: portable for IREE, and as JAX itself would run it on the CPU."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from harness.core.errors import UsageError
from harness.core.inputs import input_sets
from harness.ir import constants, mlir
from harness.sources.tracing.binding import Binding, how_to_declare
from harness.sources.tracing.naming import COMPOSITE

# A platform that JAX does not know gets its generic lowerings, in place of calls to LAPACK or cuSOLVER.
_PORTABLE = ("iree",)
_NEEDS_A_VALUE = (
    jax.errors.ConcretizationTypeError,
    jax.errors.TracerArrayConversionError,
    jax.errors.TracerIntegerConversionError,
)
_MOST_SUSPECTS = 16


@dataclass(frozen=True, eq=False)
class Export:
    binding: Binding  # as traced: its static values may have been made hashable
    text: str
    out_tree: Any
    located: str


def symbolic_sizes(names: Sequence[str], constraints: Sequence[str], fixed: Mapping[str, int]) -> dict[str, Any]:
    """Every size by name: a symbol for each of `names`, and the fixed ones as they are."""
    for constraint in constraints:
        for name in set(re.findall(r"\b[A-Za-z_]\w*\b(?!\()", constraint)) - {*names, *fixed}:
            raise UsageError(f"the constraint {constraint!r} names {name!r}, which is in no argument's shape")
    if constraints and not names:
        raise UsageError("constraints apply to dynamic sizes, and there are none; list the size in dynamic=")
    filled = [re.sub(r"\w+", lambda word: str(fixed.get(word[0], word[0])), text) for text in constraints]
    try:
        symbols = jax.export.symbolic_shape(",".join(names), constraints=filled) if names else ()
    except ValueError as error:
        raise UsageError(f'malformed size or constraint: {error}. Write constraints such as "n >= 2"') from None
    return {**fixed, **dict(zip(names, symbols, strict=True))}


def export(binding: Binding, sizes: Mapping[str, Any]) -> Export:
    try:
        return export_as_bound(binding, sizes)
    except (TypeError, ValueError, AttributeError, IndexError) as error:
        if isinstance(error, UsageError):
            raise
        if "hashable" in str(error).lower() and binding.static:
            try:
                return export_as_bound(binding.with_hashable_statics(), sizes)
            except (TypeError, ValueError, AttributeError):
                pass
        advice = _advice(binding, sizes, error)
        if advice is None:
            raise
        raise UsageError(f"{advice}\nJAX said: {str(error).strip().splitlines()[0][:300]}") from error


def _jitted(binding: Binding) -> Any:
    def main(*args: Any) -> Any:
        return binding.call(args)

    return jax.jit(main, keep_unused=True)


def export_as_bound(binding: Binding, sizes: Mapping[str, Any]) -> Export:
    with binding.precision():
        try:
            exported = jax.export.export(_jitted(binding), platforms=_PORTABLE)(*binding.abstract(sizes))
        except (NotImplementedError, ValueError) as error:
            if not re.search(r"not found for platform|custom calls whose targets|platform", str(error)):
                raise
            # JAX has no generic form of this op. IREE gets the CPU's, and says for itself what it lacks.
            targets = re.findall(r"@([\w.$]+)", lower_for_cpu(binding, sizes))
            checks = [jax.export.DisabledSafetyCheck.custom_call(target) for target in set(targets)]
            exporter = jax.export.export(_jitted(binding), platforms=("cpu",), disabled_checks=checks)
            exported = exporter(*binding.abstract(sizes))
    located = exported.mlir_module()
    with mlir.parsed(located, may_grow=False) as module:
        if COMPOSITE.encode() in exported.mlir_module_serialized:
            constants.check(module)
        constants.keep_function_names(module)
        return Export(binding, mlir.to_text(module), exported.out_tree, located)


def lower_for_cpu(binding: Binding, sizes: Mapping[str, Any], locations: bool = False) -> str:
    """The module that jax.jit would hand to XLA. It shares no step with the export but the trace."""
    with binding.precision():
        lowered = _jitted(binding).trace(*binding.abstract(sizes)).lower(lowering_platforms=("cpu",))
        return str(lowered.as_text(debug_info=locations))


def output_paths(out_tree: Any, root: str = "result") -> tuple[str, ...]:
    paths = jax.tree_util.tree_flatten_with_path(out_tree.unflatten(range(out_tree.num_leaves)))[0]
    return tuple(root + (jax.tree_util.keystr(path) or "[0]") for path, _ in paths)


def _advice(binding: Binding, sizes: Mapping[str, Any], error: Exception) -> str | None:
    """Names the argument behind one of JAX's errors about static values."""
    text = str(error)
    if isinstance(error, _NEEDS_A_VALUE) or re.search(r"Tracer|Traced<", text):
        if name := _argument_needed_at_trace_time(binding, sizes):
            return f"the function needs the value of {name!r} while it is traced; {how_to_declare(name)}"
        if binding.static:
            return (
                f"a value is needed while the function is traced. If it is one of {', '.join(binding.static)}, "
                "an inner jax.jit made it a run-time value again: add it to that jit's static_argnames"
            )
    for name, value in binding.static.items():
        kind = type(value).__name__
        if f"'{kind}' object has no attribute" in text:
            return (
                f"the static argument {name!r} is a Python {kind}, and is used as an array; "
                f"declare its value as np.asarray({value!r}), or pass it as a run-time argument"
            )
        if "hashable" in text.lower() and type(value).__hash__ is None:
            return f"the static argument {name!r} is a {kind}, which jax.jit cannot hash; declare it as a tuple"
    return None


def _argument_needed_at_trace_time(binding: Binding, sizes: Mapping[str, Any]) -> str | None:
    """Holds arguments fixed, and finds one without which the trace fails again."""
    small = {name: size if isinstance(size, int) else 4 for name, size in sizes.items()}
    values = [value.item() if value.ndim == 0 else value for value in input_sets(binding.leaves, small, 0)[0]]
    owners = [re.split(r"[\[.]", name)[0] for name in binding.leaf_names]

    def needs_more_than(fixed: set[str]) -> bool:
        def mixed(*traced: Any) -> Any:
            pairs = zip(owners, values, traced, strict=True)
            return binding.call([value if owner in fixed else tracer for owner, value, tracer in pairs])

        try:
            with binding.precision():
                jax.eval_shape(mixed, *binding.abstract(small))
        except Exception as error:
            return isinstance(error, _NEEDS_A_VALUE) or re.search(r"Tracer|Traced<", str(error)) is not None
        return False

    by_size = sorted(range(len(owners)), key=lambda i: np.size(values[i]))
    suspects = list(dict.fromkeys(owners[i] for i in by_size))[:_MOST_SUSPECTS]
    return next((name for count, name in enumerate(suspects, 1) if not needs_more_than(set(suspects[:count]))), None)
