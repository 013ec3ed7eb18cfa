"""Decides whether the known issues excuse a failure. A bundle does so with only NumPy at hand.

A rule describes a failure, but wrong numbers all read alike. So a mismatch is known only on evidence that it is the
rule's bug: a list has it and it is no worse than listed, or the rule's workaround makes it pass.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, NamedTuple

from harness.core.outcome import Finding, Kind, Outcome, Stage, Verdict, failure_with
from harness.core.result import Result
from harness.known_issues.rules import NO_RULE, Rule, describing, workaround_words

PassesWith = Callable[[str], bool]  # tries the program with a workaround

_LEAVE_RESULTS_RIGHT = {Kind.OVERWRITTEN}
_NAME_THEIR_BUG = {Kind.OVERWRITTEN, Kind.WRITE_OUTSIDE_BUFFER}
# Another CPU or driver rounds otherwise, which moves the elements that lie near their bound.
_MORE_WRONG, _FURTHER_OFF = 1.1, 4.0
_MOST_BORDERLINE, _ONE_BORDERLINE_IN, _ROUNDING = 3, 200, 1e-6
_DEVIATIONS = 4  # of the count of wrong elements, from one draw of the inputs to another
_ACCEPT = "Look for what changed. If it really is that bug, add it to the list with --update-known-issues"


class ListedFailure(NamedTuple):
    """One finding of a program, as it was when its list was written."""

    rule: str  # a rule's key, or NO_RULE
    verdict: str
    stage: str
    kind: str = ""  # empty in a list of format 1, which has only how the program first failed
    at: str = ""
    output: str = ""
    wrong: int = 0
    size: int = 0
    error: float = 0.0

    @classmethod
    def of(cls, rule: str, finding: Finding) -> "ListedFailure":
        how = (str(finding.verdict), str(finding.stage), str(finding.kind))
        return cls(rule, *how, finding.at, finding.output, *_extent(finding))

    def __str__(self) -> str:
        places = [self.kind] if self.kind not in ("", Kind.STOPPED) else []
        extent = f"{self.wrong} of {self.size} elements" if self.size else ""
        details = ", ".join(filter(None, [*places, self.at, self.output, extent]))
        return f"{self.verdict} at {self.stage}" + (f" ({details})" if details else "")

    @property
    def place(self) -> tuple[str, ...]:
        """Equal for two failures that differ only in their rule, or in how bad they are."""
        return self.verdict, self.stage, self.kind, self.at, self.output

    @property
    def most_wrong(self) -> int:
        return int(self.wrong * _MORE_WRONG) + min(self.size // _ONE_BORDERLINE_IN, _MOST_BORDERLINE)

    def is_under(self, rule: Rule, finding: Finding) -> bool:
        return self.rule in (rule.key, NO_RULE) and (self.verdict, self.stage) == (finding.verdict, finding.stage)

    def is_where(self, finding: Finding) -> bool:
        return (self.kind, self.at, self.output) == (finding.kind, finding.at, finding.output)

    def is_as_bad_as(self, finding: "Finding | ListedFailure") -> bool:
        return finding.wrong <= self.most_wrong and finding.error <= max(self.error * _FURTHER_OFF, _ROUNDING)

    def for_other_inputs(self) -> "ListedFailure":
        """As bad as the same bug may well look on another draw."""
        spread = math.sqrt(self.wrong * (1 - self.wrong / self.size)) if self.size else 0.0
        return self._replace(wrong=self.wrong + int(_DEVIATIONS * spread), error=self.error * _FURTHER_OFF)


class _Ruling(NamedTuple):
    """On one finding."""

    finding: Finding
    rule: Rule | None = None
    doubt: str = ""  # why the rule does not excuse it
    is_confirmed: bool = False
    awaits_workaround: bool = False  # whether the rule's workaround would settle the doubt

    @property
    def is_excused(self) -> bool:
        return self.rule is not None and not self.doubt


@dataclass(frozen=True)
class CaseRules:
    """What is known about one case on one target."""

    rules: tuple[Rule, ...] = ()
    listed: tuple[ListedFailure, ...] = ()
    tried_stages: tuple[str, ...] = ()  # at these, a failure that is not listed is new
    elsewhere: tuple[ListedFailure, ...] = ()  # in the lists of other releases, configs, hardware and seeds
    fails_weak: bool = False
    was_judged: bool = False  # whether a shadowed suite's baseline has judged a program of this name

    @property
    def expects_failure(self) -> bool:
        """Other than one that leaves the results right."""
        graver = [rule for rule in self.rules if not rule.kind or set(rule.kind) - _LEAVE_RESULTS_RIGHT]
        keys = {NO_RULE, *(rule.key for rule in graver)} if graver else set()
        return any(rule.strict for rule in graver) or any(
            each.rule in keys and each.kind not in _LEAVE_RESULTS_RIGHT for each in self.listed
        )

    def applied(self, result: Result, passes_with: PassesWith | None = None, has_pieces: bool = False) -> Result:
        """The result, marked as known or fixed if the rules and the evidence say so.

        If a finding is new, it comes first among the result's. `has_pieces` says that the pieces were checked too.
        """
        if result.lost_its_device:
            return result
        if self.fails_weak and _shows_little(result):
            result = _failed_as_weak(result)
        if self.was_judged and (result.verdict, result.stage) == (Verdict.SKIPPED, Stage.EXPORT):
            return _failed_as_lost(result)
        if not result.verdict.is_failure:
            stale = next((rule for rule in self.rules if self._is_stale(rule, result, has_pieces)), None)
            return replace(_citing(stale, result), fixed=True) if stale else result
        rulings = self._rulings(result)
        open_ones = [each for each in rulings if not each.is_excused]
        workaround = _workaround(rulings) if open_ones and all(each.awaits_workaround for each in open_ones) else ""
        if open_ones and not (workaround and passes_with and passes_with(workaround)):
            first = min(open_ones, key=lambda each: each.awaits_workaround)
            return _with_new(result, first, len(rulings) - len(open_ones))
        rule = rulings[0].rule
        assert rule
        is_confirmed = all(each.is_confirmed or each.awaits_workaround for each in rulings)
        known = replace(_citing(rule, result), known=True, unconfirmed=not is_confirmed)
        is_blameless = rule.fault == "iree" and not result.findings[0].kind.is_the_backends
        return replace(known, fault="jax" if is_blameless else rule.fault, workaround=workaround or None)

    def workaround_for(self, result: Result) -> str:
        """What the rules say gets round all of its findings. It has not been tried."""
        return _workaround(self._rulings(result))

    def _is_stale(self, rule: Rule, result: Result, has_pieces: bool) -> bool:
        kinds = {each.kind for each in self.listed if each.rule in (rule.key, NO_RULE)} or set(rule.kind)
        if kinds == {Kind.LATENCY}:  # only a benchmark can show that, and on another machine it may not
            return False
        return rule.is_disproved_by(result) and (has_pieces or kinds != {Kind.PIECE})

    def _rulings(self, result: Result) -> list[_Ruling]:
        rulings = []
        for finding in result.findings:
            each = [self._ruling(rule, finding, result) for rule in describing(self.rules, finding, result.findings)]
            best = max(each, key=lambda it: (it.is_confirmed, it.is_excused, it.awaits_workaround), default=None)
            rulings.append(best or _Ruling(finding))
        return _with_sources(rulings)

    def _ruling(self, rule: Rule, finding: Finding, result: Result) -> _Ruling:
        needs_evidence, first = _needs_evidence(rule, finding), result.findings[0]
        own = [each for each in self.listed if each.is_under(rule, finding)]
        here = [each for each in own if each.is_where(finding)]
        if any(each.is_as_bad_as(finding) for each in here):
            return _Ruling(finding, rule, is_confirmed=True)
        if any(not each.kind for each in own) and (finding.kind, finding.at) == (first.kind, first.at):
            return _Ruling(finding, rule, is_confirmed=not needs_evidence)  # that list does not say how bad it was
        if self._would_be_listed(finding, here, first) and not rule.flaky:
            return _Ruling(finding, rule, self._why_new(finding, here))
        if not needs_evidence:
            return _Ruling(finding, rule)
        if _is_in_force(rule.workaround, result):
            return _Ruling(finding, rule, "its workaround is on and does not help, so it may be another bug")
        others = [each for each in self.elsewhere if each.is_under(rule, finding) and each.is_where(finding)]
        if any(each.is_as_bad_as(finding) for each in others):
            return _Ruling(finding, rule, is_confirmed=True)
        doubt = _worse(finding, here or others) if here or others else "no list has it"
        doubt += ", and it was not seen to pass with the rule's workaround" if rule.workaround else ""
        return _Ruling(finding, rule, f"{doubt}, so it may be another bug", awaits_workaround=bool(rule.workaround))

    def _would_be_listed(self, finding: Finding, here: Sequence[ListedFailure], first: Finding) -> bool:
        """Whether this target's own list was written by a run that would have met the finding."""
        has_only_the_first = finding is not first and any(not each.kind for each in self.listed)
        may_lack_pieces = finding.kind is Kind.PIECE and all(each.kind != Kind.PIECE for each in self.listed)
        return finding.stage in self.tried_stages and (bool(here) or not (has_only_the_first or may_lack_pieces))

    def _why_new(self, finding: Finding, here: Sequence[ListedFailure]) -> str:
        if here:
            return f"{_worse(finding, here)}, so the failure is new"
        before = "says that this program did not fail here"
        if self.listed:
            failure = self.listed[0]
            is_alike = (failure.verdict, failure.stage) == (finding.verdict, finding.stage)
            is_alike &= not failure.kind or failure.is_where(finding)
            before = f"has this program under {'another rule' if is_alike else failure}"
        return f"its list {before}, so the failure is new"

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "CaseRules":
        listed, elsewhere = (tuple(ListedFailure(*each) for each in stored.get(key, ())) for key in _LISTED_KEYS)
        rules, stages = tuple(map(Rule.from_json, stored["rules"])), tuple(stored.get("tried_stages", ()))
        return cls(rules, listed, stages, elsewhere, bool(stored.get("fails_weak")))


_LISTED_KEYS = ("listed", "elsewhere")


def _needs_evidence(rule: Rule, finding: Finding) -> bool:
    """A diagnostic tells one bug from another, and so do some kinds, for a rule that asks for them."""
    if finding.verdict is not Verdict.MISMATCH or finding.kind is Kind.PATTERN:
        return False
    return not (finding.kind in _NAME_THEIR_BUG and (rule.kind or rule.message))


def _is_in_force(workaround: str, result: Result) -> bool:
    words = {word.lower() for word in workaround_words(workaround)}
    return bool(words) and words <= {*result.rewrites, *result.config.lower().split("+")}


def _with_sources(rulings: Sequence[_Ruling]) -> list[_Ruling]:
    """A piece that is wrong in as many elements as a known output, and as far, is where that output went wrong."""
    outputs = [each for each in rulings if each.is_excused and each.finding.kind is Kind.VALUES and each.finding.size]
    by_extent: dict[tuple[int, int, float], list[_Ruling]] = {}
    for each in outputs:
        by_extent.setdefault(_extent(each.finding), []).append(each)
    settled = []
    for each in rulings:
        alike = by_extent.get(_extent(each.finding)) if each.finding.kind is Kind.PIECE else None
        settled.append(alike.pop()._replace(finding=each.finding) if alike and not each.is_excused else each)
    return settled


def _extent(finding: Finding) -> tuple[int, int, float]:
    return finding.wrong, finding.size, float(f"{finding.error:.2g}")


def _worse(finding: Finding, listed: Sequence[ListedFailure]) -> str:
    worst = max(listed, key=lambda each: (each.wrong, each.error))
    if finding.wrong > worst.most_wrong:
        return f"{finding.wrong} elements are wrong where its list allows for {worst.most_wrong}"
    return f"it is off by {finding.error:.2g} of the largest value where its list has {worst.error:.2g}"


def _workaround(rulings: Iterable[_Ruling]) -> str:
    return ", ".join(dict.fromkeys(each.rule.workaround for each in rulings if each.rule and each.rule.workaround))


def _with_new(result: Result, new: _Ruling, excused: int) -> Result:
    hints = []
    if new.rule:
        accept = f"{_ACCEPT} --piecewise" if new.finding.kind is Kind.PIECE else _ACCEPT
        hints += [f"A known issue describes this failure, but {new.doubt}. The known issue: {new.rule.reason}", accept]
    if excused:
        first_line = new.finding.message.partition("\n")[0]
        hints.append(f"{excused} finding(s) of this program are known, and this one is new: {first_line}")
    findings = (new.finding, *(each for each in result.findings if each is not new.finding))
    return replace(result, findings=findings, hints=(*result.hints, *hints))


def _shows_little(result: Result) -> bool:
    """A weak pass, or outputs that agreed and were skipped as no evidence at all."""
    return not result.verdict.is_failure and (
        result.weak or (result.verdict is Verdict.SKIPPED and result.resolution is not None)
    )


def _failed_as_weak(result: Result) -> Result:
    """At the reference, since it is the expected values that show little. The backend did nothing wrong."""
    hints = (*result.hints, "the outputs agree, but --fail-weak or fail_weak in [tool.harness] makes this a failure")
    failure = Outcome(Verdict.ERROR, Stage.REFERENCE, result.message, hints=hints, weak=True)
    return result.ending_in(replace(failure, margin=result.margin, resolution=result.resolution))


def _failed_as_lost(result: Result) -> Result:
    message = f"the baseline has judged a program of this name, and it can no longer be judged: {result.message}"
    finding = Finding(Kind.UNCAPTURED, Verdict.ERROR, Stage.EXPORT, message)
    hint = "nothing is known of it on IREE now. If that is meant, accept it with --update-known-issues"
    return result.ending_in(failure_with([finding], hints=(hint,)))


def _citing(rule: Rule, result: Result) -> Result:
    return replace(result, rule=rule.key, reason=rule.reason, link=rule.link or None)
