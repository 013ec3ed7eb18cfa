"""Turns a scenario into a trial: its function runs once, on a plain-JAX twin, and the calls are recorded."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from harness.api.program import ClassInfo, InstanceInfo, Program, instance_of
from harness.core import dtypes
from harness.core.case import Case
from harness.core.errors import StageError, UsageError
from harness.core.outcome import Stage, Verdict
from harness.core.scenario import Scenario
from harness.core.trial import Allowances, Call, Subject, Trial
from harness.oracle.numerics import stated_allowance
from harness.run.engine import Engine
from harness.sources.cases import case_subjects, once, source_of, validate_patterns
from harness.sources.guard import describe, user_code
from harness.sources.program.assembly import with_readers
from harness.sources.program.layout import Slot
from harness.sources.program.traced import Method, Traced
from harness.sources.tracing.export import output_paths

MAX_CALLS = 10_000
_READER = "_final_state"  # no exported method can have a private name


def subjects_of(name: str, declaration: Case | Scenario) -> list[Subject]:
    return case_subjects(name, declaration) if isinstance(declaration, Case) else _subjects(name, declaration)


def _subjects(name: str, scenario: Scenario) -> list[Subject]:
    options = scenario.options
    validate_patterns(options.patterns)
    Program.get_class_info(scenario.program)
    try:
        inspect.signature(options.function).bind(None)
    except TypeError:
        raise UsageError(f"a scenario takes one argument, the instance, as in def {name}(program):") from None
    return [
        Subject(
            name,
            functools.partial(_trial, scenario),
            devices=options.devices,
            refusal=options.refusal,
            timeout=options.timeout,
            marks=options.marks,
            source=lambda: f"{source_of(scenario.program)}\n\n{source_of(options.function)}",
        )
    ]


@dataclass(frozen=True)
class _Step:
    """One call, as the twin made it. With no module, it only reads the state."""

    function: str
    label: str
    module: str | None
    reads: Sequence[Slot]
    writes: Sequence[Slot]
    inputs: Sequence[np.ndarray]
    results: Sequence[np.ndarray]
    paths: tuple[str, ...]


class _Twin:
    """Holds the state in NumPy arrays, and has XLA run each method as a pure function of it."""

    def __init__(self, traced: Traced, evaluate: Callable[[str, Sequence[np.ndarray]], list[np.ndarray]]) -> None:
        self.state, self._evaluate = traced.initial_state(), evaluate
        self.steps: list[_Step] = []

    def call(self, method: Method, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> list[np.ndarray]:
        if len(self.steps) == MAX_CALLS:
            raise UsageError(f"a scenario is limited to {MAX_CALLS:,} calls; loop inside a method, with lax.scan")
        arrays, shapes = method.accept(arguments, keywords, self.state)
        pure, module = method.pure, method.module_for_xla(shapes)
        inputs = [array.copy() for array in arrays]  # the scenario may go on to change its own, or the results
        outputs = self._evaluate(module, [*(self.state[slot] for slot in pure.reads), *inputs])
        results = outputs[: len(method.results)]
        self.state.update(zip(pure.writes, outputs[len(results) :], strict=True))
        label, paths = f"call {len(self.steps) + 1}, {method.name}()", output_paths(pure.out_tree)
        self.steps.append(_Step(method.name, label, module, pure.reads, pure.writes, inputs, results, paths))
        return [result.copy() for result in results]

    def read(self, function: str, slots: Sequence[Slot]) -> None:
        values, paths = [self.state[slot] for slot in slots], tuple(f"state.{slot.path}" for slot in slots)
        self.steps.append(_Step(function, "the final state", None, slots, (), (), values, paths))


def _readers(slots: Sequence[Slot]) -> dict[str, list[Slot]]:
    """A global of open size may never get a value, so each has a reader of its own."""
    readers: dict[str, list[Slot]] = {}
    for number, slot in enumerate(slots):
        readers.setdefault(_READER + (f"_{number}" if slot.initial is None else ""), []).append(slot)
    return readers


def _trial(scenario: Scenario, engine: Engine) -> Trial:
    # Traced afresh, not taken from the class, so that a benchmark of the export has something to time.
    class_info = ClassInfo(scenario.program, Program.get_class_info(scenario.program).export_name)
    options, traced = scenario.options, class_info.traced
    readers = _readers(traced.slots)

    def calls() -> list[Call]:
        twin = _Twin(traced, lambda module, inputs: engine.reference.evaluate(module, inputs, options.timeout))
        instance = instance_of(scenario.program, InstanceInfo(class_info, twin))
        _play(options.function, instance, twin, options.timeout or engine.settings.timeout)
        for function, slots in readers.items():
            if slots[0] in twin.state:
                twin.read(function, slots)
        measured = once(lambda: _measured(traced, twin.steps, engine, options.timeout))

        def allowances(number: int) -> Allowances:
            results = twin.steps[number].results
            is_stated = options.rtol is not None or options.atol is not None
            if is_stated or not any(dtypes.is_inexact(result.dtype) for result in results):
                return [stated_allowance(result, options.rtol, options.atol) for result in results]
            return measured()[number]

        return [
            Call(
                tuple(step.inputs),
                tuple(step.results),
                step.paths,
                functools.partial(allowances, number),
                step.function,
                step.label,
            )
            for number, step in enumerate(twin.steps)
        ]

    module = with_readers(traced.text, readers)
    return Trial(module, once(calls), options.patterns, options.timeout, stateful=True, batchable=False)


def _play(function: Callable[..., Any], instance: Program, twin: _Twin, seconds: float) -> None:
    with user_code(Stage.REFERENCE, seconds):
        try:
            function(instance)
        except UsageError as refusal:  # of a call's arguments, which raises= may expect; other errors it may not
            raise StageError(
                Verdict.ERROR, Stage.RUN, f"at call {len(twin.steps) + 1}: {describe(refusal)}"
            ) from refusal
        if not twin.steps:
            raise UsageError("the scenario calls no method of the instance that it is given, so it checks nothing")


def _measured(traced: Traced, steps: Sequence[_Step], engine: Engine, timeout: float | None) -> list[Allowances]:
    """Rounding error stays in the state, so the whole history is measured, not each call alone."""
    places = {slot: place for place, slot in enumerate(traced.slots)}
    held = [np.zeros(0) if slot.initial is None else slot.initial for slot in traced.slots]
    texts = list(dict.fromkeys(step.module for step in steps if step.module))
    calls = []
    for step in steps:
        reads = [*(places[slot] for slot in step.reads), *range(len(held), len(held) + len(step.inputs))]
        text = texts.index(step.module) if step.module else None
        calls.append({"text": text, "reads": reads, "writes": [places[slot] for slot in step.writes]})
        held += step.inputs
    expected = [result for step in steps for result in step.results]
    flat = iter(engine.reference.history_allowances({"texts": texts, "calls": calls}, held, expected, timeout))
    return [[next(flat) for _ in step.results] for step in steps]
