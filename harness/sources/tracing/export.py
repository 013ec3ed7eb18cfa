"""Traces a bound function into StableHLO: as it is exported, and as JAX itself would run it on the CPU."""

import contextlib
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from harness.core.errors import UsageError
from harness.core.inputs import input_sets
from harness.ir import constants, mlir, platforms, resizing
from harness.ir.donation import with_donation
from harness.ir.sharding import device_count, is_sharded, may_be_sharded, remove_sharding
from harness.sources.subject import Plain
from harness.sources.tracing.binding import Binding, how_to_declare
from harness.sources.tracing.callbacks import callback_refusal
from harness.sources.tracing.closures import Lifted, check_constants, with_constants_lifted
from harness.sources.tracing.naming import COMPOSITE
from harness.sources.tracing.user_jit import donated_inputs, may_donate, own_jit
from harness.sources.tracing.weight_checks import check_weights, missing_weight, without_idle_wide_weights

# A platform that JAX does not know gets its generic lowerings, in place of calls to LAPACK or cuSOLVER.
_PORTABLE = ("iree",)
# JAX refuses some algorithms of a dot for the CPU, such as that of attention in f16, although XLA runs them there.
_ALGORITHM_REFUSED = "is not supported by dot_general on CPU"
_NEEDS_A_VALUE = (
    jax.errors.ConcretizationTypeError,
    jax.errors.TracerArrayConversionError,
    jax.errors.TracerIntegerConversionError,
)
_MOST_SUSPECTS = 16
_CAVEAT = (
    "this is not the module of a plain jax.export, which {}. To ship the one that passed, use "
    "harness.export(function, *specs).save(path); to test the plain one, use --config jax-export"
)


@dataclass(frozen=True, eq=False)
class Export:
    binding: Binding  # as traced: its static values may have been made hashable
    text: str
    out_tree: Any
    located: str
    donated: tuple[int, ...] = ()
    caveat: str | None = None  # how its ops differ from those of a plain jax.export
    plain: str | None = None  # the module of a plain jax.export, where that is another
    out_types: Sequence[Any] = ()  # with their sizes by name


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


def export(
    binding: Binding,
    sizes: Mapping[str, Any],
    donated: Sequence[int] | None = None,
    memory_limit: int | None = None,
    lifts: bool = False,
) -> Export:
    """Without `donated`, the function's own jit says which arguments are. If it `lifts`, large constants are too."""
    check_weights(binding, sizes)
    try:
        return export_as_bound(without_idle_wide_weights(binding, sizes), sizes, donated, memory_limit, lifts)
    except KeyError as error:
        raise missing_weight(binding, error) or error from error
    except (TypeError, ValueError, AttributeError, IndexError) as error:
        if isinstance(error, UsageError):
            raise
        if "hashable" in str(error).lower() and binding.static:
            try:
                return export_as_bound(binding.with_hashable_statics(), sizes, donated, memory_limit, lifts)
            except (TypeError, ValueError, AttributeError):
                pass
        advice = _advice(binding, sizes, error)
        if advice is None:
            raise
        raise UsageError(f"{advice}\nJAX said: {str(error).strip().splitlines()[0][:300]}") from error


def _jitted(binding: Binding, donated: Sequence[int] = (), keep_unused: bool = True) -> Any:
    def main(*args: Any) -> Any:
        return binding.call(args)

    return jax.jit(main, keep_unused=keep_unused, donate_argnums=tuple(donated))


def export_as_bound(
    binding: Binding,
    sizes: Mapping[str, Any],
    donated: Sequence[int] | None = None,
    memory_limit: int | None = None,
    lifts: bool = False,
) -> Export:
    """What jax.export gives for the CPU, unless IREE cannot take that and there is another way."""
    abstract, differences = binding.abstract(sizes), []
    with binding.precision():
        jitted = _jitted(binding, donated or ())
        traced = jitted.trace(*abstract).jaxpr  # JAX keeps it for the export
        if memory_limit:
            check_constants(traced, memory_limit)
        if donated is None and may_donate(binding.function):
            donated = donated_inputs(traced.jaxpr)
            jitted = _jitted(binding, donated) if donated else jitted
        if lifts and (lifted := with_constants_lifted(binding, traced)):
            return export_as_bound(lifted, sizes, donated or ())
        exported = plain = _for_the_cpu(binding, sizes, jitted, lambda exporter: exporter(*abstract))
        located = plain_text = plain.mlir_module()
        _refuse_real_sharding(max(plain.nr_devices, device_count(plain_text) if may_be_sharded(plain_text) else 1))
        plain_calls = _custom_calls(plain_text)
        if routines := sorted(name for name in plain_calls if name.startswith("lapack_")):
            exported = _without_lapack(jitted, abstract, plain_calls) or plain
    other_plain = None if exported is plain else plain_text
    if other_plain:
        differences.append(f"calls LAPACK ({', '.join(routines)})")
    if exported.platforms == _PORTABLE:
        located = with_donation(exported.mlir_module(), donated or ())
    with mlir.parsed(located, may_grow=False) as module:
        if may_be_sharded(located):
            differences += ["has sharding ops"] if is_sharded(module) else []
            other_plain = plain_text
            remove_sharding(module)
            located = mlir.to_text(module, locations=True)
        if COMPOSITE.encode() in exported.mlir_module_serialized:
            constants.check(module)
        constants.keep_function_names(module)
        text = mlir.to_text(module)
    caveat = _CAVEAT.format(" and ".join(differences)) if differences else None
    return Export(
        binding, text, exported.out_tree, located, tuple(donated or ()), caveat, other_plain, exported.out_avals
    )


def plain_export(exported: Export, sizes: Mapping[str, Any]) -> Plain:
    """Exactly what jax.export gives: for the user's own jit if there is one, and without the unused arguments."""
    binding = (isinstance(exported.binding, Lifted) and exported.binding.original) or exported.binding
    abstract, plain = binding.abstract(sizes), None
    with binding.precision():
        if jitted := own_jit(binding.function):
            # It may not take the arrays as they are, as where an argument is a typed key.
            with contextlib.suppress(Exception):
                plain = _for_the_cpu(binding, sizes, jitted, lambda exporter: binding.apply(exporter, abstract))
        if not isinstance(plain, jax.export.Exported) or len(plain.in_avals) != len(abstract):
            jitted = _jitted(binding, exported.donated, keep_unused=False)
            plain = _for_the_cpu(binding, sizes, jitted, lambda exporter: exporter(*abstract))
    located, kept = plain.mlir_module(), tuple(plain.module_kept_var_idx)
    with mlir.parsed(located, may_grow=False) as module:
        constants.keep_function_names(module)
        return Plain(mlir.to_text(module), located, kept if len(kept) < len(exported.binding.leaves) else None)


def _for_the_cpu(binding: Binding, sizes: Mapping[str, Any], jitted: Any, call: Callable[[Any], Any]) -> Any:
    try:
        exported = call(jax.export.export(jitted, platforms=("cpu",)))
    except (NotImplementedError, ValueError) as error:
        if "host_callbacks" in str(error):
            raise callback_refusal(lower_for_cpu(binding, sizes, locations=True)) or error from error
        if _ALGORITHM_REFUSED in str(error):
            return call(jax.export.export(jitted, platforms=_PORTABLE))
        if "custom calls whose targets" not in str(error):
            raise
        # JAX does not promise that these calls last. The backend gets them, and says for itself what it lacks.
        checks = [
            jax.export.DisabledSafetyCheck.custom_call(name) for name in _custom_calls(lower_for_cpu(binding, sizes))
        ]
        exported = call(jax.export.export(jitted, platforms=("cpu",), disabled_checks=checks))
    return exported


def _refuse_real_sharding(devices: int) -> None:
    if devices > 1:
        raise UsageError(
            f"the program is sharded over {devices} devices, and a case runs on one. "
            "Give it a mesh of one device, or test the function that each shard runs"
        )


def _without_lapack(jitted: Any, abstract: Sequence[Any], plain_calls: set[str]) -> Any:
    """None unless JAX has a generic form of every routine."""
    try:
        exported = jax.export.export(jitted, platforms=_PORTABLE)(*abstract)
    except (NotImplementedError, ValueError):
        return None
    return exported if _custom_calls(exported.mlir_module()) <= plain_calls else None


def _custom_calls(text: str) -> set[str]:
    if "custom_call" not in text:
        return set()
    with mlir.parsed(text, may_grow=False) as module:
        return {name for operation in mlir.walk(module.operation) if (name := mlir.custom_call_target(operation))}


def lower_for_cpu(binding: Binding, sizes: Mapping[str, Any], locations: bool = False) -> str:
    """The module that jax.jit would hand to XLA. It shares no step with the export but the trace."""
    with binding.precision():
        traced = _jitted(binding).trace(*binding.abstract(sizes))
        try:
            lowered = traced.lower(lowering_platforms=("cpu",))
        except ValueError as error:
            if _ALGORITHM_REFUSED not in str(error):
                raise
            lowered = traced.lower(lowering_platforms=_PORTABLE)
    text = str(lowered.as_text(debug_info=locations))
    if may_be_sharded(text):
        with mlir.parsed(text) as module:
            remove_sharding(module)
            text = mlir.to_text(module, locations)
    if platforms.INDEX in text:  # XLA drops the branches for other platforms only when it optimises
        with mlir.parsed(text) as module:
            text = mlir.to_text(module, locations) if platforms.take_known_branches(module) else text
    # A call of a shape-polymorphic Exported leaves dynamic sizes inside, which jax.jit refines before it compiles.
    return resizing.specialised(text, resizing.argument_shapes(text)) if resizing.is_dynamic(text) else text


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
