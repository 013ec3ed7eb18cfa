"""Profiles the very binary that was judged."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from harness.backends.base import RecordsDispatches, TimesCalls
from harness.backends.turns import turn_on
from harness.core.config import Config
from harness.core.progress import stage
from harness.core.run_profile import DispatchTime, LineTime, Rates, RunProfile
from harness.core.target import Target
from harness.core.timing import Stopwatch
from harness.core.trial import Call, Trial
from harness.ir.places import Frame
from harness.ir.schedules import Schedule, Site, in_steps, read_schedule
from harness.run.built import Built
from harness.run.engine import Engine
from harness.run.on_baseline import OnBaseline, nearest_baseline
from harness.run.recorded import request_for
from harness.tools.profile.rates import rates_of
from harness.tools.profile.sites import Placed, Ran, by_step, by_submission

_ROUNDS = 3
_LEADING = 3  # dispatches, whose times are long enough to tell a rate
_STOPWATCH = Stopwatch(0.1)
_LARGE_TRANSFERS = 2**20  # bytes
_MOST_UNEXPLAINED = 0.25


@dataclass(frozen=True)
class _Part:
    """One of the calls that are added up."""

    title: str
    seconds: float
    placed: Placed
    recorded_calls: int
    peak_bytes: int | None
    is_stepped: bool


class Profiler:
    """Its methods raise StageError."""

    def __init__(self, engine: Engine, trial: Trial, built: Built) -> None:
        backend = engine.backends.of(built.target)
        assert isinstance(backend, RecordsDispatches)
        self._engine, self._trial, self._built, self._backend = engine, trial, built, backend
        self._baseline = nearest_baseline(built.target, engine)

    def profile(self, node_id: str, calls: Sequence[Call]) -> tuple[RunProfile, dict[str, Sequence[Ran]]]:
        """Of these calls together, and a timeline of each."""
        built = self._built
        with stage("timing it" + " beside XLA" * bool(self._baseline)):
            seconds, xla_seconds = self._timed(calls)
        with stage("finding the lines of its dispatches"):
            text = self._backend.schedule(built.located or built.module, built.target, built.limits)
        schedules = {size: read_schedule(text, size) for size in set(map(_typical_size, calls))}
        with stage("recording its dispatches"):
            parts = [
                self._part(call, each, text, schedules[_typical_size(call)])
                for call, each in zip(calls, seconds, strict=True)
            ]
        with stage("measuring what the device can do"):
            rates = self._rates()
        weight_bytes = sum(each.nbytes for each in built.parameters(calls[0].inputs).values())
        argument_bytes = max(sum(each.nbytes for each in built.arguments(call.inputs)) for call in calls)
        peaks = [part.peak_bytes for part in parts if part.peak_bytes is not None]
        lines, dispatches = _added_up(parts)
        profile = RunProfile(
            node_id,
            built.target.name,
            sum(seconds),
            max(sum(seconds) - sum(each.seconds for each in dispatches), 0),
            lines,
            dispatches,
            parts=tuple(part.title for part in parts if part.title),
            recorded_calls=min(part.recorded_calls for part in parts),
            is_stepped=any(part.is_stepped for part in parts),
            xla_seconds=xla_seconds,
            xla_device=self._baseline.device_name if self._baseline and xla_seconds else None,
            peak_bytes=weight_bytes + argument_bytes + max(peaks) if peaks else None,
            weight_bytes=weight_bytes,
            argument_bytes=argument_bytes,
            rates=_no_less_than(rates, dispatches),
            is_remote=bool(built.target.device.runner),
        )
        return profile, {f"{node_id} {part.title}".strip(): part.placed.timelines[0] for part in parts}

    def _timed(self, calls: Sequence[Call]) -> tuple[list[float], float | None]:
        """With no profiler in the way, and in turns with XLA."""
        built, own, theirs = self._built, [], []
        beside = self._baseline and OnBaseline(self._engine, self._trial, calls, self._baseline)
        for _ in range(_ROUNDS):
            with turn_on(built.target):
                instance = built.load(built.parameters(calls[0].inputs))
                assert isinstance(instance, TimesCalls)
                times = [
                    instance.time(each.function, built.arguments(each.inputs), built.limits, _STOPWATCH)
                    for each in calls
                ]
            own.append([each["run_seconds"] for each in times])
            if beside and (seconds := beside.seconds(_STOPWATCH)):
                theirs.append(seconds)
            else:
                beside = None
        medians = [statistics.median(each) for each in zip(*own, strict=True)]
        return medians, statistics.median(theirs) if theirs else None

    def _part(self, call: Call, seconds: float, text: str, schedule: Schedule) -> _Part:
        """The driver's own profiler disturbs least. It does not see copies, and cannot always tell sites apart."""
        built, backend = self._built, self._backend
        title = call.label or ("" if call.function == "main" else call.function)
        request, peak_bytes = request_for(built, call, seconds), schedule.allocated_bytes
        with turn_on(built.target):
            if backend.has_profiler(built.target):
                recording = backend.profiled(built.artifact, request)
                placed, peak_bytes = by_submission(recording, schedule), recording.peak_bytes
                if recording.is_whole and placed and not _may_hide_transfers(placed, schedule):
                    return _Part(title, seconds, placed, request.calls, peak_bytes, is_stepped=False)
            placed = by_step(backend.stepped(in_steps(text), request), schedule, seconds)
        return _Part(title, seconds, placed, request.calls, peak_bytes, is_stepped=True)

    def _rates(self) -> Rates | None:
        """XLA's libraries come closest to the hardware's limits, where it runs on the same."""
        target, baseline = self._built.target, self._baseline
        is_alike = (
            baseline and not target.device.runner and target.device.driver.startswith(("local", baseline.device.driver))
        )
        plain: Target = replace(target, config=Config(compiler=target.config.compiler, threads=target.config.threads))
        return rates_of(self._engine, baseline if baseline and is_alike else plain)


def _no_less_than(rates: Rates | None, dispatches: Sequence[DispatchTime]) -> Rates | None:
    """Memory is another matter: a dispatch whose data is in the cache can outrun it."""
    seen = [each.operations / each.seconds for each in dispatches[:_LEADING] if each.operations and each.seconds]
    return rates and replace(rates, operations=max([rates.operations, *seen]))


def _typical_size(call: Call) -> int:
    """Of its dynamic axes."""
    return round(statistics.geometric_mean(list(filter(None, call.sizes.values())) or [1]))


def _may_hide_transfers(placed: Placed, schedule: Schedule) -> bool:
    sizes = [site.bytes for site in schedule.sites if not site.is_dispatch]
    return 1 - placed.share_inside > _MOST_UNEXPLAINED and (
        None in sizes or sum(filter(None, sizes)) > _LARGE_TRANSFERS
    )


def _added_up(parts: Sequence[_Part]) -> tuple[tuple[LineTime, ...], tuple[DispatchTime, ...]]:
    sites: dict[int, Site] = {}
    seconds: dict[int, float] = defaultdict(float)
    counts: dict[int, float] = defaultdict(float)
    for part in parts:
        for ran in (ran for timeline in part.placed.timelines for ran in timeline):
            sites[ran.site.number] = ran.site
            seconds[ran.site.number] += ran.share * part.seconds / len(part.placed.timelines)
            counts[ran.site.number] += 1 / part.placed.calls
    by_name: dict[str, list[Site]] = defaultdict(list)
    for site in sites.values():
        by_name[site.name].append(site)
    dispatches = []
    for name, alike in by_name.items():
        calls, own = max(round(sum(counts[site.number] for site in alike)), 1), _lines(alike, seconds)
        work = (None if each is None else each * calls for each in (alike[0].bytes, alike[0].operations))
        dispatches.append(DispatchTime(name, calls, sum(each.seconds for each in own), own, *work))
    return _lines(list(sites.values()), seconds), tuple(sorted(dispatches, key=lambda each: -each.seconds))


def _lines(sites: Sequence[Site], seconds: Mapping[int, float]) -> tuple[LineTime, ...]:
    """A line with a lambda or a comprehension on it is in several functions, and is still one line."""
    totals: Counter[tuple[str, int]] = Counter()
    frames: dict[tuple[str, int], Frame] = {}
    for site in sites:
        for frame, share in site.lines.items():
            totals[frame.file, frame.line] += share * seconds[site.number]  # type: ignore[assignment]
            frames.setdefault((frame.file, frame.line), frame)
    found = ((frames[place], total) for place, total in totals.most_common())
    return tuple(
        LineTime(each.file and each.position.rpartition(":")[0], each.line, total, each.function, each.code)
        for each, total in found
    )
