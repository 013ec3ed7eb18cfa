"""Benchmarks the variants and configs of a case together, a round at a time, so that drift falls on all alike."""

import heapq
import random
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from harness.core.artifact import Figures, Profile
from harness.core.benchmark import Series
from harness.core.config import Config
from harness.core.errors import StageError
from harness.core.outcome import Outcome, Verdict
from harness.core.target import Target
from harness.core.timing import TAIL_CALLS, TAIL_SECONDS, Stopwatch
from harness.core.trial import Call, Trial
from harness.run.engine import Engine
from harness.run.listing import Listing
from harness.run.on_baseline import as_jax_runs_it
from harness.sources.subject import Subject
from harness.tools.bench.tail import over_latency, timed_for_its_tail, unjudged_latency

PAIRED_ROUNDS = 12
COSTLIEST_PASSES = 8
_OF_THE_TAIL = (TAIL_SECONDS, TAIL_CALLS)
_YARDSTICK_STEPS = 400_000

_Key = tuple[str, str, tuple[tuple[str, Any], ...]]  # metric, part, dynamic sizes


@dataclass(frozen=True)
class Measurement:
    outcome: Outcome
    series: tuple[Series, ...] = ()
    paired: tuple[Series, ...] = ()  # the other side of a paired run
    paired_problem: str | None = None


@dataclass
class _Side:
    """The samples of one variant on one target."""

    target: Target
    trial: Trial
    samples: dict[_Key, list[float]] = field(default_factory=lambda: defaultdict(list))
    profile: Profile = field(default_factory=Profile)
    failure: Outcome | None = None
    last: Outcome | None = None  # of the newest round
    of_its_latency: Outcome | None = None  # unless the limit was seen to hold

    def add(self, figures: Figures, call: Call | None = None) -> None:
        part = call.function if call and call.function != "main" else ""
        for metric, value in figures.items():
            self.samples[metric, part, tuple(call.sizes.items()) if call else ()].append(value)


@dataclass
class _Timed:
    """One variant, with a side for each of its targets."""

    subject: Subject
    own: dict[str, _Side] = field(default_factory=dict)  # by node id
    paired: dict[str, _Side] = field(default_factory=dict)

    @property
    def sides(self) -> list[_Side]:
        return [side for name, own in self.own.items() for side in (own, self.paired.get(name)) if side]


def measure(
    engine: Engine,
    listings: Sequence[Listing],
    rounds: int,
    baseline: Target | None = None,
    paired: Mapping[str, Config] | None = None,
) -> dict[str, Measurement]:
    """By node id, for listings on one device. Each is first judged as in any run, and timed only if it comes through.

    `paired` has the config that each of the run's is set against, by name.
    """
    outcomes: dict[str, Outcome] = {}
    variants: dict[Subject, _Timed] = {}
    for listing in listings:
        subject, target = listing.subject, listing.target
        outcomes[listing.id] = engine.judge_subject(subject, target)
        if outcomes[listing.id].verdict.is_success and not subject.refusal:
            timed = variants.setdefault(subject, _Timed(subject))
            timed.own[listing.id] = _Side(target, engine.trial(subject, target))
            if paired:
                timed.paired[listing.id] = _Side(
                    replace(target, config=paired[target.config.name]), timed.own[listing.id].trial
                )
    order, shuffler = list(variants.values()), random.Random(0)
    for timed in order:
        for side in timed.sides:
            side.profile = _profile(engine, side.trial, side.target)
    for number in range(rounds):
        shuffler.shuffle(order)
        for timed in order:
            _sample(engine, timed, baseline, backwards=bool(number % 2))
    for timed in order:
        for side in timed.own.values():
            _sample_the_tail(engine, side, timed.subject.latency)
    passes = _costliest([side.profile for timed in order for side in timed.sides])
    measured = {name: _measurement(name, timed, outcomes[name], passes) for timed in order for name in timed.own}
    return {name: measured.get(name) or Measurement(outcome) for name, outcome in outcomes.items()}


def _profile(engine: Engine, trial: Trial, target: Target) -> Profile:
    try:
        return engine.profile(trial, target)
    except StageError:  # if more than the timers is at fault, the timed compiles will say so
        return Profile()


def _sample(engine: Engine, timed: _Timed, baseline: Target | None, backwards: bool) -> None:
    """One round. The sides follow one another, in an order that alternates."""
    numbers: set[int] = set()  # of the calls that were timed
    for side in [each for each in timed.sides if each.failure is None][:: -1 if backwards else 1]:
        outcome = engine.judge(side.trial, side.target, Stopwatch())
        if outcome.artifact and outcome.verdict.is_success:
            _record(side, outcome)
            numbers.update(outcome.timings)
        else:
            side.failure = outcome
    shared: list[tuple[Figures, Call | None]] = [({"yardstick": _yardstick()}, None)]
    if not timed.paired:  # JAX and the baseline are the same on both sides of a pair
        shared.append(({"export_seconds": engine.trials.timed_export(timed.subject)[1]}, None))
        if baseline and numbers:
            trial = engine.trials.with_calls(timed.subject)
            calls = [trial.calls[number] for number in sorted(numbers)]
            shared += [(_on_baseline(engine, trial, call, baseline), call) for call in calls]
    for side in timed.own.values():
        for figures, call in shared:
            side.add(figures, call)


def _sample_the_tail(engine: Engine, side: _Side, latency: float | None) -> None:
    if side.failure or not side.last:
        return
    if not any(TAIL_SECONDS in each for each in side.last.timings.values()):
        if latency and side.last.verdict is Verdict.PASS:
            side.of_its_latency = unjudged_latency(side.target, side.last)
        return
    outcome = timed_for_its_tail(engine, side.trial, side.target, side.last, latency)
    side.failure, side.last = None if outcome.verdict.is_success else outcome, None
    for number, figures in outcome.timings.items():
        side.add({metric: figures[metric] for metric in _OF_THE_TAIL}, side.trial.calls[number])
    side.of_its_latency = over_latency(side.trial, outcome, latency) if latency else None


def _without(figures: Figures, *metrics: str) -> Figures:
    return {metric: value for metric, value in figures.items() if metric not in metrics}


def _record(side: _Side, outcome: Outcome) -> None:
    assert outcome.artifact
    side.last = outcome
    side.add(outcome.artifact.figures)
    del side.samples["artifact_bytes", "", ()][1:]  # it is exact
    for number, figures in outcome.timings.items():
        side.add({metric: value for metric, value in figures.items() if metric == "load_seconds" and not number})
        side.add(_without(figures, "load_seconds", *_OF_THE_TAIL), side.trial.calls[number])


def _on_baseline(engine: Engine, trial: Trial, call: Call, baseline: Target) -> Figures:
    """The program as JAX itself would run it at this call's sizes. Empty if that fails, or depends on state."""
    if not (alone := as_jax_runs_it(engine, trial, call)):
        return {}
    outcome = engine.judge(alone, baseline, Stopwatch(Stopwatch.budget / 2))
    if outcome.verdict is not Verdict.PASS or not outcome.artifact:
        return {}
    figures = _without({**outcome.artifact.figures, **outcome.timings[0]}, *_OF_THE_TAIL)
    return {f"xla_{metric}": value for metric, value in figures.items()}


def _yardstick() -> float:
    """The seconds of a piece of work that no change to a case, JAX or IREE can alter."""
    started, value = time.perf_counter(), 1
    for step in range(_YARDSTICK_STEPS):
        value = (value * 31 + step) % 65_521
    return time.perf_counter() - started


def _costliest(profiles: Sequence[Profile]) -> set[str]:
    """A pass that is costly in one variant is kept for all, so that its growth can be seen."""
    return {
        name for each in profiles for name in heapq.nlargest(COSTLIEST_PASSES, each.passes, key=each.passes.__getitem__)
    }


def _measurement(name: str, timed: _Timed, outcome: Outcome, passes: set[str]) -> Measurement:
    own, other = timed.own[name], timed.paired.get(name)
    if own.failure:
        return Measurement(own.failure)
    series, outcome = _series(name, timed.subject, own, passes), own.of_its_latency or outcome
    if other and other.failure:
        return Measurement(outcome, series, paired_problem=other.failure.signature)
    return Measurement(outcome, series, _series(name, timed.subject, other, passes) if other else ())


def _series(name: str, subject: Subject, side: _Side, passes: set[str]) -> tuple[Series, ...]:
    samples, profile = dict(side.samples), side.profile
    for metric, count in profile.counts.items():
        if not (subject.dynamic and metric == "transient_bytes"):  # only known at run time
            samples[metric, "", ()] = [count]
    for phase, seconds in profile.phases.items():
        samples["phase_seconds", phase, ()] = [round(seconds, 4)]
    for each in sorted(passes & profile.passes.keys(), key=lambda each: -profile.passes[each]):
        samples["pass_seconds", each, ()] = [profile.passes[each]]
    target = side.target
    common = Series(subject.case, target.device_name, "", (), id=name, config=target.config.name)
    common = replace(common, dynamic=subject.dynamic, declaration=subject.declaration)
    return tuple(
        replace(common, metric=metric, part=part, samples=tuple(values), variant={**subject.variant, **dict(sizes)})
        for (metric, part, sizes), values in samples.items()
        if values
    )
