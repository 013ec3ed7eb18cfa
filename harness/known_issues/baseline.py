"""Records a shadowed run as a baseline: a rule for each cause, which counts at once, and the lists."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from harness.core.config import DEFAULT_CONFIG
from harness.core.outcome import Finding, Kind, Outcome, Verdict
from harness.core.result import Result
from harness.core.target import Target
from harness.ir.rewrites import describe
from harness.known_issues.case_names import CaseOnTarget
from harness.known_issues.drafting import as_table, cause_of, drafted, without_a_rule
from harness.known_issues.failure_lists import each_list
from harness.known_issues.register import KnownIssues, alone_in, cases_in
from harness.known_issues.rule_file import edit_rules_file
from harness.known_issues.rules import Rule, Versions, workaround_words
from harness.known_issues.shadowed import is_for_programs
from harness.store.project import Project
from harness.store.stored import StoredRun

_LONGEST_CAUSE = 200


class _Advice(NamedTuple):
    """What we know of a finding, as a rule's keys."""

    reason: str
    workaround: str = ""
    link: str = ""
    flaky: bool = False


def record_baseline(
    rules_file: Path,
    run: StoredRun,
    project: Project,
    shipped: Sequence[KnownIssues],
    versions_of: Callable[[Target], Versions],
    in_pieces: Iterable[str] = (),
) -> list[str]:
    """The run must have only shadowed results. The files are written even if none fails: they say what was judged."""
    results, seed = cases_in(run, project.devices), run.record.seed or 0

    def loaded() -> KnownIssues:
        return KnownIssues.load(rules_file, project.devices, project.configs)

    rules_file.parent.mkdir(parents=True, exist_ok=True)
    with alone_in(rules_file.parent):
        before = loaded() if rules_file.exists() else KnownIssues()
        drafts = list(_drafts(before, results, shipped, versions_of))
        in_use = _listed_rules(before)
        after = replace(before, rules=[*before.rules, *drafts])
        changes = after.take_in(results, versions_of, seed, set(in_pieces))
        emptied = in_use - _listed_rules(after)
        idle = {at: rule for at, rule in enumerate(before.rules) if rule.key in emptied and is_for_programs(rule)}
        if drafts or idle or not rules_file.exists():
            edit_rules_file(rules_file, idle, list(map(as_table, drafts)))
        after.write_lists(rules_file)
    lines = [f"removed {rule.title}, as none of its programs fails any more: {rule.reason}" for rule in idle.values()]
    return [*lines, *(f"added {rule.title}: {rule.reason}" for rule in drafts), *changes]


def _listed_rules(known: KnownIssues) -> set[str]:
    lists = (listed for _, _, listed in each_list(known.lists))
    return {each.rule for listed in lists for failures in listed.failing.values() for each in failures}


def _drafts(
    known: KnownIssues,
    results: Sequence[tuple[CaseOnTarget, Result]],
    shipped: Sequence[KnownIssues],
    versions_of: Callable[[Target], Versions],
) -> Iterator[Rule]:
    """None is strict, because a program that fails on one test's arguments may pass on another's."""
    clusters: dict[tuple[str, _Advice, tuple[str, ...]], list[tuple[CaseOnTarget, Finding]]] = defaultdict(list)
    for case, result in results:
        if result.verdict.is_failure and result.kind is not Kind.UNCAPTURED and not result.lost_its_device:
            versions = versions_of(case.target)
            rules = [rule for rule in known.naming(case, versions) if rule.has_reason]
            for finding in without_a_rule(result.findings, rules):
                advice = _advice(case, result, finding, shipped, versions)
                clusters[case.target.config.name, advice, cause_of(finding)].append((case, finding))
    for key in sorted(clusters, key=lambda key: (key[0] != DEFAULT_CONFIG, key)):
        cases, findings = zip(*clusters[key], strict=True)
        patterns = (case.shadowed.pattern for case in cases if case.shadowed)
        rule = drafted(findings, patterns, {case.target.device_name for case in cases}, key[0])
        yield replace(rule, strict=False, **key[1]._asdict())


def _advice(
    case: CaseOnTarget, result: Result, finding: Finding, shipped: Sequence[KnownIssues], versions: Versions
) -> _Advice:
    """The result's workaround was seen to pass, so the bug that it mends is the cause."""
    outcome = Outcome(finding.verdict, finding.stage, finding.message, found=(finding,))
    alike = [rule for each in shipped for rule in each.recognising(outcome, case.target, versions)]
    general = min(alike, key=lambda rule: "*" not in rule.case, default=None)
    if result.workaround and not result.known:
        rewrites = workaround_words(result.workaround)
        mended = [
            rule
            for rule in (rule for each in shipped for rule in each.rules)
            if rule.workaround and set(workaround_words(rule.workaround)) <= set(rewrites) and rule.explains(finding)
        ]
        link = next((rule.link for rule in mended if rule.link), "")
        return _Advice(" ".join(map(describe, rewrites)), result.workaround, link, any(rule.flaky for rule in mended))
    if general:
        return _Advice(general.reason, link=general.link)
    if finding.verdict is Verdict.MISMATCH and case.shadowed:  # wrong numbers all read alike, so each has its own rule
        return _Advice(f"Not looked into yet: a mismatch in {case.shadowed.function}.")
    cause = result.cause if result.cause and finding is result.findings[0] else f"{finding.verdict} at {finding.stage}"
    return _Advice(f"Not looked into yet: {cause[:_LONGEST_CAUSE].rstrip('.')}.")
