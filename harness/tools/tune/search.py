"""A greedy search: each change is tried on the best config so far, and stays if it is right and faster."""

import contextlib
import functools
import math
import statistics
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from harness.backends.base import HasCompiler
from harness.core.config import Config, settings_of
from harness.core.errors import UsageError
from harness.core.progress import stage
from harness.core.tuning import Attempt, Fate
from harness.run.search import OutOfTime
from harness.statistics.gains import TO_BE_NAMED, TO_GO_ON, Standard, is_faster, typical
from harness.tools.tune.space import WORKAROUNDS, Move
from harness.tools.tune.workload import Candidate, Refused, Workload

Moves = tuple[Move, ...]

_LEAST_SHARE = 0.05  # of a case's time, for a row that speeds up one kind of work
_NEW_GROUND = 0.85  # a ratio after which the profile, and what failed to help before, are out of date
_PLAINLY_NEEDED = 1.1
_ROUNDS_SET_ASIDE = 6
_OVERTIME_SECONDS = 5  # for a gain that is still in doubt when the budget ends


@dataclass(frozen=True)
class Best:
    moves: Moves
    candidate: Candidate
    proven: Moves = ()  # those that were seen to be needed beside all the others


class Search:
    """`best` is always right, and can be read after an interruption."""

    def __init__(
        self,
        workload: Workload,
        start: Candidate,
        space: Sequence[Move],
        deadline: float,
        report: Callable[[Attempt, Refused | None], Attempt],
    ) -> None:
        """`report` is given each attempt as it ends, and returns it as it is to be kept."""
        self._workload, self._start, self._deadline, self._report = workload, start, deadline, report
        self._space = [move for move in space if self._applies(move)]
        self.best = Best((), start)
        self.earlier: list[Best] = []
        self.attempts: list[Attempt] = []
        self.untried = list(self._space)
        self.stopped: list[str] = []  # the changes that were being tried when the time was up
        self._tried: dict[frozenset[Move], Attempt] = {}
        self._refused: list[Candidate] = []
        self._profile: Mapping[str, float] | None = None
        self._is_profile_stale = True
        self._costs: list[float] = []  # the seconds that each attempt took
        self._timing_seconds: dict[Candidate, float] = {}

    def run(self) -> None:
        """Ends when the space is spent, or when only the time to prune and to confirm is left."""
        self._time(self._start)
        self._workload.seconds_left = self._seconds_left
        try:
            with contextlib.suppress(OutOfTime):
                self._explore()
            with contextlib.suppress(OutOfTime):
                self._prune()
        finally:
            self._workload.seconds_left = lambda: math.inf

    def confirm(self) -> tuple[bool, list[float]]:
        """Whether the best beats the start when both are timed afresh, and each round's ratio.

        The rounds that chose it cannot prove it: among many candidates, one is bound to have been lucky.
        """
        while self.best.moves:
            self._start.seconds.clear()
            self.best.candidate.seconds.clear()
            try:
                is_proven, ratios = self._race(self.best.candidate, self._start, TO_BE_NAMED)
            except Refused as refused:
                self._dethrone(refused)
                continue
            before = self.earlier[-1]
            was_pruned = set(self.best.moves) < set(before.moves) and not self._was_refused(before.candidate)
            if is_proven or not was_pruned or time.monotonic() > self._deadline:
                return is_proven, ratios
            self.best = self.earlier.pop()  # noise may have hidden that the setting which was taken out is needed
        return False, []

    @property
    def unproven(self) -> Moves:
        """The changes that may add nothing."""
        return tuple(move for move in self.best.moves if move not in self.best.proven)

    def _explore(self) -> None:
        likely = tuple(move for move in self._space if move.is_likely)
        fate = self._try_faster((), likely) if len(likely) > 1 else None
        for left_out in likely[::-1] if len(likely) > 2 else ():  # the others may well need one another
            if fate and fate.is_a_finding:
                fate = self._try_faster((), tuple(move for move in likely if move != left_out))
        again: list[Move] = []
        for move in self._by_promise():
            before = self.best
            fate = self._try_adding(move)
            self.untried.remove(move)
            if fate in (Fate.NO_FASTER, Fate.FAILED, Fate.SAME):
                again.append(move)
            elif self.best is not before and (self.attempts[-1].ratio or 1) < _NEW_GROUND:
                self.untried += [each for each in again if each.is_likely or each.rewrites]
                again.clear()

    def _by_promise(self) -> Iterator[Move]:
        """The likely rows in their order, and then those for the work that takes most of the time."""
        while True:
            self.untried = [move for move in self.untried if self._is_open(move)]
            if likely := [move for move in self.untried if move.is_likely or move.is_a_fallback]:
                yield likely[0]
                continue
            if self._is_profile_stale and any(move.speeds_up for move in self.untried):
                self._check_time()
                self._profile, self._is_profile_stale = self._workload.profile(self.best.candidate), False
            promise = {move: self._promise(move) for move in self.untried}
            if max(promise.values(), default=0) < _LEAST_SHARE:
                self.untried.clear()
                return
            yield max(promise, key=promise.__getitem__)

    def _promise(self, move: Move) -> float:
        return move.share_in(self._profile) if move.speeds_up and self._profile is not None else 0.5

    def _applies(self, move: Move) -> bool:
        workload, config = self._workload, self._start.target.config
        texts = [each.trial.module for each in workload.timed]
        if move.needs and not any(mark in text for mark in move.needs for text in texts):
            return False
        if settings_of(config.then(move.config)) == settings_of(config):
            return False
        return not move.rewrites or workload.is_rewritten_by(config, move.config)

    def _is_open(self, move: Move) -> bool:
        is_taken = move.is_a_fallback and move.overrides(self.best.candidate.target.config)
        return not (is_taken or move in self.best.moves)

    def _try_adding(self, move: Move) -> Fate | None:
        kept = tuple(old for old in self.best.moves if not move.overrides(old.config))
        fate, config = self._try_faster(kept, (move,)), self._config((*kept, move))
        if fate in (Fate.WRONG, Fate.FAILED) and self._workload.is_rewritten_by(config, WORKAROUNDS.config):
            return self._try_faster(kept, (move, WORKAROUNDS)) or fate
        return fate

    def _try_faster(self, kept: Moves, added: Moves) -> Fate | None:
        def judge(candidate: Candidate) -> tuple[bool, list[float]]:
            return self._race(candidate, self.best.candidate, TO_GO_ON)

        self._check_time()
        return self._attempt((*kept, *added), f"with {_words(added)}", judge, added if len(added) == 1 else ())

    def _prune(self) -> None:
        def is_as_fast(candidate: Candidate) -> tuple[bool, list[float]]:
            is_needed, ratios = self._race(self.best.candidate, candidate, TO_GO_ON, is_new_first=False)
            return not is_needed and 1 / typical(ratios) < _PLAINLY_NEEDED, [1 / each for each in ratios]

        while self.unproven and len(self.best.moves) > 1:
            best, move = self.best, self.unproven[-1]
            rest = tuple(each for each in best.moves if each != move)
            fate = self._attempt(rest, f"without {_words([move])}", is_as_fast, best.proven, is_pruning=True)
            if fate is not Fate.KEPT and self.best is best:
                self.best = replace(self.best, proven=(*self.best.proven, move))
        if len(self.best.moves) == 1:  # the confirmation sets it against nothing
            self.best = replace(self.best, proven=self.best.moves)

    def _attempt(
        self,
        moves: Moves,
        change: str,
        judge: Callable[[Candidate], tuple[bool, list[float]]],
        proven: Moves,
        is_pruning: bool = False,
    ) -> Fate | None:
        """None if nothing was tried. A config that was refused once is never built again."""
        number, started, earlier = len(self.attempts) + 1, time.monotonic(), self._tried.get(frozenset(moves))
        added = tuple(_words([move]) for move in moves if move not in self.best.moves)
        if earlier and earlier.fate.is_a_finding and added and set(added) < set(earlier.added):
            # The rest of it has passed since, so it is now known which setting does the harm.
            return self._record(moves, replace(earlier, number=number, change=change, added=added))
        if (earlier and (earlier.fate.is_a_finding or not is_pruning)) or not self._is_understood(moves):
            return None
        unkept = Fate.SLOWER if is_pruning else Fate.NO_FASTER
        attempt, refusal, best = Attempt(number, change, _words(moves), unkept, added=added), None, self.best
        candidate = None
        try:
            with stage(f"trying it {change}"):
                candidate = self._workload.build(replace(self._config(moves), name=f"candidate-{number}"))
            if candidate.runs_as(best.candidate):
                candidate.seconds, is_kept = best.candidate.seconds, is_pruning
                self._timing_seconds[candidate] = self._timing_seconds[best.candidate]
                attempt = replace(attempt, fate=Fate.SAME)
            elif self._was_refused(candidate):  # a fault that comes and goes might let it through this time
                attempt, is_kept = replace(attempt, fate=Fate.SAME_AS_REFUSED), False
            else:
                with stage(f"timing it {change}"):
                    is_kept, ratios = judge(candidate)
                attempt = replace(attempt, ratio=typical(ratios))
            if is_kept:
                self._workload.check_the_rest(candidate)
                attempt = replace(attempt, fate=Fate.KEPT)
                self.earlier.append(best)
                self.best = Best(moves, candidate, proven)
                self._is_profile_stale |= (attempt.ratio or 1) < _NEW_GROUND
        except OutOfTime:
            self.stopped.append(change)
            raise
        except Refused as refused:
            if refused.target is best.candidate.target:
                self._dethrone(refused)
                return None
            attempt, refusal = replace(attempt, fate=refused.fate, ratio=None), refused
            if candidate and refused.member.is_timed:
                self._refused.append(candidate)
        self._costs.append(time.monotonic() - started)
        return self._record(moves, attempt, refusal)

    def _record(self, moves: Moves, attempt: Attempt, refused: Refused | None = None) -> Fate:
        self._tried[frozenset(moves)] = reported = self._report(attempt, refused)
        self.attempts.append(reported)
        return attempt.fate

    def _dethrone(self, refused: Refused) -> None:
        """The best has passed before, and now it has not. If that is the start, nothing can be set against it."""
        if refused.target is self._start.target:
            raise refused
        moves, words = self.best.moves, _words(self.best.moves)
        self._refused.append(self.best.candidate)
        # An earlier one with these settings and more has passed as this one had, and is no more to be trusted.
        while self.best.moves and (set(moves) <= set(self.best.moves) or self._was_refused(self.best.candidate)):
            self.best = self.earlier.pop()
        attempt = Attempt(len(self.attempts) + 1, f"with {words}, when it was run again", words, refused.fate)
        self._record(moves, attempt, refused)

    def _was_refused(self, candidate: Candidate) -> bool:
        return any(map(candidate.runs_as, self._refused))

    def _race(
        self, candidate: Candidate, other: Candidate, standard: Standard, is_new_first: bool = True
    ) -> tuple[bool, list[float]]:
        """The order alternates. It starts with the side that has not been judged yet, which may end it at once."""
        ratios: list[float] = []
        while not ratios or (is_ahead := is_faster(ratios, standard)) is None:
            order = 1 if is_new_first == (len(ratios) % 2 == 0) else -1
            times = {side: self._time(side) for side in (candidate, other)[::order]}
            pairs = zip(times[candidate], times[other], strict=True)
            ratios.append(statistics.geometric_mean(own / theirs for own, theirs in pairs))
            if time.monotonic() > self._deadline + _OVERTIME_SECONDS:
                standard = replace(standard, most_rounds=standard.fewest_rounds)
        return is_ahead, ratios

    def _config(self, moves: Moves) -> Config:
        return functools.reduce(Config.then, (move.config for move in moves), self._start.target.config)

    def _is_understood(self, moves: Moves) -> bool:
        """Another release of the compiler may lack a flag."""
        target = replace(self._start.target, config=self._config(moves))
        try:
            if isinstance(backend := self._workload.engine.backends.of(target), HasCompiler):
                backend.check(target)
        except UsageError:
            return False
        return True

    def _seconds_left(self) -> float:
        pair = sum(self._timing_seconds[each] for each in (self._start, self.best.candidate))
        return self._deadline - time.monotonic() - (_ROUNDS_SET_ASIDE * pair if self.best.moves else 0)

    def _check_time(self) -> None:
        """Before one more attempt that looks for speed, which must leave the time to prune."""
        to_prune = len(self.unproven) if len(self.best.moves) > 1 else 0
        if self._seconds_left() <= (statistics.median(self._costs) * (to_prune + 0.5) if self._costs else 0):
            raise OutOfTime

    def _time(self, candidate: Candidate) -> list[float]:
        started = time.monotonic()
        times = self._workload.time(candidate)
        self._timing_seconds[candidate] = min(time.monotonic() - started, self._timing_seconds.get(candidate, math.inf))
        return times


def _words(moves: Sequence[Move]) -> str:
    return " ".join(settings_of(move.config) for move in moves)
