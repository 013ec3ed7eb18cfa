"""A rules file and its lists: what they say about a case, and how a run brings the lists up to date."""

import contextlib
import fcntl
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from harness.core.config import Config
from harness.core.outcome import Outcome
from harness.core.result import Result
from harness.core.target import Device, Target
from harness.oracle.case_names import CaseOnTarget
from harness.oracle.failure_lists import (
    FailureList,
    FailureLists,
    ListKey,
    Seed,
    evidence,
    listed_name,
    record,
    was_tried,
)
from harness.oracle.known_issues import NO_RULE, CaseRules, ListedFailure, Rule, Versions, outcome_of
from harness.store.list_file import lists_path, read_lists, write_lists
from harness.store.rule_reader import read_rules
from harness.store.stored import RunFacts, StoredRun


@dataclass(frozen=True)
class KnownIssues:
    rules: Sequence[Rule] = ()
    lists: FailureLists = field(default_factory=dict)
    folder_name: str = ""

    @classmethod
    def load(cls, file: Path, devices: Iterable[str], configs: Iterable[str]) -> "KnownIssues":
        return cls(read_rules(file, devices, configs), read_lists(lists_path(file)), file.absolute().parent.name)

    def for_case(self, case: CaseOnTarget, versions: Versions, seed: int) -> CaseRules:
        rules = [rule for rule in self._naming(case, versions) if rule.has_reason]
        failures, stages = evidence(self.lists.get(ListKey.of(case, versions), {}), self._name(case), seed)
        # A rule that was edited has a new key. What was listed under it may then fail under any rule.
        keys = {rule.key for rule in rules} if failures else set()
        failures = {each if each.rule in keys else each._replace(rule=NO_RULE) for each in failures}
        return CaseRules(tuple(rule.under(case.target.config.name) for rule in rules), tuple(sorted(failures)), stages)

    def recognising(self, outcome: Outcome, target: Target, versions: Versions) -> list[Rule]:
        """The rules whose diagnostic this failure has, whatever its case is called."""
        rules = [rule for rule in self.rules if rule.has_reason and rule.names_target(target) and rule.is_for(versions)]
        return [rule for rule in rules if rule.recognises(outcome)]

    def _naming(self, case: CaseOnTarget, versions: Versions) -> list[Rule]:
        return [
            rule
            for rule in self.rules
            if rule.names_case(case.names) and rule.names_target(case.target) and rule.is_for(versions)
        ]

    def _name(self, case: CaseOnTarget) -> str:
        return listed_name(case.program(self.folder_name))

    def take_in(
        self, results: Iterable[tuple[CaseOnTarget, Result]], versions_of: Callable[[Target], Versions], seed: int
    ) -> list[str]:
        """Brings the lists in memory up to date. Returns lines that say what changed."""
        found: dict[tuple[ListKey, Seed], dict[str, set[ListedFailure]]] = defaultdict(lambda: defaultdict(set))
        for case, result in results:
            if was_tried(result):
                versions = versions_of(case.target)
                programs = found[ListKey.of(case, versions), seed if case.target.present else None]
                programs[self._name(case)] |= self._failures(case, outcome_of(result), versions)
        lines = []
        for (list_key, its_seed), programs in found.items():
            listed = self.lists.setdefault(list_key, {}).setdefault(its_seed, FailureList())
            tried_before = len(listed.tried)
            changes = record(listed, programs, {rule.key for rule in self.rules if rule.flaky})
            if changes or len(listed.tried) > tried_before:
                amounts = f"{len(listed.failing):,} failing of {len(listed.tried):,} tried"
                lines += [f"the list for {list_key} now has {amounts}", *(f"  {change}" for change in changes)]
        return lines

    def _failures(self, case: CaseOnTarget, outcome: Outcome, versions: Versions) -> set[ListedFailure]:
        """A failure is listed even if it has no rule yet, so that one counts as soon as it is written."""
        if not outcome.verdict.is_failure:
            return set()
        key = next((rule.key for rule in self._naming(case, versions) if rule.explains(outcome)), NO_RULE)
        return {ListedFailure(key, str(outcome.verdict), str(outcome.stage))}


def target_in(run: RunFacts, device: str, config: str, devices: Mapping[str, Device]) -> Target:
    """As much of a stored run's target as known issues look at."""
    name, _, card = device.partition(":")
    stored = run.devices.get(device, {})
    row = devices.get(name) or Device(name, str(stored.get("driver")), ())
    chip, description = (str(stored.get(key) or "") for key in ("chip", "description"))
    target = Target(row, int(card) if card else None, chip, description, stored.get("absence"))
    return replace(target, config=Config(config))


def update_lists(
    rules_file: Path,
    run: StoredRun,
    devices: Mapping[str, Device],
    configs: Iterable[str],
    versions_of: Callable[[Target], Versions] | None = None,
) -> list[str]:
    """Writes a run's results into the lists of a rules file, which must be theirs. Returns what changed.

    `versions_of` is for configs that have a compiler of their own, whose version the run does not hold.
    """
    results = [
        (CaseOnTarget(result.id, result.case, target_in(run, result.device, result.config, devices)), result)
        for result in run.results
    ]
    with _alone_in(rules_file.parent):
        known = KnownIssues.load(rules_file, devices, configs)
        changes = known.take_in(results, versions_of or (lambda _: run.versions), int(run.fields.get("seed") or 0))
        if changes:
            write_lists(lists_path(rules_file), known.lists, {rule.key: rule.reason for rule in known.rules})
    return changes


@contextlib.contextmanager
def _alone_in(folder: Path) -> Iterator[None]:
    """Shards that end at once take turns. The folder is what is locked, so that no lock file is left in it."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)
