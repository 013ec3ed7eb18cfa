"""Turns a scenario into a trial: its function runs on a plain-JAX twin, and the calls are recorded."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from harness.core.errors import StageError, UsageError
from harness.core.outcome import Stage, Verdict
from harness.core.scenario import Scenario
from harness.core.trial import Call, History, Trial
from harness.sources.cases import source_of, validate_patterns
from harness.sources.guard import describe, refusal, user_code
from harness.sources.program.describing import calling_of
from harness.sources.program.instances import ClassInfo, InstanceInfo, class_info_of, instance_of
from harness.sources.program.layout import Slot
from harness.sources.program.state import Group, by_function
from harness.sources.program.traced import Method, Traced
from harness.sources.subject import Context, Draft, Subject
from harness.sources.tracing.results import output_paths

MAX_CALLS = 10_000
_READER = "_final_state"  # no exported method can have a private name
_NO_ACCESSORS = "the binary has no functions for that, as one from Program.get_compiled_artifact or harness ship has"
_STATE_IS_HIDDEN = f"only the results were compared. The final state cannot be read, since {_NO_ACCESSORS}"


def scenario_subjects(name: str, scenario: Scenario) -> list[Subject]:
    options = scenario.options
    validate_patterns(options.patterns)
    class_info_of(scenario.program)
    try:
        inspect.signature(options.function).bind(None)
    except TypeError:
        raise UsageError(f"a scenario takes one argument, the instance, as in def {name}(program):") from None
    return [
        Subject(
            name,
            functools.partial(_export, scenario),
            devices=options.devices,
            refusal=options.refusal,
            timeout=options.timeout,
            latency=options.latency,
            marks=options.marks,
            named_devices=options.named_devices,
            source=lambda: f"{source_of(scenario.program)}\n\n{source_of(options.function)}",
        )
    ]


@dataclass(frozen=True)
class _Step:
    """One call, as the twin made it. With no module, it only reads the state, or only sets it."""

    function: str
    label: str
    module: str | None
    reads: Sequence[Slot]
    writes: Sequence[Slot]
    inputs: Sequence[np.ndarray]
    results: Sequence[np.ndarray]
    paths: tuple[str, ...]
    is_extra: bool = False


class _Twin:
    """Holds the state in NumPy arrays, and has XLA run each method as a pure function of it."""

    def __init__(
        self, traced: Traced, evaluate: Callable[[str, Sequence[np.ndarray]], list[np.ndarray]], stepwise: bool
    ) -> None:
        self.state, self._evaluate = traced.initial_state(), evaluate
        self._checked = traced.groups if stepwise else []
        self.steps: list[_Step] = []
        self.count = 0  # of the methods called

    def call(self, method: Method, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> list[np.ndarray]:
        if self.count == MAX_CALLS:
            raise UsageError(f"a scenario is limited to {MAX_CALLS:,} calls; loop inside a method, with lax.scan")
        arrays, shapes = method.accept(arguments, keywords, self.state)
        pure, module = method.pure, method.module_for_xla(shapes)
        inputs = [array.copy() for array in arrays]  # the scenario may go on to change its own, or the results
        outputs = self._evaluate(module, [*(self.state[slot] for slot in pure.reads), *inputs])
        results, self.count = outputs[: len(method.results)], self.count + 1
        self.state.update(zip(pure.writes, outputs[len(results) :], strict=True))
        label, paths = f"call {self.count}, {method.name}()", output_paths(pure.out_tree)
        self.steps.append(_Step(method.name, label, module, pure.reads, pure.writes, inputs, results, paths))
        for group in (group for group in self._checked if not set(group.slots).isdisjoint(pure.writes)):
            self.read(group.getter, group.slots, f"the state after {label}")
            self.set(group, [self.state[slot] for slot in group.slots])
        return [result.copy() for result in results]

    def read(self, function: str, slots: Sequence[Slot], label: str, is_extra: bool = False) -> list[np.ndarray]:
        values, paths = [self.state[slot] for slot in slots], tuple(f"state.{slot.path}" for slot in slots)
        self.steps.append(_Step(function, label, None, slots, (), (), values, paths, is_extra))
        return values

    def has_value(self, slot: Slot) -> bool:
        return slot in self.state

    def get(self, group: Group) -> list[np.ndarray]:
        return [each.copy() for each in self.read(group.getter, group.slots, f"the state after call {self.count}")]

    def set(self, group: Group, arrays: Sequence[np.ndarray], is_extra: bool = False) -> None:
        self.state.update(zip(group.slots, arrays, strict=True))
        label = f"setting the state after call {self.count}"
        self.steps.append(_Step(group.setter, label, None, (), group.slots, arrays, (), (), is_extra))


def _export(scenario: Scenario, context: Context) -> Draft:
    # Traced afresh, not taken from the class, so that a benchmark of the export has something to time.
    class_info = ClassInfo(scenario.program, class_info_of(scenario.program).export_name)
    options, traced = scenario.options, class_info.traced
    readers = by_function(_READER, [slot for slot in traced.slots if not slot.weight])
    module, tolerance = traced.with_accessors(readers), (options.rtol, options.atol)
    trial = Trial(module, patterns=options.patterns, tolerance=tolerance, stateful=True, weights=traced.weight_names)
    weights = [slot.initial for slot in traced.weights.values() if slot.initial is not None]
    groups = traced.groups
    if options.artifact:
        from harness.sources.artifacts import program_artifact  # loads IREE's runtime

        trial, present = program_artifact(trial, options.artifact, traced.methods)
        groups = [group for group in groups if {group.getter, group.setter} <= present]
        has_readers = readers.keys() <= present
        readers = readers if has_readers else {group.getter: list(group.slots) for group in groups}
        if len(groups) < len(traced.groups):
            trial = replace(trial, caveat=_STATE_IS_HIDDEN)

    def calls() -> list[Call]:
        def evaluate(module: str, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
            return context.reference.evaluate(module, inputs, options.timeout)

        twin = _Twin(traced, evaluate, scenario.stepwise)
        instance = instance_of(scenario.program, InstanceInfo(class_info, lambda: twin))
        _play(options.function, instance, twin, options.timeout or context.timeout)
        if len(groups) < len(traced.groups) and any(step.module is None for step in twin.steps):
            raise StageError(Verdict.ERROR, Stage.EXPORT, f"the scenario gets or sets the state, and {_NO_ACCESSORS}")
        _finish(twin, readers, groups)
        history = _history(traced, twin.steps)
        return [
            Call(
                (*weights, *step.inputs),
                step.paths,
                tuple(step.results),
                function=step.function,
                label=step.label,
                history=(history, number),
                is_extra=step.is_extra,
            )
            for number, step in enumerate(twin.steps)
        ]

    def located() -> str:
        return traced.located(class_info.export_name).with_accessors(readers)

    return Draft(trial, calls, calling=lambda _: calling_of(traced, groups), located=located)


def _finish(twin: _Twin, readers: Mapping[str, Sequence[Slot]], groups: Sequence[Group]) -> None:
    """Reads the final state, and then tries the functions that get and set it, since they are shipped too."""
    for function, slots in readers.items():
        if slots[0] in twin.state:
            twin.read(function, slots, "the final state")
    for group in (group for group in groups if group.slots[0] in twin.state):
        twin.set(group, [twin.state[slot] if slot.initial is None else slot.initial for slot in group.slots], True)
        twin.read(group.getter, group.slots, "the state that was set", is_extra=True)


def _play(function: Callable[..., Any], instance: object, twin: _Twin, seconds: float) -> None:
    with user_code(Stage.REFERENCE, seconds):
        try:
            function(instance)
        except UsageError as error:  # of a call's arguments, which raises= may expect; other errors it may not
            raise refusal(Stage.EXPORT, f"at call {twin.count + 1}: {describe(error)}", error) from error
        if not twin.count:
            raise UsageError("the scenario calls no method of the instance that it is given, so it checks nothing")


def _history(traced: Traced, steps: Sequence[_Step]) -> History:
    places = {slot: place for place, slot in enumerate(traced.slots)}
    held = [np.zeros(0) if slot.initial is None else slot.initial for slot in traced.slots]
    texts = list(dict.fromkeys(step.module for step in steps if step.module))
    calls = []
    for step in steps:
        reads = [*(places[slot] for slot in step.reads), *range(len(held), len(held) + len(step.inputs))]
        text = texts.index(step.module) if step.module else None
        calls.append({"text": text, "reads": reads, "writes": [places[slot] for slot in step.writes]})
        held += step.inputs
    return History(texts, calls, held, [step.results for step in steps])
