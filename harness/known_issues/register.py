"""A rules file and its lists: what they say about a case, and how a run brings the lists up to date."""

import contextlib
import fcntl
import os
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path

from harness.core.config import Config
from harness.core.outcome import Kind, Outcome, Stage, Verdict
from harness.core.result import Result
from harness.core.target import Device, Target
from harness.known_issues.case_names import CaseOnTarget
from harness.known_issues.excusing import CaseRules, ListedFailure
from harness.known_issues.failure_lists import (
    FailureList,
    FailureLists,
    ListKey,
    Seed,
    each_list,
    evidence,
    evidence_elsewhere,
    fingerprint,
    listed_name,
    record,
    shadowed_evidence,
    was_judged,
    was_tried,
)
from harness.known_issues.list_file import lists_path, read_lists, write_lists
from harness.known_issues.rule_reader import read_rules
from harness.known_issues.rule_updates import CollectedCase, Untried
from harness.known_issues.rules import NO_RULE, Rule, RuleIndex, Versions, describing
from harness.known_issues.shadowed import SHADOW_SUITE, is_for_programs, program_of
from harness.store.stored import RunFacts, StoredRun


@dataclass(frozen=True)
class KnownIssues:
    rules: Sequence[Rule] = ()
    lists: FailureLists = field(default_factory=dict)
    folder_name: str = ""

    @classmethod
    def load(cls, file: Path, devices: Iterable[str], configs: Iterable[str]) -> "KnownIssues":
        return cls(read_rules(file, devices, configs), read_lists(lists_path(file)), file.absolute().parent.name)

    @cached_property
    def _index(self) -> RuleIndex:
        return RuleIndex(self.rules)

    @cached_property
    def _keys(self) -> set[str]:
        return {rule.key for rule in self.rules}

    @cached_property
    def _rules_of_programs(self) -> dict[str, set[str]]:
        """The keys of the rules under which each shadowed program is listed."""
        keys: dict[str, set[str]] = defaultdict(set)
        for list_key, _, listed in each_list(self.lists):
            for name, failures in listed.failing.items() if list_key.suite == SHADOW_SUITE else ():
                keys[program_of(name)] |= {each.rule for each in failures}
        return keys

    def for_case(self, case: CaseOnTarget, versions: Versions, seed: int) -> CaseRules:
        rules = [rule for rule in self.naming(case, versions) if rule.has_reason]
        list_key, name = ListKey.of(case, versions), self._name(case)
        own, program = self.lists.get(list_key, {}), case.shadowed
        failures, stages = shadowed_evidence(own, program) if program else evidence(own, name, seed)
        can_mismatch = any(Verdict.MISMATCH in rule.verdict for rule in rules)
        elsewhere = evidence_elsewhere(self.lists, list_key, name, seed) if can_mismatch else set()
        return CaseRules(
            tuple(rule.under(case.target.config.name) for rule in rules),
            _under_todays_rules(failures, {rule.key for rule in rules}),
            stages,
            _under_todays_rules(elsewhere, self._keys),
            was_judged=program is not None and was_judged(self.lists, program),
        )

    def recognising(self, outcome: Outcome, target: Target, versions: Versions) -> list[Rule]:
        """The rules whose diagnostic this failure has, whatever its case is called."""
        rules = [rule for rule in self.rules if rule.has_reason and rule.names_target(target) and rule.is_for(versions)]
        return [rule for rule in rules if rule.recognises(outcome)]

    def naming(self, case: CaseOnTarget, versions: Versions) -> list[Rule]:
        rules = self._index.naming(case.names)
        if case.shadowed:  # its label changes with its place among a test's programs of that name
            keys = self._rules_of_programs.get(listed_name(case.shadowed.name), ())
            listing_it = [rule for rule in self.rules if rule.key in keys] if keys else []
            rules += [rule for rule in listing_it if is_for_programs(rule) and rule not in rules]
        return [rule for rule in rules if rule.names_target(case.target) and rule.is_for(versions)]

    def _name(self, case: CaseOnTarget) -> str:
        return listed_name(case.program(self.folder_name))

    def not_tried_again(self, cases: Sequence[CollectedCase], versions: Versions, seed: int) -> list[Untried]:
        """The listed failures that a run did not try in the way that they fail."""
        programs: dict[tuple[str, str], list[CollectedCase]] = defaultdict(list)
        for case in cases:
            programs[case.suite, self._name(case)].append(case)
        collected = {(suite, _file_of(name)) for suite, name in programs}
        untried = []
        for list_key, its_seed, listed in each_list(self.lists):
            for name, failures in listed.failing.items():
                own = programs.get((list_key.suite, name), [])
                if not own and (list_key.suite, _file_of(name)) in collected:
                    continue  # it was deleted or renamed
                names = own[0].names if own else ()
                again = [case for case in own if _is_rerun(case, ListKey.of(case, versions), list_key, its_seed)]
                for failure in _under_todays_rules(failures, self._keys):
                    is_alike = its_seed == seed or not Stage(failure.stage).needs_device
                    if not (is_alike and any(case.has_pieces or failure.kind != Kind.PIECE for case in again)):
                        untried.append(Untried(name, names, failure, _conditions(list_key, its_seed, failure)))
        return untried

    def take_in(
        self,
        results: Iterable[tuple[CaseOnTarget, Result]],
        versions_of: Callable[[Target], Versions],
        seed: int,
        in_pieces: Collection[str] = (),
    ) -> list[str]:
        """Brings the lists in memory up to date. Returns lines that say what changed."""
        found: dict[tuple[ListKey, Seed], dict[str, set[ListedFailure]]] = defaultdict(lambda: defaultdict(set))
        cut: dict[ListKey, set[str]] = defaultdict(set)
        met: dict[tuple[ListKey, Seed], set[str]] = defaultdict(set)  # names that have no failures of their own
        for case, result in results:
            versions = versions_of(case.target)
            list_key, name, program = ListKey.of(case, versions), self._name(case), case.shadowed
            where = (list_key, seed if case.target.present else None)
            if was_tried(result) and result.kind is not Kind.UNCAPTURED:
                failures = self._failures(case, result, versions)
                for each, own in program.by_name(failures).items() if program else ():
                    found[where][listed_name(each)] |= own
                if program:
                    met[where].add(program.lasting_name)
                else:
                    found[where][name] |= failures
                if result.id in in_pieces:
                    cut[list_key].add(name)
            elif program and not result.lost_its_device:
                met[where].add(program.name)
        lines = []
        for where in {**found, **met}:
            list_key, its_seed = where
            listed = self.lists.setdefault(list_key, {}).setdefault(its_seed, FailureList())
            tried_before, is_shadowed = len(listed.tried), list_key.suite == SHADOW_SUITE
            programs = _without_idle_calls(found[where], listed) if is_shadowed else found[where]
            changes = record(listed, programs, {rule.key for rule in self.rules if rule.flaky}, cut[list_key])
            listed.tried.update(fingerprint(listed_name(each)) for each in met[where])
            if changes or len(listed.tried) > tried_before:
                amounts = f"{len(listed.failing):,} failing"
                amounts += "" if is_shadowed else f" of {len(listed.tried):,} tried"
                lines += [f"the list for {list_key} now has {amounts}", *(f"  {change}" for change in changes)]
        return lines

    def write_lists(self, rules_file: Path) -> None:
        write_lists(lists_path(rules_file), self.lists, {rule.key: rule.reason for rule in self.rules})

    def _failures(self, case: CaseOnTarget, result: Result, versions: Versions) -> set[ListedFailure]:
        """A failure is listed even if it has no rule yet, so that one counts as soon as it is written."""
        findings = result.findings if result.verdict.is_failure else ()
        rules = self.naming(case, versions) if findings else []
        return {
            ListedFailure.of(next((rule.key for rule in describing(rules, each, findings)), NO_RULE), each)
            for each in findings
        }


def _without_idle_calls(found: Mapping[str, set[ListedFailure]], listed: FailureList) -> dict[str, set[ListedFailure]]:
    """Arguments on which a program passed are worth a place in the list only if it fails on others."""
    failing = {program_of(name) for name in (*listed.failing, *(name for name in found if found[name]))}
    return {name: each for name, each in found.items() if name == program_of(name) or program_of(name) in failing}


def _under_todays_rules(failures: Iterable[ListedFailure], keys: Collection[str]) -> tuple[ListedFailure, ...]:
    """A rule that was edited has a new key. What was listed under it may then fail under any rule."""
    return tuple(sorted({each if each.rule in keys else each._replace(rule=NO_RULE) for each in failures}))


def _file_of(program: str) -> str:
    """Empty for the program of a suite."""
    return program.rpartition("::")[0]


def _is_rerun(case: CollectedCase, now: ListKey, then: ListKey, seed_then: Seed) -> bool:
    """A later release takes the place of an earlier one, and a card that of its absence."""
    is_same_hardware = now.hardware == then.hardware or seed_then is None
    return case.result is not None and was_tried(case.result) and now.target == then.target and is_same_hardware


def _conditions(list_key: ListKey, seed: Seed, failure: ListedFailure) -> str:
    options = [f"--input-seed {seed}"] * bool(seed) + ["--piecewise"] * (failure.kind == Kind.PIECE)
    return str(list_key) + (f", with {' '.join(options)}" if options else "")


def target_in(run: RunFacts, device: str, config: str, devices: Mapping[str, Device]) -> Target:
    """As much of a stored run's target as known issues look at."""
    name, _, card = device.partition(":")
    stored = run.devices.get(device, {})
    row = devices.get(name) or Device(name, str(stored.get("driver")), ())
    chip, description = (str(stored.get(key) or "") for key in ("chip", "description"))
    target = Target(row, int(card) if card else None, chip, description, stored.get("absence"))
    return replace(target, config=Config(config))


def cases_in(run: StoredRun, devices: Mapping[str, Device]) -> list[tuple[CaseOnTarget, Result]]:
    target = cache(lambda device, config: target_in(run, device, config, devices))
    return [
        (CaseOnTarget.of(each.id, each.case, target(each.device, each.config), each.tags, each.variant), each)
        for each in run.results
    ]


def update_lists(
    rules_file: Path,
    run: StoredRun,
    devices: Mapping[str, Device],
    configs: Iterable[str],
    versions_of: Callable[[Target], Versions] | None = None,
    in_pieces: Collection[str] = (),
) -> list[str]:
    """Writes a run's results into the lists of a rules file, which must be theirs. Returns what changed.

    `versions_of` is for configs that have a compiler of their own, whose version the run does not hold.
    `in_pieces` are the ids of the results whose pieces were checked too.
    """
    results = cases_in(run, devices)
    with alone_in(rules_file.parent):
        known = KnownIssues.load(rules_file, devices, configs)
        seed = int(run.record.seed or 0)
        changes = known.take_in(results, versions_of or (lambda _: run.versions), seed, in_pieces)
        if changes:
            known.write_lists(rules_file)
    return changes


@contextlib.contextmanager
def alone_in(folder: Path) -> Iterator[None]:
    """Shards that end at once take turns. The folder is what is locked, so that no lock file is left in it."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)
