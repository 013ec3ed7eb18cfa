"""Turns a declared case into subjects, and a subject into a trial."""

import functools
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import jax
import numpy as np

from harness.core import dtypes
from harness.core.case import Case, Lazy
from harness.core.errors import StageError, UsageError, unknown_name
from harness.core.inputs import check_input_size, input_sets
from harness.core.outcome import Outcome, Stage, Verdict
from harness.core.spec import Spec
from harness.core.trial import Allowances, Call, Pattern, Subject, Trial
from harness.core.variant import Variant
from harness.ir.ill_defined import why_ill_defined
from harness.ir.interface import Interface, adapt
from harness.oracle import ir_patterns
from harness.oracle.numerics import stated_allowance
from harness.run.engine import Engine
from harness.sources.guard import user_code
from harness.sources.substitution import given_values, reference_module, substituted
from harness.sources.tracing.binding import bind, match_parameters
from harness.sources.tracing.export import Export, export, output_paths, symbolic_sizes
from harness.sources.tracing.gradient import with_gradient

Value = TypeVar("Value")

_IMPURE = (
    "the function gives another program each time that it is traced, so IREE and the reference ran different ones. "
    "Make what varies, such as values from np.random, an argument"
)


def case_subjects(name: str, case: Case) -> list[Subject]:
    """Raises UsageError for a declaration that could not work, before anything is traced."""
    validate_patterns(case.patterns)
    variants = case.variants()
    parameters, _ = match_parameters(case.function, len(case.arguments), variants[0].static)
    _check_mask(case, parameters)
    if not _has_lazy_arguments(case):
        _check_sizes(case, jax.tree.leaves(case.arguments))
    return [
        Subject(
            name,
            functools.partial(case_trial, case, variant),
            variant.label,
            variant.to_json(),
            case.devices,
            case.refusal,
            case.timeout,
            case.marks,
            source=functools.partial(source_of, case.function),
            dynamic=tuple(case.dynamic),
        )
        for variant in variants
    ]


def validate_patterns(patterns: Sequence[Pattern]) -> None:
    for pattern in patterns:
        try:
            ir_patterns.validate(pattern.text)
        except UsageError as error:
            raise UsageError(f"ir[{pattern.phase!r}]: {error}") from None


def source_of(function: Callable[..., Any]) -> str:
    try:
        return inspect.getsource(function)
    except (OSError, TypeError):
        return ""


def once(compute: Callable[[], Value]) -> Callable[[], Value]:
    """Remembers the value, or the StageError: a reference that hangs is waited for once, not on each device."""

    @functools.cache
    def attempt() -> Value | StageError:
        try:
            return compute()
        except StageError as error:
            return error

    def remembered() -> Value:
        if isinstance(value := attempt(), StageError):
            raise value
        return value

    return remembered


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
    for name in sorted(given.keys() - used.keys()):
        raise UsageError(f"the size {name!r} is unused: no argument's shape names it. Remove it, or move it to static=")
    for sizes in {tuple(variant.sizes.items()) for variant in case.variants()}:
        for dynamic in case.dynamic_sizes():
            check_input_size(leaves, {**dict(sizes), **dynamic})


def case_trial(case: Case, variant: Variant, engine: Engine) -> Trial:
    binding = bind(case.function, case.arguments, variant.static)
    if _has_lazy_arguments(case):
        _check_sizes(case, binding.leaves)
    sizes = symbolic_sizes(list(case.dynamic), case.constraints, variant.sizes)
    forward = exported = export(binding, sizes)
    paths = output_paths(forward.out_tree)
    if not paths:
        raise UsageError("the function returns no array, so there is nothing to check; is a return missing?")
    if case.grad:
        extended, gradient_paths = with_gradient(forward.binding, sizes)
        exported, paths = export(extended, sizes), (*paths, *gradient_paths)
    exported = substituted(exported, variant.substitute)
    interface = Interface(forward.text)

    def calls() -> list[Call]:
        return [
            call
            for dynamic in case.dynamic_sizes()
            for call in _calls_at(case, forward, interface, paths, variant, dynamic, engine)
        ]

    def doubt() -> Outcome | None:
        with user_code(Stage.REFERENCE, case.timeout or engine.settings.timeout):
            is_pure = export(forward.binding, sizes).text == forward.text
        if not is_pure:
            return Outcome(Verdict.ERROR, Stage.REFERENCE, _IMPURE)
        reason = None if case.reference else why_ill_defined(exported.text)
        message = f"IREE and JAX disagree on an ill-defined program: {reason}. Fix it, or give reference="
        return Outcome(Verdict.ERROR, Stage.REFERENCE, message) if reason else None

    return Trial(
        exported.text,
        once(calls),
        case.patterns,
        case.timeout,
        located=exported.located,
        doubt=doubt,
        tolerance=(case.rtol, case.atol),
    )


def _has_lazy_arguments(case: Case) -> bool:
    return any(isinstance(leaf, Lazy) for leaf in jax.tree.leaves(case.arguments))


def _calls_at(
    case: Case,
    forward: Export,
    interface: Interface,
    paths: tuple[str, ...],
    variant: Variant,
    dynamic: Mapping[str, int],
    engine: Engine,
) -> Iterator[Call]:
    """The calls at one set of sizes: one on ordinary values, and more if a spec asks for edge values."""
    sizes, seconds = {**variant.sizes, **dynamic}, case.timeout or engine.settings.timeout
    size_labels = [f"{name}={size}" for name, size in dynamic.items()]
    with user_code(Stage.RUN, seconds):
        interface.check_shapes(tuple(each.shape for each in forward.binding.abstract(sizes)))
    with user_code(Stage.REFERENCE, seconds):
        binding = with_gradient(forward.binding, sizes)[0] if case.grad else forward.binding
        sets = input_sets(binding.leaves, sizes, engine.settings.seed)

    @once
    def module() -> str:
        with user_code(Stage.REFERENCE, seconds):
            return reference_module(binding, sizes, variant.substitute)

    for number, inputs in enumerate(sets):
        own = None if case.reference and not case.grad else engine.reference.evaluate(module(), inputs, case.timeout)
        expected = list(own or [])
        if case.reference:
            with user_code(Stage.REFERENCE, seconds):
                reference = given_values(case.reference, variant.substitute)
                expected[: forward.out_tree.num_leaves] = _own_reference(reference, forward, interface, inputs)

        def allowances(inputs: Any = inputs, expected: Any = expected, own: Any = own) -> Allowances:
            if case.rtol is not None or case.atol is not None or not any(dtypes.is_inexact(e.dtype) for e in expected):
                return [stated_allowance(value, case.rtol, case.atol) for value in expected]
            return engine.reference.allowances(module(), inputs, expected, own, case.timeout)

        label = ", ".join([*size_labels, *([f"edge values {number}"] if number else [])])
        yield Call(
            tuple(inputs), tuple(expected), paths, once(allowances), label=label, sizes=dynamic, xla_module=module
        )


def _own_reference(
    reference: Callable[..., Any], forward: Export, interface: Interface, inputs: Sequence[np.ndarray]
) -> list[np.ndarray]:
    binding = forward.binding
    copies = [array.copy() for array in inputs[: len(binding.leaves)]]  # it may sort in place
    with binding.precision(), jax.default_device(jax.devices("cpu")[0]), np.errstate(all="ignore"):
        leaves, tree = jax.tree.flatten(binding.call(copies, reference))
    if tree != forward.out_tree:
        message = f"wrong tree structure: the program returns {forward.out_tree}, and reference= returns {tree}"
        raise StageError(Verdict.MISMATCH, Stage.NUMERICS, message)
    arrays = [adapt(leaf, declared.dtype) for leaf, declared in zip(leaves, interface.outputs, strict=True)]
    for path, array, declared in zip(output_paths(tree), arrays, interface.outputs, strict=True):
        if array.dtype != declared.dtype or not declared.admits(array.shape):
            what, given = (
                "dtype" if array.dtype != declared.dtype else "shape",
                dtypes.describe(array.dtype, array.shape),
            )
            message = f"{path} {declared}: wrong {what}, reference= returns {given}. JAX and the reference must agree"
            raise StageError(Verdict.MISMATCH, Stage.NUMERICS, message)
    return arrays
