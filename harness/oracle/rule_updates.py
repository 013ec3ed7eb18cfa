"""What a run says about a file of known issues: which rules are fixed, and which are missing."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from harness.core.outcome import Outcome, Stage, Verdict
from harness.core.result import Result
from harness.core.signature import normalise
from harness.oracle.known_issues import Rule

_PLACEHOLDERS = re.compile(r"(?<![A-Za-z])(?:N|PATH|(?:tensor|vector|memref)(?![.]\w))(?![A-Za-z])|(?<!\w)_(?!\w)")
_ENOUGH_OF_A_MESSAGE = 60


@dataclass(frozen=True)
class CollectedCase:
    """A case on a device. It was collected, and may not have been run."""

    id: str
    device: str
    applies: bool  # False if the case is only for other devices
    names: Sequence[str]  # as CaseItem.names has them
    path: str
    rules_file: str
    result: Result | None = None

    @property
    def outcome(self) -> Outcome | None:
        return Outcome(self.result.verdict, self.result.stage, self.result.message) if self.result else None

    def is_named_by(self, rule: Rule) -> bool:
        return self.applies and rule.names_device(self.device) and rule.names_case(self.names)


@dataclass(frozen=True)
class Scope:
    """What a rule could name, and how much of that the run saw."""

    entries: Sequence[CollectedCase]
    devices: Collection[str]  # every one that has a row
    may_be_elsewhere: Callable[[str], bool]  # whether a case pattern could match in a file that was not collected
    iree: str
    jax: str


@dataclass
class Update:
    fixed: list[Rule] = field(default_factory=list)
    proposed: list[dict[str, Any]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def title(rule: Rule) -> str:
    cases = ", ".join(rule.case[:3]) + (", ..." if len(rule.case) > 3 else "")
    return f"the rule for {cases}" + ("" if rule.device == ("*",) else f" on {', '.join(rule.device)}")


def plan_update(rules: Sequence[Rule], scope: Scope) -> Update:
    update = Update()
    current = [rule for rule in rules if replace(rule, reason="any").in_force(scope.iree, scope.jax)]
    for rule in current:
        _review(rule, scope, update)
    update.notes += [
        f"{title(rule)} does not count until it has a reason"
        for rule in current
        if not rule.reason.strip() and rule not in update.fixed
    ]
    clusters: dict[tuple[str, str], list[CollectedCase]] = defaultdict(list)
    for entry in scope.entries:
        outcome = entry.outcome
        if not (entry.result and entry.result.failure and outcome):
            continue
        if not any(rule.explains(outcome) and entry.is_named_by(rule) for rule in current):
            # Wrong numbers all read alike, whatever their cause, so those of two cases are kept apart.
            clusters[outcome.signature, entry.names[3] if outcome.verdict is Verdict.MISMATCH else ""].append(entry)
    update.proposed = [_propose(cluster, scope.entries) for _, cluster in sorted(clusters.items())]
    return update


def _review(rule: Rule, scope: Scope, update: Update) -> None:
    named = [entry for entry in scope.entries if entry.is_named_by(rule)]
    is_seen_whole = not any(map(scope.may_be_elsewhere, rule.case))
    passed = [entry for entry in named if entry.outcome and rule.is_disproved_by(entry.outcome)]
    # A rule that names no device claims a failure on any, so the devices of this run can disprove it.
    wanted = {*filter(rule.names_device, scope.devices), *(name for name in rule.device if ":" in name)}
    run = {name for entry in scope.entries for name in (entry.device, entry.device.partition(":")[0])}
    idle = "*" not in rule.device and wanted - run
    if passed and len(passed) == len(named) and is_seen_whole and not idle:
        update.fixed.append(rule)
    elif passed:
        rest = [entry for entry in named if entry not in passed]
        why = "others that it names were not run"
        if any(entry.result and entry.result.verdict.is_failure for entry in rest):
            why = "others that it names still fail; narrow it"
        update.notes.append(f"kept {title(rule)}: {passed[0].id} passes, but {why}")
    for pattern in rule.case:
        alone = replace(rule, case=(pattern,))
        if not scope.may_be_elsewhere(pattern) and not any(alone.names_case(entry.names) for entry in scope.entries):
            update.notes.append(f"{title(alone)} matches no case")


def _propose(cluster: Sequence[CollectedCase], entries: Sequence[CollectedCase]) -> dict[str, Any]:
    outcomes = [entry.outcome for entry in cluster if entry.outcome]
    devices = list(dict.fromkeys(entry.device for entry in cluster))
    cases = list(
        dict.fromkeys(_widest_names(cluster, [entry for entry in entries if entry.applies and entry.device in devices]))
    )
    rule = {
        "case": cases[0] if len(cases) == 1 else sorted(cases),
        "device": devices[0] if len(devices) == 1 else sorted(devices),
        "stage": str(outcomes[0].stage),
        "verdict": str(outcomes[0].verdict),
        "message": _message_pattern([outcome.message for outcome in outcomes]),
        "fault": "jax" if outcomes[0].stage in (Stage.EXPORT, Stage.REFERENCE) else "",
    }
    return {**{key: value for key, value in rule.items() if value}, "reason": ""}


def _widest_names(cluster: Sequence[CollectedCase], on_its_devices: Sequence[CollectedCase]) -> Iterator[str]:
    """For each entry, its first name that nothing outside the cluster has: a pass there would count as fixed."""
    members = {entry.id for entry in cluster}
    taken = {name for entry in on_its_devices if entry.id not in members for name in entry.names}
    for entry in cluster:
        case, variant, item, *qualified = entry.names
        choices = (case, qualified[0], variant, qualified[1], item, *qualified[2:])
        yield next((name for name in choices if name not in taken), entry.id)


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
