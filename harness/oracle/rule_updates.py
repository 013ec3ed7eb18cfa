"""What a run says about a file of known issues: which rules are fixed, and which are missing."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from harness.core.config import DEFAULT_CONFIG
from harness.core.outcome import Outcome, Stage, Verdict
from harness.core.result import Result
from harness.core.signature import normalise
from harness.core.target import Device
from harness.oracle.case_names import CaseOnTarget
from harness.oracle.known_issues import Rule, Versions, outcome_of

_PLACEHOLDERS = re.compile(r"(?<![A-Za-z])(?:N|PATH|(?:tensor|vector|memref)(?![.]\w))(?![A-Za-z])|(?<!\w)_(?!\w)")
_ENOUGH_OF_A_MESSAGE = 60


@dataclass(frozen=True)
class CollectedCase(CaseOnTarget):
    """It may not have been run."""

    applies: bool = True  # False if the case is only for other devices
    result: Result | None = None

    @property
    def outcome(self) -> Outcome | None:
        return outcome_of(self.result) if self.result else None

    def is_named_by(self, rule: Rule) -> bool:
        return self.applies and rule.names_target(self.target) and rule.names_case(self.names)

    def is_explained_by(self, rule: Rule) -> bool:
        return self.outcome is not None and rule.explains(self.outcome) and self.is_named_by(rule)


@dataclass(frozen=True)
class Scope:
    """What a rule could name, and how much of that the run saw."""

    cases: Sequence[CollectedCase]
    devices: Mapping[str, Device]  # every one that has a row
    may_be_elsewhere: Callable[[str], bool]  # whether a case pattern could match in a file that was not collected
    versions: Versions


@dataclass
class Update:
    fixed: list[Rule] = field(default_factory=list)
    proposed: list[Rule] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def plan_update(rules: Sequence[Rule], scope: Scope) -> Update:
    update = Update()
    current = [rule for rule in rules if rule.is_for(scope.versions)]
    for rule in current:
        _review(rule, scope, update)
    update.notes += [
        f"{rule.title} does not count until it has a reason"
        for rule in current
        if not rule.has_reason and rule not in update.fixed
    ]
    # The default comes first: its rules serve every config.
    for config in sorted(
        {case.target.config.name for case in scope.cases}, key=lambda name: (name != DEFAULT_CONFIG, name)
    ):
        cases = [case for case in scope.cases if case.target.config.name == config]
        update.proposed += [_propose(cluster, cases) for cluster in _unexplained(cases, current + update.proposed)]
    return update


def _unexplained(cases: Sequence[CollectedCase], rules: Sequence[Rule]) -> list[list[CollectedCase]]:
    """The failures that have no rule, by cause."""
    clusters = defaultdict(list)
    for case in cases:
        outcome = case.outcome
        if outcome and case.result and case.result.failure and not any(map(case.is_explained_by, rules)):
            # Wrong numbers all read alike, whatever their cause, so those of two cases are kept apart.
            clusters[outcome.signature, case.names[1] if outcome.verdict is Verdict.MISMATCH else ""].append(case)
    return [clusters[cause] for cause in sorted(clusters)]


def _review(rule: Rule, scope: Scope, update: Update) -> None:
    named = [case for case in scope.cases if case.is_named_by(rule)]
    passed = [case for case in named if case.outcome and rule.is_disproved_by(case.outcome)]
    if news := [case for case in passed if rule.under(case.target.config.name).strict]:
        if any(case.result and case.result.verdict.is_failure for case in named):
            update.notes.append(
                f"kept {rule.title}: {news[0].id} passes, but others that it names still fail; narrow it"
            )
        elif len(passed) < len(named) or any(map(scope.may_be_elsewhere, rule.case)) or _has_idle_targets(rule, scope):
            update.notes.append(f"kept {rule.title}: {news[0].id} passes, but others that it names were not run")
        else:
            update.fixed.append(rule)
    for pattern in rule.case:
        alone = replace(rule, case=(pattern,))
        if not scope.may_be_elsewhere(pattern) and not any(alone.names_case(case.names) for case in scope.cases):
            update.notes.append(f"{alone.title} matches no case")


def _has_idle_targets(rule: Rule, scope: Scope) -> bool:
    """A rule that names no device claims a failure on any, so the devices of this run can disprove it."""
    targets = {case.target for case in scope.cases}
    devices = {name for name, row in scope.devices.items() if rule.names_device(name, row.control)}
    devices |= {name for name in rule.device if ":" in name}
    devices -= {name for target in targets for name in (target.device_name, target.device.name)}
    narrowed = [
        *(replace(rule, config=(pattern,)) for pattern in rule.config),
        *(replace(rule, chip=(pattern,)) for pattern in rule.chip),
        *(replace(rule, driver=(pattern,)) for pattern in rule.driver),
    ]
    return ("*" not in rule.device and bool(devices)) or not all(
        any(part.names_target(target) and part.under(target.config.name).strict for target in targets)
        for part in narrowed
    )


def _propose(cluster: Sequence[CollectedCase], under_its_config: Sequence[CollectedCase]) -> Rule:
    outcomes = [case.outcome for case in cluster if case.outcome]
    devices = {case.target.device_name for case in cluster}
    others = [case for case in under_its_config if case.applies and case.target.device_name in devices]
    config = cluster[0].target.config.name
    return Rule(
        case=tuple(sorted(set(_widest_names(cluster, others)))),
        device=tuple(sorted(devices)),
        config=() if config == DEFAULT_CONFIG else (config,),
        stage=(str(outcomes[0].stage),),
        verdict=(str(outcomes[0].verdict),),
        message=_message_pattern([outcome.message for outcome in outcomes]),
        fault="jax" if outcomes[0].stage in (Stage.EXPORT, Stage.REFERENCE) else Rule.fault,
        reason="",
    )


def as_table(proposed: Rule) -> dict[str, Any]:
    """As one would write it in the file."""
    table = {
        key: getattr(proposed, key) for key in ("case", "device", "config", "stage", "verdict", "message", "fault")
    }
    table = {key: value for key, value in table.items() if value != getattr(Rule, key, None)}
    lists = {
        key: value[0] if len(value) == 1 else list(value) for key, value in table.items() if isinstance(value, tuple)
    }
    return {**table, **lists, "reason": ""}


def _widest_names(cluster: Sequence[CollectedCase], on_its_devices: Sequence[CollectedCase]) -> Iterator[str]:
    """For each case, its first name that nothing outside the cluster has: a pass there would count as fixed."""
    members = {case.id for case in cluster}
    taken = {name for case in on_its_devices if case.id not in members for name in case.names}
    for case in cluster:
        yield next((name for name in case.names if name not in taken), case.id)


def _message_pattern(messages: Sequence[str]) -> str:
    """The words of their common signature, with anything allowed where it has left something out."""
    pattern = ""
    for piece in _PLACEHOLDERS.split(normalise(messages[0])):
        words = re.sub(r"([^\w\s.,:;=<>'\"#%@!/-])", r"\\\1", piece.strip(" :,=(<"))
        longer = f"{pattern}.*{words}" if pattern else words
        if len(re.findall(r"[A-Za-z]", piece)) >= 5 and all(re.search(longer, message) for message in messages):
            pattern = longer
        if len(pattern) >= _ENOUGH_OF_A_MESSAGE:
            break
    return pattern
