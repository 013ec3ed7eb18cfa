"""Turns a declared case into subjects, and a subject into a trial."""

import functools
import inspect
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from harness.core.calling import Calling
from harness.core.case import Case, Lazy
from harness.core.errors import StageError, UsageError, refusing_deep_trees, unknown_name
from harness.core.inputs import check_input_size, input_bytes, input_sets
from harness.core.outcome import Stage
from harness.core.spec import Spec
from harness.core.trial import Ambiguity, Call, Pattern, Trial
from harness.core.variant import Variant
from harness.core.weights import Weights
from harness.ir.interface import Interface
from harness.ir_patterns import matching
from harness.sources.extra_sizes import unlisted_sizes
from harness.sources.guard import user_code
from harness.sources.own_inputs import as_specs, called, with_own_inputs
from harness.sources.own_reference import own_reference
from harness.sources.subject import Context, Draft, Plain, Subject
from harness.sources.substitution import given_values, reference_module, substituted
from harness.sources.tracing.binding import match_parameters
from harness.sources.tracing.describing import entry_of
from harness.sources.tracing.export import Export, export, plain_export, symbolic_sizes
from harness.sources.tracing.gradient import with_gradient
from harness.sources.tracing.results import output_paths
from harness.sources.tracing.user_jit import bind_as_jitted

_EXTRA_SIZES = 4


@refusing_deep_trees()
def case_subjects(name: str, case: Case) -> list[Subject]:
    """Raises UsageError for a declaration that could not work, before anything is traced."""
    validate_patterns(case.patterns)
    variants = case.variants()
    if case.arguments or not case.inputs:
        _check_mask(case, match_parameters(case.function, len(case.arguments), variants[0].static)[0])
    if not _has_lazy_arguments(case):
        _check_sizes(case, jax.tree.leaves(case.arguments))
    return [
        Subject(
            name,
            functools.partial(export_case, case, variant),
            variant.label,
            variant.to_json(),
            case.devices,
            case.refusal,
            case.timeout,
            case.marks,
            source=functools.partial(source_of, case.function),
            dynamic=tuple(case.dynamic),
            named_devices=case.named_devices,
            piecewise=case.piecewise,
            latency=case.latency,
            forward=functools.partial(_forward, name, case, number) if case.grad else None,
        )
        for number, variant in enumerate(variants)
    ]


def _forward(name: str, case: Case, number: int) -> Subject:
    nan = tuple(each for each in case.nan if not each.startswith("grad[")) if isinstance(case.nan, tuple) else case.nan
    return case_subjects(name, replace(case, grad=False, patterns=(), nan=nan))[number]


def validate_patterns(patterns: Sequence[Pattern]) -> None:
    for pattern in patterns:
        try:
            matching.validate(pattern.text)
        except UsageError as error:
            raise UsageError(f"ir[{pattern.phase!r}]: {error}") from None


def source_of(function: Callable[..., Any]) -> str:
    try:
        return inspect.getsource(function)
    except (OSError, TypeError):
        return ""


def _check_mask(case: Case, parameters: Sequence[str]) -> None:
    if case.mask is not None and case.mask not in parameters:
        raise unknown_name("argument in mask=", case.mask, parameters)
    if case.mask is not None and not isinstance(case.arguments[parameters.index(case.mask)], Spec):
        raise UsageError(f'mask= names {case.mask!r}, which must then be a spec such as bool_["n"]')


def _check_sizes(case: Case, leaves: Sequence[Any]) -> None:
    used = {name: leaf for leaf in leaves if isinstance(leaf, Spec) for name in leaf.size_names}
    given = {**case.sizes, **case.dynamic}
    for name in sorted(used.keys() - given.keys()):
        raise UsageError(
            f'the size {name!r} in {used[name]} has no values: add sizes={{"{name}": [...]}} for a compile at '
            f'each, or dynamic={{"{name}": [...]}} for one compile'
        )
    for name in sorted(given.keys() - used.keys() - (case.sizes.keys() if case.inputs else set())):
        raise UsageError(f"the size {name!r} is unused: no argument's shape names it. Remove it, or move it to static=")
    for sizes in {tuple(variant.sizes.items()) for variant in case.variants()}:
        for dynamic in case.dynamic_sizes():
            input_bytes(leaves, {**dict(sizes), **dynamic})  # refuses a shape that is negative


def export_case(case: Case, variant: Variant, context: Context) -> Draft:
    if case.inputs and not case.arguments:
        case = replace(case, arguments=as_specs(called(case.inputs, {**variant.static, **variant.sizes}, context.seed)))
    binding = bind_as_jitted(case.function, case.arguments, variant.static)
    if _has_lazy_arguments(case):
        _check_sizes(case, binding.leaves)
    for dynamic in case.dynamic_sizes():
        check_input_size(binding.leaves, {**variant.sizes, **dynamic}, context.memory_limit)
    sizes = symbolic_sizes(list(case.dynamic), case.constraints, variant.sizes)
    lifts = not (case.grad or case.substitute or case.patterns or case.artifact)  # each needs the module as it is
    forward = exported = export(binding, sizes, memory_limit=context.memory_limit, lifts=lifts)
    paths = output_paths(forward.out_tree)
    if not paths:
        raise UsageError("the function returns no array, so there is nothing to check; is a return missing?")
    if case.grad:
        extended, gradient_paths = with_gradient(forward.binding, sizes)
        exported, paths = export(extended, sizes, forward.donated), (*paths, *gradient_paths)
    meant_nan = case.nan if isinstance(case.nan, tuple) else paths if case.nan else ()
    for path in (each for each in meant_nan if each not in paths):
        raise unknown_name("output in nan=", path, paths)
    exported = substituted(exported, variant.substitute)
    interface = Interface(forward.text)

    def calls() -> list[Call]:
        return [
            call
            for dynamic in case.dynamic_sizes()
            for call in _calls_at(case, forward, interface, paths, variant, dynamic, context)
        ]

    def extra_calls() -> Iterator[Call]:
        """The case's own reference= may not take other sizes, so JAX is the reference."""
        for dynamic in unlisted_sizes(case.dynamic):
            try:
                check_input_size(binding.leaves, {**variant.sizes, **dynamic}, context.memory_limit)
                call = next(
                    _calls_at(replace(case, reference=None), forward, interface, paths, variant, dynamic, context)
                )
            except (StageError, UsageError):  # the program does not take these sizes
                continue
            yield replace(call, label=f"{call.label}, which the case does not list", is_extra=True)

    trial = Trial(
        exported.text,
        patterns=case.patterns,
        tolerance=(case.rtol, case.atol),
        located=exported.located,
        caveat=exported.caveat,
        input_names=tuple(forward.binding.leaf_names),
        meant_nan=meant_nan,
        refuses_nan=case.nan is not None and any(isinstance(leaf, Spec) for leaf in binding.leaves),
        ambiguity=Ambiguity.MISMATCH if case.reference else Ambiguity.ERROR,
        weights=forward.binding.weights,
        constants=tuple(map(np.asarray, forward.binding.leaves[len(binding.leaves) :])),
    )

    def plain() -> Plain:
        found = plain_export(exported, sizes)
        edited = substituted(replace(exported, text=found.module, located=found.located), variant.substitute)
        return replace(found, module=edited.text, located=edited.located)

    draft = Draft(trial, calls, plain, extra_calls=lambda: list(itertools.islice(extra_calls(), _EXTRA_SIZES)))
    is_drawn = any(isinstance(binding.leaves[position], Spec) for position in binding.weights)
    draft = replace(
        draft, calling=lambda kept: Calling({"main": entry_of(forward, sizes, case.constraints, kept)}, None, is_drawn)
    )
    if case.artifact is None:
        return draft
    from harness.sources.artifacts import with_artifact  # loads IREE's runtime

    return with_artifact(draft, case.artifact, exported.donated)


def _has_lazy_arguments(case: Case) -> bool:
    return any(isinstance(leaf, Lazy | Weights) for leaf in jax.tree.leaves(case.arguments))


def _calls_at(
    case: Case,
    forward: Export,
    interface: Interface,
    paths: tuple[str, ...],
    variant: Variant,
    dynamic: Mapping[str, int],
    context: Context,
) -> Iterator[Call]:
    """The calls at one set of sizes: one on ordinary values, and more if a spec asks for edge values."""
    sizes, seconds = {**variant.sizes, **dynamic}, case.timeout or context.timeout
    size_labels = [f"{name}={size}" for name, size in dynamic.items()]
    with user_code(Stage.EXPORT, seconds):
        try:
            interface.check_shapes(tuple(each.shape for each in forward.binding.abstract(sizes)))
        except UsageError as error:
            raise UsageError(
                f"the case lists {', '.join(size_labels)}, which its exported module does not accept: {error}\n"
                "JAX takes a dynamic size to be 1 or more, and within constraints=. Take this one out of dynamic=, "
                "or test it in another case, with sizes="
            ) from None
    with user_code(Stage.REFERENCE, seconds, context.memory_limit):
        binding = with_gradient(forward.binding, sizes)[0] if case.grad else forward.binding
        sets = input_sets(binding.leaves, sizes, context.seed)
        if case.inputs:
            given = called(case.inputs, {**variant.static, **sizes}, context.seed)
            own = with_own_inputs(sets[0], given, forward.binding, sizes)
            edged = [isinstance(leaf, Spec) and leaf.edge_values is not None for leaf in binding.leaves]
            sets = [own, *([each[i] if edged[i] else own[i] for i in range(len(own))] for each in sets[1:])]

    module, unmeasured = None, None
    try:
        with user_code(Stage.REFERENCE, seconds, context.memory_limit):
            module = reference_module(binding, sizes, variant.substitute)
    except StageError as error:
        if case.grad or not case.reference:
            raise
        unmeasured = error.outcome.message  # the case's own reference can still pass what is within the floor
    for number, inputs in enumerate(sets):
        expected = []
        if case.reference:
            reference = given_values(case.reference, variant.substitute)
            expected = own_reference(reference, forward, interface, inputs, context.python, seconds)
        label = ", ".join([*size_labels, *([f"edge values {number}"] if number else [])])
        yield Call(
            tuple(inputs), paths, tuple(expected), label=label, sizes=dynamic, reference=module, unmeasured=unmeasured
        )
