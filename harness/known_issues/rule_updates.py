"""What a run says about a file of known issues: which rules are fixed, and which are missing."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from harness.core.config import DEFAULT_CONFIG
from harness.core.outcome import Finding, Kind, Verdict
from harness.core.result import Result
from harness.core.target import Device, Target
from harness.known_issues.case_names import CaseOnTarget
from harness.known_issues.drafting import cause_of, drafted, without_a_rule
from harness.known_issues.excusing import ListedFailure
from harness.known_issues.rules import NO_RULE, Rule, RuleIndex, Versions, has_wildcard


@dataclass(frozen=True)
class CollectedCase(CaseOnTarget):
    """It may not have been run."""

    applies: bool = True  # False if the case is only for other devices
    result: Result | None = None
    has_pieces: bool = False  # whether its pieces were checked too

    @property
    def findings(self) -> Sequence[Finding]:
        has_failed = self.result and self.result.verdict.is_failure and not self.result.lost_its_device
        return self.result.findings if self.result and has_failed else ()

    def disproves(self, rule: Rule) -> bool:
        is_tried = self.has_pieces or rule.kind != (Kind.PIECE,)
        return self.result is not None and is_tried and rule.is_disproved_by(self.result)

    def rules_in(self, index: RuleIndex) -> list[Rule]:
        return [rule for rule in index.naming(self.names) if self.applies and rule.names_target(self.target)]


class Untried(NamedTuple):
    """A listed failure, under conditions that the run did not repeat."""

    program: str
    names: Sequence[str]  # as rules know it; none if the run did not collect it
    failure: ListedFailure
    conditions: str


@dataclass(frozen=True)
class Scope:
    """What a rule could name, and how much of that the run saw."""

    cases: Sequence[CollectedCase]
    devices: Mapping[str, Device]  # every one that has a row
    may_be_elsewhere: Callable[[str], bool]  # whether a case pattern could match in a file that was not collected
    versions: Versions
    untried: Sequence[Untried] = ()


@dataclass
class Update:
    fixed: list[Rule] = field(default_factory=list)
    proposed: list[Rule] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


_Failing = tuple[CollectedCase, Finding]


def plan_update(rules: Sequence[Rule], scope: Scope) -> Update:
    current = list(dict.fromkeys(rule for rule in rules if rule.is_for(scope.versions)))
    index, update = RuleIndex(current), Update()
    _review(current, index, scope, update)
    fixed = set(update.fixed)
    update.notes += _idle_patterns(current, scope)
    update.notes += [
        f"{rule.title} does not count until it has a reason"
        for rule in current
        if not rule.has_reason and rule not in fixed
    ]
    # The default comes first: its rules serve every config.
    for config in sorted(
        {case.target.config.name for case in scope.cases}, key=lambda name: (name != DEFAULT_CONFIG, name)
    ):
        cases = [case for case in scope.cases if case.target.config.name == config and case.applies]
        bearers = Counter((case.target.device_name, name) for case in cases for name in set(case.names))
        proposed = [_propose(cluster, bearers) for cluster in _unexplained(cases, index)]
        index.add(proposed)
        update.proposed += proposed
    return update


def _unexplained(cases: Sequence[CollectedCase], index: RuleIndex) -> list[list[_Failing]]:
    """The findings that have no rule, by cause."""
    clusters = defaultdict(list)
    for case in (each for each in cases if each.result and each.result.failure):
        for finding in without_a_rule(case.findings, case.rules_in(index)):
            # Wrong numbers all read alike, whatever their cause, so those of two cases are kept apart.
            owner = case.names[1] if finding.verdict is Verdict.MISMATCH else ""
            clusters[*cause_of(finding), owner].append((case, finding))
    return [clusters[cause] for cause in sorted(clusters)]


def _review(rules: Sequence[Rule], index: RuleIndex, scope: Scope, update: Update) -> None:
    named: dict[Rule, list[CollectedCase]] = defaultdict(list)
    for case in scope.cases:
        for rule in case.rules_in(index):
            named[rule].append(case)
    untried: dict[str, Untried] = {}
    for each in scope.untried:
        untried.setdefault(each.failure.rule, each)
        for rule in index.naming(each.names) if each.failure.rule == NO_RULE else ():
            if each.failure.stage in rule.stage:
                untried.setdefault(rule.key, each)
    targets = {case.target for case in scope.cases}
    for rule in rules:
        news = [case for case in named[rule] if case.disproves(rule.under(case.target.config.name))]
        if news and (doubt := _why_kept(rule, named[rule], untried.get(rule.key), scope, targets)):
            update.notes.append(f"kept {rule.title}: {news[0].id} passes, but {doubt}")
        elif news:
            update.fixed.append(rule)


def _why_kept(
    rule: Rule, named: Sequence[CollectedCase], untried: Untried | None, scope: Scope, targets: Collection[Target]
) -> str | None:
    if any(case.findings for case in named):
        return "others that it names still fail; narrow it"
    if not all(case.disproves(rule) for case in named) or any(map(scope.may_be_elsewhere, rule.case)):
        return "others that it names were not run"
    if untried:
        return f"{untried.program} is listed as failing for {untried.conditions}, which this run did not repeat"
    if idle := _idle_devices(rule, scope.devices, targets):
        return f"it also covers {', '.join(idle)}, which did not run. Run those too, narrow its devices, or delete it"
    narrowed = [
        *(replace(rule, config=(pattern,)) for pattern in rule.config),
        *(replace(rule, chip=(pattern,)) for pattern in rule.chip),
        *(replace(rule, driver=(pattern,)) for pattern in rule.driver),
    ]
    if not all(any(part.names_target(it) and part.under(it.config.name).strict for it in targets) for part in narrowed):
        return "a config, a chip or a driver that it names was not run"
    return None


def _idle_devices(rule: Rule, rows: Mapping[str, Device], targets: Collection[Target]) -> list[str]:
    """A device whose chip or driver the rule leaves out has not tried it."""
    devices = {name for name, row in rows.items() if rule.names_device(name, row.control)}
    devices |= {name for name in rule.device if ":" in name}
    tried = [target for target in targets if rule.names_target(target)]
    return sorted(devices - {name for target in tried for name in (target.device_name, target.device.name)})


def _idle_patterns(rules: Sequence[Rule], scope: Scope) -> Iterator[str]:
    names = {name for case in scope.cases for name in case.names}
    for alone in (replace(rule, case=(pattern,)) for rule in rules for pattern in rule.case):
        (pattern,) = alone.case
        is_met = alone.names_case(names) if has_wildcard(pattern) else pattern in names
        if not is_met and not scope.may_be_elsewhere(pattern):
            yield f"{alone.title} matches no case"


def _propose(cluster: Sequence[_Failing], bearers: Mapping[tuple[str, str], int]) -> Rule:
    """`bearers` says how many cases have each name on each device, under the cluster's config."""
    cases = list({case.id: case for case, _ in cluster}.values())
    devices, config = sorted({case.target.device_name for case in cases}), cases[0].target.config.name
    return drafted([finding for _, finding in cluster], _widest_names(cases, devices, bearers), devices, config)


def _widest_names(
    cluster: Sequence[CollectedCase], devices: Sequence[str], bearers: Mapping[tuple[str, str], int]
) -> Iterator[str]:
    """For each case, its first name that nothing outside the cluster has: a pass there would count as fixed."""
    inside = Counter(name for case in cluster for name in set(case.names))
    for case in cluster:
        free = (name for name in case.names if inside[name] == sum(bearers[device, name] for device in devices))
        yield next(free, case.id)
