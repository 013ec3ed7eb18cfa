"""Benchmarks the variants of a case together, a round at a time, so that drift falls on all of them alike."""

import heapq
import random
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from harness.backends.iree.compiler import Compiler
from harness.backends.iree.profile import Profile, profile
from harness.core.benchmark import Series
from harness.core.errors import StageError
from harness.core.outcome import Outcome, Verdict
from harness.core.target import Target
from harness.core.trial import Call, Subject, Trial
from harness.run.engine import Engine
from harness.tools.bench import timing

PAIRED_ROUNDS = 12
COSTLIEST_PASSES = 8

_Key = tuple[str, str, tuple[tuple[str, Any], ...]]  # metric, part, dynamic sizes


@dataclass(frozen=True)
class Measurement:
    outcome: Outcome
    series: tuple[Series, ...] = ()
    baseline: tuple[Series, ...] = ()
    baseline_problem: str | None = None


@dataclass
class _Side:
    """One compiler's samples for one variant."""

    compiler: Compiler
    samples: dict[_Key, list[float]] = field(default_factory=lambda: defaultdict(list))
    profile: Profile = field(default_factory=lambda: Profile({}, {}, {}))
    failure: Outcome | None = None

    def add(self, figures: Mapping[str, float], call: Call | None = None) -> None:
        part = call.function if call and call.function != "main" else ""
        for metric, value in figures.items():
            self.samples[metric, part, tuple(call.sizes.items()) if call else ()].append(value)


@dataclass
class _Entry:
    subject: Subject
    trial: Trial
    calls: list[Call]  # empty if nothing can run
    sides: list[_Side]  # the run's own compiler, then any baseline


def measure(
    engine: Engine, subjects: Mapping[str, Subject], target: Target, rounds: int, baseline: Compiler | None = None
) -> dict[str, Measurement]:
    """By node id. Each subject is first judged as in any run, and only one that comes through is timed."""
    outcomes, entries = {}, {}
    for name, subject in subjects.items():
        outcome = outcomes[name] = engine.judge(subject, target)
        if outcome.verdict in (Verdict.PASS, Verdict.COMPILED) and not subject.refusal:
            trial = engine.trial(subject)
            calls = timing.timed_calls(trial) if outcome.verdict is Verdict.PASS else []
            sides = [_Side(compiler) for compiler in (engine.compiler, baseline) if compiler]
            entries[name] = _Entry(subject, trial, calls, sides)
    for entry in entries.values():
        for side in entry.sides:
            side.profile = _profile(engine, entry.trial, target, side.compiler)
    order, shuffler = list(entries.values()), random.Random(0)
    for number in range(rounds):
        shuffler.shuffle(order)
        for entry in order:
            if entry.sides[0].failure is None:
                _sample(engine, entry, target, entry.sides[:: -1 if number % 2 else 1])
    passes = _costliest([side.profile for entry in order for side in entry.sides])
    return {
        name: _measurement(name, entries[name], target, outcome, passes) if name in entries else Measurement(outcome)
        for name, outcome in outcomes.items()
    }


def _profile(engine: Engine, trial: Trial, target: Target, compiler: Compiler) -> Profile:
    try:
        return profile(compiler, trial.module, target, engine.settings.limits(trial.timeout))
    except StageError:  # if more than the timers is at fault, the timed compiles will say so
        return Profile({}, {}, {})


def _sample(engine: Engine, entry: _Entry, target: Target, sides: Sequence[_Side]) -> None:
    """One round. The sides' compiles are back to back, and so are their runs."""
    own, trial, artifacts = entry.sides[0], entry.trial, {}
    for position, side in enumerate(sides):
        try:
            if side.failure is None:
                artifacts[position] = side.compiler.compile(trial.module, target, engine.settings.limits(trial.timeout))
        except StageError as error:
            side.failure = error.outcome
    own.add({"yardstick": timing.yardstick()})
    for position, artifact in artifacts.items():
        side = sides[position]
        side.add(timing.compile_figures(artifact))
        side.samples["artifact_bytes", "", ()] = [len(artifact.binary)]
        try:
            runs = timing.time_runs(engine, trial, target, artifact, entry.calls) if entry.calls else []
        except StageError as error:
            side.failure = error.outcome
            continue
        for number, (call, figures) in enumerate(zip(entry.calls, runs, strict=True)):
            load = {"load_seconds": figures.pop("load_seconds")}
            side.add({} if number else load)
            side.add(figures, call)
    if len(entry.sides) > 1:
        return  # JAX and XLA are the same on both sides of a pair
    try:
        own.add({"export_seconds": timing.time_export(engine, entry.subject)[1]})
    except StageError as error:
        own.failure = error.outcome
    for call in entry.calls:
        own.add(timing.time_xla(engine, trial, call), call)


def _costliest(profiles: Sequence[Profile]) -> set[str]:
    """A pass that is costly in one variant is kept for all, so that its growth can be seen."""
    return {
        name for each in profiles for name in heapq.nlargest(COSTLIEST_PASSES, each.passes, key=each.passes.__getitem__)
    }


def _measurement(name: str, entry: _Entry, target: Target, outcome: Outcome, passes: set[str]) -> Measurement:
    subject, (own, *others) = entry.subject, entry.sides

    def series(side: _Side) -> tuple[Series, ...]:
        samples, found = dict(side.samples), side.profile
        for metric, count in found.counts.items():
            if not (subject.dynamic and metric == "transient_bytes"):  # only known at run time
                samples[metric, "", ()] = [count]
        for phase, seconds in found.phases.items():
            samples["phase_seconds", phase, ()] = [round(seconds, 4)]
        for each in sorted(passes & found.passes.keys(), key=lambda each: -found.passes[each]):
            samples["pass_seconds", each, ()] = [found.passes[each]]
        common: dict[str, Any] = {"id": name, "dynamic": subject.dynamic, "declaration": subject.declaration}
        return tuple(
            Series(
                subject.case,
                target.name,
                metric,
                tuple(values),
                {**subject.variant, **dict(sizes)},
                part=part,
                **common,
            )
            for (metric, part, sizes), values in samples.items()
        )

    if own.failure:
        return Measurement(own.failure)
    if others and (failure := others[0].failure):
        return Measurement(outcome, series(own), baseline_problem=failure.signature)
    return Measurement(outcome, series(own), series(others[0]) if others else ())
