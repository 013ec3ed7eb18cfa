"""The cases that are tuned together. A config is built for them, judged on them, and only then timed."""

import contextlib
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from harness.backends.base import RecordsDispatches
from harness.backends.turns import turn_on
from harness.core.config import Config
from harness.core.errors import StageError, reached
from harness.core.outcome import Finding, Kind, Outcome, Stage, Verdict, failure_with
from harness.core.target import Target
from harness.core.timeline import shared_out
from harness.core.timing import Stopwatch
from harness.core.trial import Trial, working_calls
from harness.core.tuning import Fate
from harness.known_issues.excusing import ListedFailure
from harness.known_issues.rules import NO_RULE
from harness.run.built import Built
from harness.run.engine import Engine
from harness.run.listing import Listing
from harness.run.recorded import request_for
from harness.run.search import OutOfTime, alarm
from harness.run.workarounds import as_compiled

STOPWATCH = Stopwatch()
_PROFILED_CALLS = 3
_MUCH_WEAKER = 2  # times the start's resolution, where that is weak already


@dataclass(frozen=True, eq=False)
class Member:
    """One case. Every candidate is judged on its one trial, so the reference and the tolerance are worked out once."""

    listing: Listing
    trial: Trial
    start: Outcome
    has_pieces: bool = False
    left_out: tuple[str, ...] = ()  # the sizes that the case does not list, and at which the start fails

    @property
    def is_timed(self) -> bool:
        """One that is not, such as a known failure, must still get no worse."""
        return self.start.verdict is Verdict.PASS and not self.trial.refusal and bool(working_calls(self.trial))


class Refused(Exception):
    def __init__(self, member: Member, target: Target, outcome: Outcome, fate: Fate) -> None:
        self.member, self.target, self.outcome, self.fate = member, target, outcome, fate


@dataclass(eq=False)
class Candidate:
    target: Target
    built: Mapping[Member, Built]  # for those that are timed
    seconds: dict[Member, list[float]] = field(default_factory=dict)  # of each round, for a member's calls together

    def runs_as(self, other: "Candidate") -> bool:
        are_equal = (each.artifact.binary == other.built[member].artifact.binary for member, each in self.built.items())
        return self.target.config.threads == other.target.config.threads and all(are_equal)


class Workload:
    """Its methods raise Refused for a config that makes a member worse, and OutOfTime when `seconds_left` are up."""

    def __init__(self, engine: Engine, members: Sequence[Member], target: Target) -> None:
        self.engine, self.members, self.target = engine, members, target
        self.timed = [each for each in members if each.is_timed]
        self.seconds_left: Callable[[], float] = lambda: math.inf

    def is_rewritten_by(self, config: Config, more: Config) -> bool:
        def used(member: Member, config: Config) -> tuple[str, ...] | None:
            try:
                return as_compiled(member.trial, replace(self.target, config=config)).rewrites
            except StageError:  # the build will report it
                return None

        return any(used(each, config) != used(each, config.then(more)) for each in self.timed)

    def build(self, config: Config) -> Candidate:
        target, built = replace(self.target, config=config), {}
        for member in self.timed:
            try:
                with self._in_time():
                    built[member] = self.engine.build(member.trial, target)
            except StageError as error:
                raise _refusal(member, target, error.outcome) from None
        return Candidate(target, built)

    def time(self, candidate: Candidate) -> list[float]:
        """The seconds of each call. The outputs are judged first, every time, so a race has many chances to show."""
        times = []
        for member, built in candidate.built.items():
            with self._in_time():
                outcome = self.engine.judge(member.trial, candidate.target, STOPWATCH, built)
            self._check(member, candidate.target, outcome)
            own = [outcome.timings[number]["run_seconds"] for number in working_calls(member.trial)]
            candidate.seconds.setdefault(member, []).append(sum(own))
            times += own
        return times

    def check_the_rest(self, candidate: Candidate) -> None:
        """The members that are not timed, and the pieces. That is too costly for a candidate that is no faster."""
        for member in self.members:
            if member.has_pieces or not member.is_timed:
                trial, target = member.trial, candidate.target
                with self._in_time():
                    outcome = reached(self.engine.judge(trial, target, built=candidate.built.get(member)))
                    outcome = self.engine.with_pieces(trial, target, outcome) if member.has_pieces else outcome
                self._check(member, target, outcome)

    def profile(self, candidate: Candidate) -> dict[str, float] | None:
        """For each dispatch, its share of the time of one member. None where the device has no profiler."""
        backend, shares = self.engine.backends.of(self.target), dict[str, float]()
        if not (isinstance(backend, RecordsDispatches) and backend.has_profiler(self.target)):
            return None
        for number, (member, built) in enumerate(candidate.built.items()):
            seconds = candidate.seconds[member][-1]
            call = member.trial.calls[working_calls(member.trial)[-1]]
            request = replace(request_for(built, call, seconds), calls=_PROFILED_CALLS)
            try:
                with self._in_time(), turn_on(self.target):
                    timeline = backend.profiled(built.artifact, request).calm[0]
            except StageError:  # the search only loses its guide
                return None
            for span, own in zip(timeline.spans, shared_out(timeline.spans), strict=True):
                name = f"{number}:{span.name}"
                shares[name] = shares.get(name, 0) + own / timeline.seconds
        return shares

    def _in_time(self) -> contextlib.AbstractContextManager[None]:
        left = self.seconds_left()
        if left <= 0:
            raise OutOfTime
        return alarm(left) if left < math.inf else contextlib.nullcontext()

    def _check(self, member: Member, target: Target, outcome: Outcome) -> None:
        start, outcome = member.start, reached(outcome)
        # A run lays this on an earlier program in the worker. Here it may as well be a race that the new flags bring.
        if outcome.cleared and member.is_timed and target.config != self.target.config:
            message = f"{outcome.cleared.message}\nIt passed when it was run again, so the fault may be a race"
            raise _refusal(member, target, replace(outcome.cleared, message=message, rewrites=outcome.rewrites))
        if outcome.verdict is not Verdict.PASS:
            if start.verdict is Verdict.PASS or _is_worse(outcome, start):
                raise _refusal(member, target, outcome)
            return
        is_no_weaker = start.weak and (outcome.resolution or 0) <= _MUCH_WEAKER * (start.resolution or 0)
        if member.is_timed and outcome.weak and not is_no_weaker:
            raise Refused(member, target, _as_weaker(outcome), Fate.WEAKER)


def _refusal(member: Member, target: Target, outcome: Outcome) -> Refused:
    if not outcome.verdict.is_failure:
        return Refused(member, target, _as_weaker(outcome), Fate.WEAKER)
    return Refused(member, target, outcome, Fate.WRONG if outcome.verdict is Verdict.MISMATCH else Fate.FAILED)


def _is_worse(outcome: Outcome, start: Outcome) -> bool:
    """By the measure of the lists of known issues: in another place, in more elements, or further off."""
    before, after = ([ListedFailure.of(NO_RULE, finding) for finding in each.findings] for each in (start, outcome))
    return not all(any(old.place == new.place and old.is_as_bad_as(new) for old in before) for new in after)


def _as_weaker(outcome: Outcome) -> Outcome:
    """As a failure of its call that shows least, so that a folder can keep that call."""
    message = f"its results show less than those of the starting point: {outcome.weakness or outcome.message}"
    calls = sorted(range(len(outcome.calls)), key=lambda each: -(outcome.calls[each].resolution or math.inf))
    finding = Finding(Kind.CHECK, Verdict.ERROR, Stage.NUMERICS, message)
    return failure_with([finding], call=next(iter(calls), None), rewrites=outcome.rewrites)
