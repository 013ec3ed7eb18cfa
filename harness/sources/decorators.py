"""@case and @scenario, which check what the user wrote and record it. Neither imports JAX."""

import itertools
import math
import numbers
import os
import re
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, SupportsIndex

from harness.backends.registry import known_phases
from harness.core.case import Axes, Case, Together, as_tuple, checked_number, choices_of
from harness.core.declaration import DECLARATIONS, Function, declare
from harness.core.errors import UsageError, qualified_name, unknown_name
from harness.core.scenario import Scenario
from harness.core.trial import EXPORTED, Pattern, Refusal

MAX_VARIANTS = 10_000

Sizes = Mapping[str, SupportsIndex | Iterable[SupportsIndex | Sequence[SupportsIndex]]] | Sequence[Mapping[str, int]]
IrPatterns = Mapping[str, str | Mapping[str, str]]
Raises = type[Exception] | str | Sequence[type[Exception] | str]


def case(
    *arguments: object,
    sizes: Sizes | None = None,
    dynamic: Sizes | None = None,
    static: Mapping[str, object] | None = None,
    substitute: Mapping[str, object] | None = None,
    constraints: str | Iterable[str] = (),
    reference: Callable[..., object] | None = None,
    ir: IrPatterns | None = None,
    grad: bool = False,
    rtol: float | None = None,
    atol: float | None = None,
    devices: str | Iterable[str] | None = None,
    timeout: float | None = None,
    latency: float | None = None,
    raises: Raises | None = None,
    marks: object = (),
    mask: str | None = None,
    piecewise: bool = False,
    artifact: str | os.PathLike[str] | None = None,
    nan: bool | str | Iterable[str] = False,
    inputs: Callable[..., object] | None = None,
) -> Callable[[Function], Function]:
    """Declares a JAX function as a case, which pytest compiles, runs and checks on each device.

    Args:
        *arguments: One for each parameter of the function: a spec such as `f32["8,n"]`, an array, a Python number, a
            random key, a `lazy`, `weights`, or a pytree of them. They all arrive at run time.
        sizes: The values of each named size, as in `{"n": [5, 77]}`. Each combination is compiled on its own. Sizes
            that go together are given in pairs, as in `{"m,n": [(2, 3), (8, 5)]}`, or as a list of dictionaries.
        dynamic: As `sizes`, but one compile leaves these sizes open, and is run at every combination.
        static: The values of parameters that are fixed while tracing, with a compile for each. Only a list or a range
            is several values; a tuple is one.
        substitute: The values of named constants, with a compile for each.
        constraints: What the dynamic sizes must satisfy, as in `"n >= 2"`.
        reference: A function that gives the expected results in place of JAX. It takes the same arguments, with NumPy
            arrays in them, and runs in a worker process.
        ir: FileCheck text for each phase of the compiler, as in `{"stablehlo": "CHECK: stablehlo.add"}`. In place of
            the text, a phase can have a dictionary with a text for each device.
        grad: Whether to check the gradient of a randomly weighted sum of the results too, for each float argument.
        rtol: A relative tolerance, in place of the measured one.
        atol: An absolute tolerance, in place of the measured one.
        devices: The names of the devices that the case is for. It is skipped on any other.
        timeout: The seconds that one compile or one run may take, in place of `--case-timeout`.
        latency: The seconds that 99 calls in 100 may take. Only a run with `--benchmark-only` judges it.
        raises: The refusal that is expected: an exception type, a regular expression for the message, or both in a
            tuple. IREE's refusals have the type `StageError`. A crash or a hang never counts as one.
        marks: A pytest mark or its name, or a list of them.
        mask: The name of the parameter that tells real elements from padding, for `harness advise`.
        piecewise: Whether to check the program piece by piece too.
        artifact: The path of a binary to check, in place of a compile. It counts from the case's file.
        nan: True if outputs are meant to be all NaN, or the names of those that are, such as `"result[1]"`.
        inputs: A function that gives the values for the specs, as in `lambda n, rng: rng.permutation(n)`. It takes
            sizes and static values by name, and `rng`, a seeded NumPy generator. It returns a tuple with a value for
            each argument but the weights, or a dictionary with some of them by name. The others are drawn.

    Returns:
        A decorator. The function that it returns can still be called as plain JAX.

    Raises:
        UsageError: If a keyword has a value that cannot work, or the case has over 10,000 variants.
    """
    if len(arguments) == 1 and callable(arguments[0]) and hasattr(arguments[0], "__name__"):
        raise UsageError('@case needs the arguments of the function, as in @case(f32["4"]), or else @case()')
    if reference is not None and not callable(reference):
        raise UsageError("reference= takes a function of the case's arguments, as in reference=np.sort")
    if inputs is not None and not callable(inputs):
        raise UsageError("inputs= takes a function of the sizes, as in inputs=lambda n, rng: rng.permutation(n)")
    if inputs is not None and dynamic and not arguments:
        raise UsageError('with dynamic=, give specs beside inputs=, such as f32["n"]: they say which sizes are open')
    (fixed, fixed_together), (open_, open_together) = _sizes("sizes", sizes), _sizes("dynamic", dynamic)
    together = (*fixed_together, *open_together)
    axes = {
        "sizes": fixed,
        "dynamic": open_,
        "static": _axes("static", static, (list, range)),
        "substitute": _axes("substitute", substitute, (list, tuple, range)),
    }
    count = math.prod(len(choices) for group in axes.values() for choices in choices_of(group, together))
    if count > MAX_VARIANTS:
        raise _too_many(f"{count:,}")
    for name in axes["sizes"].keys() & axes["dynamic"].keys():
        raise UsageError(f"the size {name!r} is in both sizes= and dynamic=; keep it in one")
    options: dict[str, Any] = {
        **axes,
        "together": together,
        "inputs": inputs,
        "constraints": as_tuple(constraints),
        "reference": reference,
        "patterns": parse_patterns(ir),
        "grad": grad,
        "rtol": checked_number("rtol", rtol),
        "atol": checked_number("atol", atol),
        "devices": device_names(devices),
        "timeout": checked_number("timeout", timeout, positive=True),
        "latency": checked_number("latency", latency, positive=True),
        "refusal": _refusal(raises),
        "marks": as_tuple(marks),
        "mask": mask,
        "piecewise": piecewise,
        "nan": nan if isinstance(nan, bool) else as_tuple(nan),
    }
    if artifact is not None:
        options["artifact"] = _artifact_path(artifact, options["patterns"], sys._getframe(1).f_code.co_filename)
    return lambda function: declare(function, Case(function, arguments, **options))


def scenario(
    program: type,
    *,
    ir: IrPatterns | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    devices: str | Iterable[str] | None = None,
    timeout: float | None = None,
    latency: float | None = None,
    raises: Raises | None = None,
    marks: object = (),
    artifact: str | os.PathLike[str] | None = None,
    stepwise: bool = False,
) -> Callable[[Function], Function]:
    """Declares a case for a Program: a function that takes one instance and calls its methods.

    The function runs once, on a twin of the Program that JAX runs. Its calls are then made again on each device, and
    every result and the final state are compared.

    Args:
        program: A subclass of `Program`.
        ir: FileCheck text for each phase of the compiler, as for `case`.
        rtol: A relative tolerance, in place of the measured one.
        atol: An absolute tolerance, in place of the measured one.
        devices: The names of the devices that the scenario is for. It is skipped on any other.
        timeout: The seconds that one compile or one call may take, in place of `--case-timeout`.
        latency: The seconds that 99 calls in 100 of each method may take, as for `case`.
        raises: The refusal that is expected, as for `case`.
        marks: A pytest mark or its name, or a list of them.
        artifact: The path of a binary to check, in place of a compile. It counts from the scenario's file.
        stepwise: Whether each call starts from the twin's state, and the state is compared after it. Rounding errors
            then cannot grow from call to call, as they do in a chaotic rollout.

    Returns:
        A decorator for the function.

    Raises:
        UsageError: If `program` is no class, or a keyword has a value that cannot work.
    """
    if not isinstance(program, type):
        raise UsageError(f"@scenario takes a Program class, as in @scenario(Counter), not {program!r:.60}")
    as_case = case(
        ir=ir, rtol=rtol, atol=atol, devices=devices, timeout=timeout, latency=latency, raises=raises, marks=marks
    )
    path = (
        None if artifact is None else _artifact_path(artifact, parse_patterns(ir), sys._getframe(1).f_code.co_filename)
    )

    def decorate(function: Function) -> Function:
        options = replace(getattr(as_case(function), DECLARATIONS)[0], artifact=path)
        return declare(function, Scenario(program, options, stepwise))

    return decorate


def _artifact_path(artifact: Any, patterns: Iterable[Pattern], case_file: str) -> Path:
    if not isinstance(artifact, str | os.PathLike):
        raise UsageError(f'artifact= takes the path of a compiled module, such as "model.vmfb", not {artifact!r:.60}')
    if any(pattern.phase != EXPORTED for pattern in patterns):
        raise UsageError("with artifact= nothing is compiled, so ir= has no phase but stablehlo to check")
    return Path(case_file).absolute().parent / Path(artifact).expanduser()


def device_names(devices: str | Iterable[str] | None) -> tuple[str, ...] | None:
    if devices is None:
        return None
    names = tuple(name.strip().lower() for text in as_tuple(devices) for name in str(text).split(","))
    if not names:
        raise UsageError("devices= is empty, so the case would never run; name a device or leave it out")
    return names


def parse_patterns(ir: IrPatterns | None) -> tuple[Pattern, ...]:
    if not isinstance(ir, Mapping | None):
        raise UsageError('ir= maps a phase to FileCheck text, as in ir={"stablehlo": "CHECK: stablehlo.add"}')
    patterns = []
    for phase, entry in (ir or {}).items():
        if phase not in known_phases():
            raise unknown_name("phase", phase, known_phases())
        by_device = entry.items() if isinstance(entry, Mapping) and entry else [(None, entry)]
        for device, text in by_device:
            if not isinstance(text, str):
                raise UsageError(f"ir[{phase!r}] must be FileCheck text, or map device names to such text")
            patterns.append(Pattern(phase, text, device and device.lower()))
    return tuple(patterns)


def _too_many(count: str) -> UsageError:
    return UsageError(f"this case has {count} variants, over the limit of {MAX_VARIANTS:,}; list fewer values")


def _axes(keyword: str, given: Mapping[str, Any] | None, lists: Any) -> Axes:
    if not isinstance(given, Mapping | None):
        raise UsageError(f'{keyword}= maps each name to a list of values, as in {keyword}={{"n": [1, 2]}}')
    axes = {}
    for name, values in (given or {}).items():
        axes[name] = tuple(itertools.islice(values, MAX_VARIANTS + 1)) if isinstance(values, lists) else (values,)
        if not axes[name]:
            raise UsageError(f"{keyword}[{name!r}] is an empty list, so the case would never run; give it a value")
        if len(axes[name]) > MAX_VARIANTS:
            raise _too_many(f"{len(values):,}" if hasattr(values, "__len__") else "too many")
    return axes


def _sizes(keyword: str, given: Any) -> tuple[Axes, list[Together]]:
    """The values of each name, and the rows of those that go together."""
    if isinstance(given, list | tuple) and given and all(isinstance(row, Mapping) for row in given):
        if any(row.keys() != given[0].keys() for row in given):
            raise UsageError(f"every dictionary in {keyword}= must name the same sizes: {', '.join(given[0])}")
        given = {tuple(given[0]): [[row[name] for name in given[0]] for row in given]}
    axes: dict[str, tuple[int, ...]] = {}
    together: list[Together] = []
    for key, values in _axes(keyword, given, (Iterable,)).items():
        if not isinstance(key, tuple) and "," not in str(key):
            found = _size_axes(keyword, {key: values})
        else:
            names = list(key) if isinstance(key, tuple) else str(key).replace(",", " ").split()
            if not all(hasattr(row, "__len__") and len(row) == len(names) for row in values):
                raise UsageError(f"{keyword}[{key!r}] must be a list of tuples, each with {len(names)} sizes")
            found = _size_axes(keyword, {name: [row[i] for row in values] for i, name in enumerate(names)})
            rows = dict.fromkeys(tuple(map(int, row)) for row in values)
            together.append([dict(zip(names, row, strict=True)) for row in rows])
        for name in found.keys() & axes.keys():
            raise UsageError(f"{keyword}= gives the size {name!r} twice; keep it in one place")
        axes |= found
    return axes, together


def _size_axes(keyword: str, given: Mapping[str, Any] | None) -> Axes:
    axes = _axes(keyword, given, (Iterable,))
    for name, values in axes.items():
        for value in values:
            if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < 0:
                raise UsageError(f"{keyword}[{name!r}] holds {value!r}; a size is a whole number, 0 or more")
    return {name: tuple(dict.fromkeys(map(int, values))) for name, values in axes.items()}


def _refusal(raises: Any) -> Refusal | None:
    if raises is None:
        return None
    parts = as_tuple(raises)
    kinds = tuple(part for part in parts if isinstance(part, type) and issubclass(part, Exception))
    texts = [part for part in parts if isinstance(part, str) and part]
    if not parts or len(texts) > 1 or len(kinds) + len(texts) < len(parts):
        raise UsageError('raises= takes an exception type, a regular expression, or both: (TypeError, "shape")')
    try:
        re.compile("".join(texts))
    except re.error as error:
        raise UsageError(f"raises={texts[0]!r} is not a regular expression: {error}") from None
    return Refusal(tuple(map(qualified_name, kinds)), "".join(texts))
