"""From the cases that a user chose to the config that is named: the starting point, the search and the proof."""

import contextlib
import statistics
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from harness.core.config import BUILT_IN_CONFIGS, WORKAROUNDS, Config, without_target
from harness.core.errors import StageError, UsageError, reached
from harness.core.failure import Failure
from harness.core.machine import usable_cores
from harness.core.outcome import Outcome, Stage, Verdict
from harness.core.progress import stage
from harness.core.result import Result
from harness.core.trial import working_calls
from harness.core.tuning import Attempt, CaseTimes, Fate, Tuning
from harness.ir.rewrites import mending_wrong_results
from harness.run.listing import Listing
from harness.run.on_baseline import OnBaseline, nearest_baseline
from harness.run.reproducer import conditions_of, reproducer_files
from harness.run.setup import Setup
from harness.run.verdicts import recorded
from harness.run.workarounds import as_compiled
from harness.statistics.gains import typical
from harness.store.failures import folder_name
from harness.store.runs import RunWriter
from harness.tools.tune.search import Search
from harness.tools.tune.space import moves_for
from harness.tools.tune.workload import STOPWATCH, Candidate, Member, Refused, Workload

_ROUNDS_BESIDE_XLA = 3


class NoStart(Exception):
    """Without a starting point that passes, there is nothing to hold a candidate to."""

    def __init__(self, failures: Sequence[tuple[Result, bool]]) -> None:
        self.failures = failures  # each with whether its folder has a script


@dataclass(frozen=True)
class Progress:
    began: Callable[[str], None]
    ended: Callable[[Attempt], None]


class Tuner:
    def __init__(self, setup: Setup, writer: RunWriter, progress: Progress, started: float, budget: float) -> None:
        """`started` is a reading of time.monotonic."""
        self._setup, self._engine, self._writer, self._progress = setup, setup.engine, writer, progress
        self._started, self._deadline = started, started + budget
        self._notes: list[str] = []
        self._was_interrupted = False

    def tune(self, listings: Sequence[Listing]) -> Tuning:
        """Raises NoStart or StageError if the start fails, and KeyboardInterrupt if there is no result yet."""
        members = self._members(listings)
        target = members[0].listing.target
        workload = Workload(self._engine, members, target)
        try:
            return self._tune(workload, workload.build(target.config))
        except Refused as refused:
            attempt = self._reported(Attempt(0, "the starting point, run again", "", refused.fate), refused)
            message = f"the starting point passed at first, and then it did not: {attempt.id}  {attempt.problem}"
            message += f"\ndetails: {self._writer.folder / str(attempt.failure)}"
            raise StageError.of(replace(refused.outcome, message=message)) from None

    def _tune(self, workload: Workload, start: Candidate) -> Tuning:
        pinned = Config(flags=tuple(self._setup.options.compile_flag))
        cores = start.target.cores or usable_cores()
        space = [move for move in moves_for(start.target, cores) if not move.overrides(pinned)]
        search = Search(workload, start, space, self._deadline, self._reported)
        try:
            search.run()
        except KeyboardInterrupt:
            self._was_interrupted = True
        is_proven, ratios = self._confirmed(search)
        winner = search.best.candidate if is_proven else start
        if search.untried and not self._was_interrupted:
            self._notes.append(f"The budget ran out with {len(search.untried)} change(s) untried.")
        self._notes += [f"The attempt {change} was stopped for lack of time." for change in search.stopped]
        if is_proven and search.unproven and len(search.best.moves) > 1:
            self._notes.append("The config was not tried without each of its settings, so some may add nothing.")
        cases = {
            member: CaseTimes(_name(member), statistics.median(seconds), statistics.median(winner.seconds[member]))
            for member, seconds in start.seconds.items()
        }
        xla_device = None
        with contextlib.suppress(KeyboardInterrupt):  # the config is proven by now, and must not be lost for this
            xla_device = None if self._was_interrupted else self._beside_xla(cases, winner)
        return Tuning(
            start.target.device_name,
            start.target.config,
            winner.target.config,
            typical(ratios) if ratios else None,
            len(ratios),
            tuple(cases.values()),
            tuple(search.attempts),
            time.monotonic() - self._started,
            tuple(self._notes),
            xla_device,
            self._was_interrupted,
        )

    def _confirmed(self, search: Search) -> tuple[bool, list[float]]:
        """The first interruption only ends the search, since no gain is named without this."""
        if search.best.moves:
            unless = "; interrupt again to give up" * self._was_interrupted
            self._progress.began(f"timing the best against the starting point again{unless}")
        try:
            return search.confirm()
        except KeyboardInterrupt:
            if self._was_interrupted:
                raise
            self._was_interrupted = True
            return self._confirmed(search)

    def _beside_xla(self, cases: dict[Member, CaseTimes], winner: Candidate) -> str | None:
        """Adds XLA's time to as many cases as the budget allows, and returns the device that it ran on."""
        if time.monotonic() > self._deadline or not (baseline := nearest_baseline(winner.target, self._engine)):
            return None
        for member, times in cases.items():
            calls = [member.trial.calls[number] for number in working_calls(member.trial)]
            beside, ratios = OnBaseline(self._engine, member.trial, calls, baseline), list[float]()
            with stage(f"timing {times.id} on XLA"):
                while len(ratios) < _ROUNDS_BESIDE_XLA and time.monotonic() < self._deadline:
                    theirs = beside.seconds(STOPWATCH)
                    ours = self._engine.judge(member.trial, winner.target, STOPWATCH, winner.built[member]).timings
                    if not (theirs and ours):
                        break
                    ratios.append(theirs / sum(each["run_seconds"] for each in ours.values()))
            cases[member] = replace(times, xla_seconds=times.seconds * typical(ratios) if ratios else None)
        return baseline.device_name

    def _members(self, listings: Sequence[Listing]) -> list[Member]:
        members = [self._member(each) for each in self._guarded(listings)]
        failing = [each for each in members if each.start.verdict.is_failure]
        if mended := failing and self._with_workarounds(members, failing):
            members = mended
            names = ", ".join(sorted({name for each in members for name in each.start.rewrites}))
            self._notes.append(
                f"{failing[0].listing.id} fails as it is, so the search started with workarounds: {names}."
            )
        results = {
            each: each.listing.rules(self._setup).applied(each.listing.result_of(each.start)) for each in members
        }
        red = [each for each, result in results.items() if result.is_red and not result.fixed]
        if red or not any(each.is_timed for each in members):
            if failing := red or [each for each in members if each.start.verdict.is_failure]:
                raise NoStart([self._stored(each.listing, each.start) for each in failing])
            why = members[0].start.message or "it expects a refusal"
            raise UsageError(f"no case can be timed. {members[0].listing.id}: {why}")
        for member in members:
            if member.left_out:
                self._notes.append(
                    f"{member.listing.id} fails from the start at sizes that it does not list, so no config was judged "
                    f"there: {'; '.join(member.left_out)}. Add one to its dynamic= to see the failure."
                )
            if not member.is_timed:
                why = "a refusal" if member.trial.refusal else results[member].state
                self._notes.append(f"{member.listing.id} was not timed ({why}). It got no worse.")
            elif member.start.weak:
                self._notes.append(
                    f"{member.listing.id} passes only weakly, so a wrong config could pass too: {member.start.weakness}"
                )
        return members

    def _guarded(self, listings: Sequence[Listing]) -> Sequence[Listing]:
        """With no config named, `ship` mends what IREE gets wrong at other inputs, and so must a tuned one."""
        if self._setup.options.config:
            return listings
        target, used = listings[0].target, set[str]()
        mending = replace(target, config=target.config.then(Config(rewrites=mending_wrong_results())))
        for listing in (each for each in listings if not each.subject.refusal):
            with contextlib.suppress(StageError):  # a rewrite failed
                used.update(as_compiled(self._engine.trials.without_calls(listing.subject), mending).rewrites)
        if not used:
            return listings
        self._notes.append(
            f"The search started with workarounds without which other inputs may get wrong results: "
            f"{', '.join(sorted(used))}. --config default starts without them."
        )
        return [_with_rewrites(each, used) for each in listings]

    def _member(self, listing: Listing) -> Member:
        self._progress.began(f"judging {listing.id}")
        engine, subject, target = self._engine, listing.subject, listing.target
        # A flag can go wrong at a size that the case does not list, as a rewrite can.
        trial = engine.trials.of(subject, target.config.export, True, bool(subject.dynamic and not subject.refusal))
        if trial.artifact:
            raise UsageError(f"{listing.id} checks a binary that is built already, so there is nothing to tune in it")
        outcome, has_pieces, left_out = reached(engine.judge(trial, target)), listing.has_pieces(self._setup), []
        # Where a run would not try those sizes, a failure at one is no reason to give up the rest.
        while not any(each.is_extra for each in engine.trial(subject, target).calls):
            made = zip(trial.calls, outcome.calls, strict=False)
            if not (failed := [call for call, own in made if call.is_extra and own.verdict.is_failure]):
                break
            left_out += [", ".join(f"{name}={size}" for name, size in call.sizes.items()) for call in failed]
            trial = replace(trial, calls=tuple(call for call in trial.calls if call not in failed))
            outcome = reached(engine.judge(trial, target))
        outcome = reached(engine.with_pieces(trial, target, outcome)) if has_pieces else outcome
        return Member(listing, trial, outcome, has_pieces, tuple(dict.fromkeys(left_out)))

    def _with_workarounds(self, members: Sequence[Member], failing: Sequence[Member]) -> list[Member] | None:
        """The members again, if the workarounds that the failing ones call for mend one, and break none."""
        target = members[0].listing.target
        every = replace(target, config=target.config.then(BUILT_IN_CONFIGS[WORKAROUNDS]))
        used = {name for each in failing if each.trial.module for name in as_compiled(each.trial, every).rewrites}
        if not used - {name for each in failing for name in each.start.rewrites}:
            return None
        again = [self._member(_with_rewrites(each.listing, used)) for each in members]
        passed, passes = (
            {n for n, each in enumerate(of) if each.start.verdict is Verdict.PASS} for of in (members, again)
        )
        return again if passes > passed else None

    def _stored(self, listing: Listing, outcome: Outcome) -> tuple[Result, bool]:
        result, files = recorded(self._setup, listing, outcome)
        if result.failure:
            self._writer.write_files(result.failure, files)
        return result, "run.sh" in files

    def _reported(self, attempt: Attempt, refused: Refused | None) -> Attempt:
        if refused:
            listing = replace(refused.member.listing, target=refused.target)
            trial, outcome = refused.outcome.wrong_piece or (refused.member.trial, refused.outcome)
            conditions = conditions_of(self._engine, listing.id, listing.subject.case, refused.target, trial)
            failure, folder = Failure(conditions, outcome, trial, listing.subject.source()), folder_name(listing.id)
            needs_no_values = refused.fate is Fate.FAILED and outcome.stage is Stage.COMPILE
            self._writer.write_files(folder, reproducer_files(self._engine, failure, known=needs_no_values))
            problem = f"{refused.outcome.verdict} at {refused.outcome.stage}: {refused.outcome.message}"
            attempt = replace(attempt, id=listing.id, problem=problem, failure=folder)
        self._progress.ended(attempt)
        return attempt


def _with_rewrites(listing: Listing, names: Iterable[str]) -> Listing:
    config = listing.target.config.then(Config(WORKAROUNDS, rewrites=tuple(sorted(names))))
    return replace(listing, target=replace(listing.target, config=config))


def _name(member: Member) -> str:
    return without_target(member.listing.id, member.listing.target.name)
