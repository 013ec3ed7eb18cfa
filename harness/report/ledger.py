"""The history, folded one run at a time, so that memory does not grow with it and a new run costs only itself."""

import hashlib
import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from operator import attrgetter
from pathlib import Path

from msgspec import Struct

from harness.core.benchmark import EXACT_METRICS, Series
from harness.core.outcome import Stage, Verdict
from harness.report.steps import Step, exact_steps, noisy_steps
from harness.report.summaries import Comparison, DeviceTally, Slowdown, Summary, setup_of, state_of
from harness.report.tracks import Tracks, follow
from harness.store.benchmarks import read_benchmarks
from harness.store.stored import StoredRun, read_run

DETAILED_RUNS = 5  # the newest runs get a matrix, and a page for each failure
TREND_METRICS = ("compile_seconds", "run_seconds", "export_seconds", "compile_peak_bytes", *EXACT_METRICS)
_ENTRIES_KEPT = 30
_RECENT_RUNS = 30
_EXECUTED = (Stage.RUN, Stage.NUMERICS)


class Trend(Struct):
    """One metric of one benchmark on one machine."""

    case: str
    title: str
    metric: str
    machine: str
    runs: list[int] = []
    values: list[float] = []
    scatter: float = 0.0  # summed over the runs
    steps: list[Step] | None = None  # None until they are looked for

    def find_steps(self) -> list[Step]:
        if self.steps is None and self.metric in EXACT_METRICS:
            self.steps = exact_steps(self.values, 0.05 if self.metric.endswith("bytes") else 0.0)
        elif self.steps is None:
            self.steps = noisy_steps(self.values, self.scatter / len(self.values))
        return self.steps


class Ledger(Struct):
    runs: list[Summary] = []
    tracks: dict[str, Tracks] = {}  # by kind of run
    trends: dict[str, Trend] = {}

    def add(self, folder: Path) -> None:
        """Changes nothing if the run cannot be read."""
        run, series = read_run(folder), read_benchmarks(folder)
        self.runs.append(_summary(run, has_benchmarks=bool(series)))
        follow(self.tracks.setdefault(self.runs[-1].kind, {}), self.runs, run.results)
        for key, each in self._keyed(series, run.machine_id).items():
            trend = self.trends.setdefault(key, Trend(each.case, each.title, each.metric, run.machine_id))
            trend.runs.append(len(self.runs) - 1)
            trend.values.append(float(each.median))
            trend.scatter += _scatter(each.samples)
            trend.steps = None
        if len(self.runs) > DETAILED_RUNS:
            _shorten(self.runs[-DETAILED_RUNS - 1])

    @staticmethod
    def _keyed(series: Iterable[Series], machine: str) -> dict[str, Series]:
        return {_trend_key(each, machine): each for each in series if each.metric in TREND_METRICS}

    def is_detailed(self, position: int) -> bool:
        return position >= len(self.runs) - DETAILED_RUNS

    @property
    def last_benchmarked(self) -> int | None:
        return max((position for position, run in enumerate(self.runs) if run.has_benchmarks), default=None)

    def previous(self, position: int, kind: str | None = None) -> int | None:
        """The last run before this one of the same kind, or of the given kind."""
        kind = kind or self.runs[position].kind
        return next((at for at in reversed(range(position)) if self.runs[at].kind == kind), None)

    def find_slowdowns(self, runs_folder: Path) -> None:
        """For the newest runs only: the rank tests are too slow for a whole history, where steps do their job."""
        newest = self.last_benchmarked
        for position, run in enumerate(self.runs):
            if not run.has_benchmarks or not (self.is_detailed(position) or position == newest):
                run.comparison = None
            elif run.comparison is None:
                run.comparison = self._compare(runs_folder, position)

    def _compare(self, runs_folder: Path, position: int) -> Comparison:
        machine, sources = self.runs[position].machine, {}
        for key, trend in self.trends.items():
            if position in trend.runs[1:]:
                sources[key] = trend.runs[trend.runs.index(position) - 1]
        if not sources:
            return Comparison()
        from harness.oracle.regressions import Change, compare_benchmarks

        before = []
        for source in sorted(set(sources.values())):
            series = read_benchmarks(runs_folder / self.runs[source].id)
            subjects = {
                each.subject for key, each in self._keyed(series, machine).items() if sources.get(key) == source
            }
            before += [each for each in series if each.subject in subjects]
        changes = compare_benchmarks(before, read_benchmarks(runs_folder / self.runs[position].id))

        def slowdowns(found: Iterable[Change]) -> list[Slowdown]:
            return [
                Slowdown(key, float(change.before.median), float(change.after.median), position, sources[key])
                for change in found
                if (key := _trend_key(change.after, machine)) in sources
            ]

        return Comparison(len(sources), _newest_first(slowdowns(changes.regressions)), slowdowns(changes.unproven))

    def steps(self) -> list[Slowdown]:
        """Every step of every benchmark, up or down, the newest first."""
        found = [
            Slowdown(key, step.before, step.after, trend.runs[step.at], trend.runs[step.at - 1])
            for key, trend in self.trends.items()
            for step in trend.find_steps()
        ]
        return _newest_first(found)

    def lasting_slowdowns(self) -> list[Slowdown]:
        """Recent steps up that no later step has undone, less those that the newest benchmarks show by themselves."""
        if (last := self.last_benchmarked) is None:
            return []
        newest = {each.trend for each in self.runs[last].slower}
        latest = {step.trend: step for step in reversed(self.steps()) if step.trend not in newest}
        lasting = [step for step in latest.values() if step.after > step.before and step.run > last - _RECENT_RUNS]
        return _newest_first(lasting)


def _newest_first(steps: Iterable[Slowdown]) -> list[Slowdown]:
    return sorted(steps, key=lambda step: (-step.run, -step.after / max(step.before, 1e-12), step.trend))


def _trend_key(series: Series, machine: str) -> str:
    return hashlib.sha256(repr((machine, *series.key)).encode()).hexdigest()[:16]


def _scatter(samples: Sequence[float]) -> float:
    """The relative standard error of the median."""
    middle = statistics.median(samples)
    deviation = statistics.median(abs(sample - middle) for sample in samples)
    return 1.858 * deviation / middle / math.sqrt(len(samples)) if middle else 0.0


def _summary(run: StoredRun, has_benchmarks: bool) -> Summary:
    states: dict[str, Counter[str]] = defaultdict(Counter)
    kinds = list(map(attrgetter("device", "verdict", "stage", "known", "fixed"), run.results))
    examples, executed = dict(zip(kinds, run.results, strict=True)), set()
    for kind, count in Counter(kinds).items():
        result = examples[kind]
        states[result.device][state_of(result)] += count
        if result.verdict is Verdict.PASS or (result.stage in _EXECUTED and result.verdict.is_failure):
            executed.add(result.device)
    devices = {}
    for name in sorted(states):
        facts = run.devices.get(name, {})
        absence = str(facts.get("absence") or "absent") if facts.get("present") is False else None
        devices[name] = DeviceTally(name in executed and not absence, absence, dict(states[name]))
    asked = map(str, run.fields.get("selection", ()))
    return Summary(
        id=run.id,
        started=f"{run.started:%Y-%m-%d %H:%M} UTC" if run.started else "",
        kind=str(run.fields.get("kind") or "cases"),
        setup=setup_of(run),
        machine=run.machine_id,
        arguments=list(map(str, run.fields.get("arguments", ()))),
        selection=[each for each in asked if each.lower().partition(",")[0] not in devices],
        partial=run.partial,
        is_complete=run.is_finished,
        devices=devices,
        has_benchmarks=has_benchmarks,
    )


def _shorten(run: Summary) -> None:
    run.standing.entries = [entry for entry in run.standing.entries if entry.state != "known"]
    for listing in (run.broken, run.standing, run.fixed, run.idle, run.gone):
        del listing.entries[_ENTRIES_KEPT:]
