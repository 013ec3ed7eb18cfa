"""Takes the programs that a test or a script runs, and has the engine judge them when it ends."""

import contextlib
import functools
import hashlib
import re
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from harness.core.errors import StageError, UsageError
from harness.core.outcome import Outcome, Stage, Verdict
from harness.core.recent import Recent
from harness.core.result import Result
from harness.core.target import Target
from harness.known_issues.shadowed import SHADOW_SUITE
from harness.run.baseline import least_workaround
from harness.run.listing import Listing
from harness.run.setup import Setup
from harness.run.verdicts import recorded
from harness.sources.guard import describe
from harness.sources.shadow.call_sites import Site, call_site, shown_line, site_lines
from harness.sources.shadow.uses import Sample, Use
from harness.sources.shadow.watching import watching
from harness.sources.subject import Subject
from harness.store.shadowed import LEFT_OUT, OBSTACLE, Shadowed

if TYPE_CHECKING:
    from harness.sources.shadow.jax_adapter import Program

_MOST_WAITING_BYTES, _MOST_USES = 2**28, 1024  # beyond these, judging does not wait for the test's end
_REMEMBERED, _LONGEST_REMEMBERED_LOG = 4096, 2**15
_MOST_OTHER_SITES = 8

KeepFiles = Callable[[str, dict[str, bytes]], None]  # takes a failure's folder


class Stopped(BaseException):
    """A live call has no results. Not an Exception, so that the user's own handlers let it through."""

    def __init__(self, result: Result) -> None:
        super().__init__(f"{result.target} cannot run {result.id}, and XLA does not stand in for it: {result.message}")
        self.result = result


@dataclass(eq=False)
class Caller:
    """A test or a script, with what has been found about its programs so far."""

    parent: str  # of its node id
    name: str
    file: Path
    rules_file: Path | None
    keep_files: KeepFiles
    calls: int = 0
    passed_over: int = 0
    waiting_bytes: int = 0
    uses: dict["Program", Use] = field(default_factory=dict)
    labels: dict[str, str] = field(default_factory=dict)  # by the program's digest
    results: dict[str, Result] = field(default_factory=dict)  # by id
    sites: dict[str, dict[Site, None]] = field(default_factory=dict)  # those that each result names, by its id


class Shadow:
    def __init__(self, setup: Setup, live: bool, most_calls: int | None = None, is_updating: bool = False) -> None:
        """For a baseline, the calls of a program that is red already are judged too, and its workaround is sought."""
        self._setup, self._engine, self._is_live = setup, setup.engine, live
        self._most_calls, self._is_updating = most_calls, is_updating
        self._caller: Caller | None = None
        self._calls_outside = 0
        self._lock = threading.RLock()  # a test may run JAX in several threads
        self._outcomes: Recent[tuple[Any, ...], Outcome] = Recent(_REMEMBERED)

    def watching(self) -> contextlib.AbstractContextManager[None]:
        return watching(self._observe)

    @functools.cached_property
    def live_target(self) -> Target | None:
        """If no device was named, it is the first that is present. The others are judged as usual."""
        if not self._is_live:
            return None
        setup = self._setup
        is_chosen = setup.options.device or len(setup.configs) > 1
        target = setup.only_target("a live run takes results") if is_chosen else setup.targets[0]
        if not target.present:
            raise UsageError(f"a live run needs its device, and {target.device_name} is absent: {target.absence}")
        return target

    def begin(self, caller: Caller) -> None:
        self._caller = caller

    def finish(self, node_id: str) -> tuple[Shadowed, list[Result]]:
        with self._lock:
            caller, self._caller = self._caller, None
            assert caller
            self._judge_waiting(caller)
        record = Shadowed(node_id, caller.calls, caller.passed_over, self._calls_outside)
        return record, _with_rules_for_the_whole_test(list(caller.results.values()))

    def _observe(self, program: Callable[[], "Program"], arguments: Sequence[Any], on_xla: Callable[[], Any]) -> Any:
        if (site := call_site()) is None:
            return on_xla()
        if (caller := self._caller) is None:
            self._calls_outside += 1
            return on_xla()
        # Copying waits for earlier programs, whose callbacks may come here too, so it is done without the lock.
        # It comes before the call, which may take the arguments for its results.
        called = program()
        with self._lock:
            use = self._use(caller, called)
            is_wanted = use.wants_next_call
        inputs = called.copies_of(arguments) if is_wanted or (self._is_live and not called.obstacle) else None
        ran, results = called.as_run_by(on_xla)
        with self._lock:
            if ran is not called:
                called, use, inputs = ran, self._use(caller, ran), None
            caller.calls += 1
            caller.uses[called] = use
            sample = use.count(site, inputs)
            if is_wanted and sample:
                caller.waiting_bytes += use.keep(sample)
            elif not use.obstacle:
                caller.passed_over += 1
            if self.live_target and not called.computes_nothing:
                results = self._live(results, caller, use, sample, self.live_target)
            if caller.waiting_bytes > _MOST_WAITING_BYTES or len(caller.uses) >= _MOST_USES:
                self._judge_waiting(caller)
        return results

    def _use(self, caller: Caller, program: "Program") -> Use:
        return caller.uses.get(program) or caller.uses.setdefault(program, Use(program, self._most_calls))

    def _live(self, results: Any, caller: Caller, use: Use, sample: Sample | None, target: Target) -> Any:
        from harness.sources.shadow.jax_adapter import unnoticed  # imports JAX

        try:
            with unnoticed():
                export = use.export_with([sample]) if sample else use.export()
                trial = self._engine.trial(subject := Subject(caller.name, export), target)
                self._engine.trials.forget(subject)
                outputs = self._engine.outputs(trial, target)
            return use.program.in_place_of(results, outputs)
        except StageError as error:
            use.stop(sample, error.outcome)
        raise Stopped(caller.results[self._judge(caller, [use])[use][target].id])

    def _judge_waiting(self, caller: Caller) -> None:
        if waiting := [use for use in caller.uses.values() if use.is_waiting]:
            self._judge(caller, waiting)
        caller.waiting_bytes = 0
        if len(caller.uses) >= _MOST_USES:
            caller.uses.clear()

    def _judge(self, caller: Caller, uses: Sequence[Use]) -> dict[Use, dict[Target, Listing]]:
        from harness.sources.shadow.jax_adapter import unnoticed  # imports JAX

        rules_file, listings = caller.rules_file, {}
        with unnoticed():
            subjects = {use: self._subject(caller, use) for use in uses}
            for position, (use, subject) in enumerate(subjects.items()):
                listings[use] = {
                    each: Listing(caller.parent, subject, each, rules_file) for each in self._setup.targets
                }
                for listing in listings[use].values():
                    self._record(caller, use, listing, self._upcoming(subjects, uses[position + 1 :], listing.target))
        self._engine.forget(subjects.values())
        for use in uses:
            use.forget_judged()
        return listings

    def _subject(self, caller: Caller, use: Use) -> Subject:
        """Its label follows from the program's name and types, which outlast a change to JAX or to a constant."""
        program = use.program
        tags = {"suite": SHADOW_SUITE, "group": program.name, **({OBSTACLE: "capture"} if program.obstacle else {})}
        tags |= {LEFT_OUT: "callbacks"} if program.lacks_callbacks else {}
        subject = Subject(caller.name, use.export(), tags=tags)
        module = self._engine.trials.export(subject).trial.module
        digest = _digest(module or f"{program.name} {program.signature} {use.obstacle}")[:16]
        if digest not in caller.labels:
            name = re.sub(r"\W+", "", program.name)
            label = f"{name}_{_digest(program.signature)[:6]}"
            alike = sum(each.partition(".")[0] == label for each in caller.labels.values())
            caller.labels[digest] = f"{label}.{alike + 1}" if alike else label
        variant = {"program": digest, "arguments": use.arguments_digest().hex()[:8]}
        return replace(subject, label=caller.labels[digest], variant=variant)

    def _upcoming(self, subjects: dict[Use, Subject], later: Sequence[Use], target: Target) -> Iterator[Subject]:
        return (subjects[use] for use in later if self._remembered(use, subjects[use], target) is None)

    def _record(self, caller: Caller, use: Use, listing: Listing, upcoming: Iterator[Subject]) -> None:
        """A program has one result for each test and target, however many times JAX compiled it: the worst."""
        started, earlier = time.perf_counter(), caller.results.get(listing.id)
        # A known failure of one call says nothing of the next.
        goes_on = earlier and earlier.stage.needs_device and (earlier.known or self._is_updating)
        if earlier and earlier.verdict.is_failure and not goes_on:
            caller.results[listing.id] = _with_other_sites(earlier, use, caller)
            return
        try:
            outcome = self._outcome(use, listing.subject, listing.target, upcoming)
            if use.stopped_by and listing.target is self.live_target and not outcome.verdict.is_failure:
                outcome = use.stopped_by
            result, files = recorded(self._setup, listing, outcome)
            if self._is_updating and outcome.verdict.is_failure and not result.known:
                result = replace(result, workaround=least_workaround(self._setup, listing))
        except Exception as error:  # it is to cost one program, not the run
            outcome = Outcome(Verdict.ERROR, Stage.EXPORT, f"an error in the harness, not IREE: {describe(error)}")
            result, files = listing.result_of(outcome), {}
        if earlier and _badness(earlier) >= _badness(result):
            result = replace(earlier, findings=(*earlier.findings, *result.findings))
        elif not result.verdict.is_success:
            result = replace(result, findings=(*result.findings, *(earlier.findings if earlier else ())))
            if result.failure:
                caller.keep_files(result.failure, files)
            site = use.site_of(outcome.call)
            caller.sites[result.id] = {shown_line(site, str(caller.file)): None}
            result = replace(result, place=_joined(result.place, site_lines(site, str(caller.file))))
            result = _with_other_sites(result, use, caller)
        seconds = time.perf_counter() - started + (earlier.seconds if earlier else 0)
        caller.results[listing.id] = replace(result, seconds=round(seconds, 4))

    def _outcome(self, use: Use, subject: Subject, target: Target, upcoming: Iterator[Subject]) -> Outcome:
        if outcome := self._remembered(use, subject, target):
            return outcome
        outcome = self._engine.judge_subject(subject, target, upcoming)
        # A failure at a call is found again each time: it comes with that call's values.
        if outcome.call is None and len(outcome.log) <= _LONGEST_REMEMBERED_LOG and not outcome.lost_its_device:
            arguments = b"" if outcome.stage is Stage.COMPILE else use.arguments_digest()
            self._outcomes.put((subject.variant["program"], target.name, arguments), replace(outcome, artifact=None))
        return outcome

    def _remembered(self, use: Use, subject: Subject, target: Target) -> Outcome | None:
        """What another test found for the same arguments, or for any if the program got no further than its compile."""
        key = (subject.variant["program"], target.name)
        return self._outcomes.get((*key, b"")) or self._outcomes.get((*key, use.arguments_digest()))


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def _badness(result: Result) -> tuple[bool, bool, bool, bool, float]:
    """A pass that shows something outweighs a weak one."""
    is_failure = result.verdict.is_failure
    return (
        is_failure and not result.known,
        is_failure,
        result.verdict is Verdict.SKIPPED,
        not result.weak,
        result.margin or 0.0,
    )


def _joined(inside: Sequence[str], call: Sequence[str]) -> tuple[str, ...]:
    """The lines inside the program, if they are the user's, and then those that called it."""
    return (*inside, *(f"called {line}" if inside and not number else line for number, line in enumerate(call)))


def _with_other_sites(result: Result, use: Use, caller: Caller) -> Result:
    """A program that does not compile is in the way wherever it is called."""
    if result.stage not in (Stage.EXPORT, Stage.COMPILE):
        return result
    named = caller.sites[result.id]
    lines: list[str] = []
    for site in use.sites:
        if (line := shown_line(site, str(caller.file))) not in named and len(named) <= _MOST_OTHER_SITES:
            named[line] = None
            lines += site_lines(line, str(caller.file))
    return replace(result, place=(*result.place, *(f"also {line}" for line in lines)))


def _with_rules_for_the_whole_test(results: list[Result]) -> list[Result]:
    """A strict rule names a test, most of whose programs pass. It is fixed, and once, if none fails as it says.

    A failure that is red may be the rule's, and only lack a place on its list.
    """
    red = {result.target for result in results if result.verdict.is_failure and not result.known}
    settled = {(result.rule, result.target) for result in results if result.known}
    for position, result in enumerate(results):
        if result.fixed and (result.target in red or (result.rule, result.target) in settled):
            results[position] = replace(result, fixed=False, rule=None, reason=None, link=None)
        elif result.fixed:
            settled.add((result.rule, result.target))
    return results
