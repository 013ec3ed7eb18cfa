"""The artifacts that the advisor really builds, checks and times."""

import functools
import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from harness.backends.iree.compiler import Artifact
from harness.backends.iree.profile import compile_counting
from harness.core.errors import StageError
from harness.core.target import Target
from harness.core.trial import Call, Subject, Trial
from harness.ir.merging import with_prefix
from harness.run.engine import Engine
from harness.tools.advisor.padding import padded_call
from harness.tools.advisor.workload import Workload
from harness.tools.bench.timing import time_export, time_runs

ROUNDS = 3


def member_prefix(number: int) -> str:
    return f"m{number}_"


@dataclass
class Job:
    subjects: Sequence[Subject]  # several go into one module
    calls: Callable[[], Mapping[int, Sequence[Call]]]  # by length: all are checked, and the first is timed
    compiles: int = 1
    problem: str | None = None
    executables: int | None = None
    _built: tuple[Trial, Artifact] | None = None
    _builds: list[float] = field(default_factory=list)
    _loads: list[float] = field(default_factory=list)
    _calls: dict[int, list[float]] = field(default_factory=lambda: defaultdict(list))

    @property
    def compile_seconds(self) -> float:
        """Export, compile and load."""
        return statistics.median(self._builds) + statistics.median(self._loads)

    @property
    def call_seconds(self) -> dict[int, float]:
        """With the transfers, by length. Each round gives a mean, and their median leaves out a rare long stall."""
        return {length: statistics.median(samples) for length, samples in self._calls.items()}

    def sample(self, engine: Engine, target: Target) -> None:
        if self.problem:
            return
        try:
            if len(self._builds) < self.compiles:
                self._build(engine, target)
            self._run(engine, target)
        except StageError as error:
            failure = error.outcome
            self.problem = f"{failure.verdict} at {failure.stage}: {'; '.join(failure.message.splitlines()[:2])[:300]}"

    def _build(self, engine: Engine, target: Target) -> None:
        trials, seconds = zip(*(time_export(engine, subject) for subject in self.subjects), strict=True)
        started, module = time.perf_counter(), trials[0].module
        if len(trials) > 1:
            module = "".join(with_prefix(trial.module, member_prefix(i)) for i, trial in enumerate(trials))
        merging = time.perf_counter() - started
        limits = engine.settings.limits(engine.settings.limits(trials[0].timeout).seconds * len(trials))
        artifact, counts = compile_counting(engine.compiler, module, target, limits)
        assert artifact.cost is not None
        self._builds.append(sum(seconds) + merging + artifact.cost.wall_seconds)
        self._built, self.executables = (trials[0], artifact), counts.get("executables")

    def _run(self, engine: Engine, target: Target) -> None:
        assert self._built is not None
        (trial, artifact), by_length = self._built, self.calls()
        checked = replace(trial, calls=lambda: [call for calls in by_length.values() for call in calls])
        runs = time_runs(engine, checked, target, artifact, [calls[0] for calls in by_length.values()], whole=True)
        self._loads.append(runs[0]["load_seconds"])
        for length, figures in zip(by_length, runs, strict=True):
            self._calls[length].append(figures["call_seconds"])


class Workbench:
    """Makes and measures the jobs of one workload on one device."""

    def __init__(self, engine: Engine, target: Target, workload: Workload) -> None:
        self.engine, self.target, self.workload = engine, target, workload
        self.calls_at = functools.cache(self._reference_calls)

    def _reference_calls(self, length: int) -> list[Call]:
        label = f"{self.workload.size}={length}"
        calls = self.engine.trial(self.workload.at(length)).calls()
        return [replace(call, label=f"{label}, {call.label}".rstrip(", ")) for call in calls]

    def static_job(self, length: int, edge: int, compiles: int) -> Job:
        """An artifact for the edge, which is also checked on the length, padded."""

        @functools.cache
        def calls() -> dict[int, list[Call]]:
            own, label = self.calls_at(edge), f"{self.workload.size}={length} padded to {edge}"
            padded = [padded_call(call, own[0], label) for call in self.calls_at(length)] if length != edge else []
            return {edge: own + padded}

        return Job([self.workload.at(edge)], calls, compiles)

    def interleave(self, jobs: Sequence[Job], rounds: int = ROUNDS) -> None:
        for _ in range(rounds):
            for job in jobs:
                job.sample(self.engine, self.target)
