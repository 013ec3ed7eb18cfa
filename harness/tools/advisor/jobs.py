"""The artifacts that the advisor really builds, checks and times."""

import contextlib
import functools
import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from harness.core.config import BUILT_IN_CONFIGS, JAX_EXPORT, WORKAROUNDS
from harness.core.errors import StageError, reached
from harness.core.outcome import Outcome, Stage, Verdict
from harness.core.target import Target
from harness.core.timing import Stopwatch
from harness.core.trial import Call, Trial
from harness.ir.merging import with_prefix
from harness.run.engine import Engine
from harness.run.workarounds import as_compiled
from harness.sources.subject import Subject
from harness.tools.advisor.padding import padded_call, settled_calls
from harness.tools.advisor.workload import Workload

ROUNDS = 3
_WORKAROUNDS = BUILT_IN_CONFIGS[WORKAROUNDS]


def member_prefix(number: int) -> str:
    return f"m{number}_"


@dataclass
class Job:
    subjects: Sequence[Subject]  # several go into one module
    calls: Callable[[], Mapping[int, Sequence[Call]]]  # by length: all are checked, and the first is timed
    compiles: int = 1
    problem: str | None = None
    executables: int | None = None
    binary_bytes: int = 0
    workarounds: tuple[str, ...] = ()  # without which it failed
    _trial: Trial | None = None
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
        is_due, exporting = len(self._builds) < self.compiles, 0.0
        if is_due:
            self._trial, exporting = self._exported(engine, target)
        assert self._trial
        checked = [(length, call) for length, calls in self.calls().items() for call in calls]
        trial = replace(self._trial, calls=tuple(replace(call, sizes={"length": n}) for n, call in checked))
        outcome = reached(self._judged(engine, trial, target))
        if outcome.verdict is not Verdict.PASS or not outcome.artifact:
            self.problem = f"{outcome.verdict} at {outcome.stage}: {'; '.join(outcome.message.splitlines()[:2])[:300]}"
            return
        if is_due:
            figures = outcome.artifact.figures
            self._builds.append(exporting + figures.get("compile_seconds", 0.0))
            self._trial = replace(self._trial, artifact=outcome.artifact)
            self.binary_bytes = len(outcome.artifact.binary)
            self.executables = int(figures["executables"]) if "executables" in figures else None
        self._loads.append(outcome.timings[0].get("load_seconds", 0.0))
        for number, figures in outcome.timings.items():
            self._calls[checked[number][0]].append(figures["call_seconds"])

    def _judged(self, engine: Engine, trial: Trial, target: Target) -> Outcome:
        """What fails at once is tried with the workarounds too, since `harness ship` would use them."""
        mending, stopwatch = (
            replace(target, config=target.config.then(_WORKAROUNDS)),
            Stopwatch(whole=True, counts=True),
        )
        outcome = engine.judge(trial, mending if self.workarounds else target, stopwatch)
        if self._builds or not outcome.verdict.is_failure or outcome.stage in (Stage.EXPORT, Stage.REFERENCE):
            return outcome
        with contextlib.suppress(StageError):  # a rewrite failed
            if more := tuple(each for each in as_compiled(trial, mending).rewrites if each not in outcome.rewrites):
                again = engine.judge(trial, mending, stopwatch)
                if again.verdict is Verdict.PASS:
                    self.workarounds, outcome = more, again
        return outcome

    def _exported(self, engine: Engine, target: Target) -> tuple[Trial, float]:
        """All its subjects in one module, and the seconds that this took."""
        trials, seconds = zip(*map(engine.trials.timed_export, self.subjects), strict=True)
        if target.config.export == JAX_EXPORT:
            trials = tuple(engine.trials.of(each, JAX_EXPORT, with_calls=False) for each in self.subjects)
        if failed := [trial for trial in trials if not trial.module]:
            return failed[0], 0.0
        started, module = time.perf_counter(), trials[0].module
        if len(trials) > 1:
            module = "".join(with_prefix(trial.module, member_prefix(i)) for i, trial in enumerate(trials))
        timeout = engine.settings.limits(trials[0].timeout).seconds * len(trials)
        trial = Trial(module, timeout=timeout, weights=trials[0].weights, constants=trials[0].constants)
        return trial, sum(seconds) + time.perf_counter() - started


def workarounds_of(jobs: Iterable[Job]) -> tuple[str, ...]:
    return tuple(sorted({name for job in jobs for name in job.workarounds}))


class Workbench:
    """Makes and measures the jobs of one workload on one device."""

    def __init__(self, engine: Engine, target: Target, workload: Workload) -> None:
        self.engine, self.target, self.workload = engine, target, workload
        self.calls_at = functools.cache(self._reference_calls)

    def _reference_calls(self, length: int) -> list[Call]:
        label = f"{self.workload.size}={length}"
        calls = settled_calls(self.engine, self.workload.at(length))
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
