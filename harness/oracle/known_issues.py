"""Rules that mark a failure as known, and a pass as fixed. A bundle applies them with only NumPy at hand."""

import functools
import hashlib
import re
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, replace
from fnmatch import fnmatchcase, translate
from typing import Any, NamedTuple

from harness.core.config import DEFAULT_CONFIG
from harness.core.outcome import OVERWROTE, Outcome, Stage, Verdict
from harness.core.result import Result
from harness.core.target import Target

RULES_FORMAT = 1
FAULTS = ("iree", "scope", "jax")
NO_RULE = ""

Versions = Mapping[str, Any]  # as run.json has them

_NOT_LISTED = "\nA known issue describes this failure, but its list "
_WORDS_OF_A_SPECIFIC_MESSAGE = 3


@dataclass(frozen=True)
class Rule:
    case: tuple[str, ...]
    stage: tuple[str, ...]
    verdict: tuple[str, ...]
    reason: str
    device: tuple[str, ...] = ("*",)
    message: str = ""
    iree: str = ""
    jax: str = ""
    link: str = ""
    fault: str = "iree"
    strict: bool = True  # False: only some of the cases that it names fail, so a pass is no news
    flaky: bool = False  # True: the failure comes and goes, so no list of it can be exact
    config: tuple[str, ...] = ()
    chip: tuple[str, ...] = ()
    driver: tuple[str, ...] = ()
    workaround: str = ""

    @property
    def key(self) -> str:
        """Names the rule in stored results and lists. Rewording the reason does not change it."""
        identity = (self.case, self.device, self.stage, self.verdict, self.message, self.iree, self.jax)
        narrowing = (self.config, self.chip, self.driver)
        return hashlib.sha256(repr(identity + narrowing if any(narrowing) else identity).encode()).hexdigest()[:12]

    @property
    def title(self) -> str:
        cases = ", ".join(self.case[:3]) + (", ..." if len(self.case) > 3 else "")
        devices = "" if self.device == ("*",) else f" on {', '.join(self.device)}"
        return f"the rule for {cases}{devices}" + (f" under {', '.join(self.config)}" if self.config else "")

    @property
    def has_reason(self) -> bool:
        """A rule counts only once it has one."""
        return bool(self.reason.strip())

    def is_for(self, versions: Versions) -> bool:
        return _within(versions.get("iree_compiler"), self.iree) and _within(versions.get("jax"), self.jax)

    def names_case(self, names: Iterable[str]) -> bool:
        return _any_match(names, self.case)

    def names_device(self, name: str, is_control: bool = False) -> bool:
        """A control shows what a sound backend does, so a wildcard does not blame it for IREE's bugs."""
        patterns = self.device
        if is_control and self.fault != "jax":
            patterns = tuple(pattern for pattern in patterns if not re.search(r"[*?[]", pattern))
        return any(fnmatchcase(each, pattern) for each in (name, name.partition(":")[0]) for pattern in patterns)

    def names_target(self, target: Target) -> bool:
        description = target.description.lower()
        return (
            self.names_device(target.device_name, target.device.control)
            and (not self.chip or _any_match((target.chip.lower(), description), self.chip))
            and (not self.driver or _any_match((target.device.driver.lower(), description), self.driver))
            and (not self.config or any(_is_part_of(pattern, target.config.name) for pattern in self.config))
        )

    def under(self, config: str) -> "Rule":
        """A pass is news only under a config that the rule names whole: another may well avoid the bug."""
        is_named_whole = any(is_whole_config(pattern, config) for pattern in self.config or (DEFAULT_CONFIG,))
        return self if is_named_whole else replace(self, strict=False)

    def explains(self, outcome: Outcome) -> bool:
        return (
            outcome.stage in self.stage
            and outcome.verdict in self.verdict
            and re.search(self.message, outcome.message) is not None
        )

    def recognises(self, outcome: Outcome) -> bool:
        """Whether the diagnostic alone shows this bug. Wrong numbers, or a bare SIGSEGV, could be any."""
        found = re.search(self.message, outcome.message)
        if not found or not self.explains(outcome) or outcome.verdict is Verdict.MISMATCH:
            return False
        shared = set(re.findall(r"[A-Za-z_]{3,}", found[0])) & set(re.findall(r"[A-Za-z_]{3,}", self.message))
        return len(shared) >= _WORDS_OF_A_SPECIFIC_MESSAGE

    def is_disproved_by(self, outcome: Outcome) -> bool:
        """Whether the case got past every stage at which this rule says it fails."""
        if self.flaky or not self.strict:
            return False
        if outcome.verdict is Verdict.COMPILED:
            return not any(Stage(stage).needs_device for stage in self.stage)
        return outcome.verdict is Verdict.PASS


class ListedFailure(NamedTuple):
    """How a program failed when its list was written."""

    rule: str  # a rule's key, or NO_RULE
    verdict: str
    stage: str

    def __str__(self) -> str:
        return f"{self.verdict} at {self.stage}"


@dataclass(frozen=True)
class CaseRules:
    """What is known about one case on one target."""

    rules: tuple[Rule, ...] = ()
    listed: tuple[ListedFailure, ...] = ()
    tried_stages: tuple[str, ...] = ()  # at these, a failure that is not listed is new

    @property
    def expects_failure(self) -> bool:
        """Other than an overwritten argument, beside results that are right."""
        milder = {rule.key for rule in self.rules if rule.message and re.search(rule.message, OVERWROTE)}
        rules = [rule for rule in self.rules if rule.key not in milder]
        return any(rule.strict for rule in rules) or bool(rules and {each.rule for each in self.listed} - milder)

    def applied(self, result: Result) -> Result:
        """The result, marked as known or fixed if the rules and the lists say so."""
        outcome = outcome_of(result)
        if not result.verdict.is_failure:
            stale = next((rule for rule in self.rules if rule.is_disproved_by(outcome)), None)
            return replace(_citing(stale, result), fixed=True) if stale else result
        explaining = [rule for rule in self.rules if rule.explains(outcome)]
        if not explaining:
            return result
        listed = [rule for rule in explaining if self._lists(rule, outcome)]
        possible = [rule for rule in explaining if rule.flaky or outcome.stage not in self.tried_stages]
        if not listed and not possible:
            return replace(result, message=outcome.message + self._not_listed(explaining[0], outcome))
        rule = (listed or possible)[0]
        known = replace(_citing(rule, result), known=True, unconfirmed=not listed)
        return replace(known, fault=rule.fault, workaround=rule.workaround or None)

    def _lists(self, rule: Rule, outcome: Outcome) -> bool:
        return any(ListedFailure(key, outcome.verdict, outcome.stage) in self.listed for key in (rule.key, NO_RULE))

    def _not_listed(self, rule: Rule, outcome: Outcome) -> str:
        before = "says that this program did not fail here"
        if self.listed:
            failure = self.listed[0]
            is_alike = (failure.verdict, failure.stage) == (outcome.verdict, outcome.stage)
            before = f"has this program under {'another rule' if is_alike else failure}"
        return (
            f"{_NOT_LISTED}{before}, so the failure is new. The known issue: {rule.reason}\n"
            "Look for what changed. If it really is that bug, add it to the list with --update-known-issues."
        )

    def to_json(self) -> dict[str, Any]:
        rules = [asdict(rule) for rule in self.rules]
        return {"rules": rules, "listed": list(map(list, self.listed)), "tried_stages": list(self.tried_stages)}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "CaseRules":
        rules = [Rule(**_with_tuples(rule)) for rule in stored["rules"]]
        failures = tuple(ListedFailure(*each) for each in stored.get("listed", ()))
        return cls(tuple(rules), failures, tuple(stored.get("tried_stages", ())))


def outcome_of(result: Result) -> Outcome:
    """As it was before known issues were applied."""
    return Outcome(result.verdict, result.stage, result.message.partition(_NOT_LISTED)[0])


def is_whole_config(pattern: str, config: str) -> bool:
    wanted = pattern.lower().split("+")
    return _is_part_of(pattern, config) and all(_any_match([part], wanted) for part in config.lower().split("+"))


def _is_part_of(pattern: str, config: str) -> bool:
    return all(_any_match(config.lower().split("+"), [wanted]) for wanted in pattern.lower().split("+"))


def _any_match(names: Iterable[str], patterns: Iterable[str]) -> bool:
    return any(map(_compiled(tuple(patterns)).match, names))


@functools.cache
def _compiled(patterns: tuple[str, ...]) -> re.Pattern[str]:
    # Brackets are literal: they are how variants are written.
    return re.compile("|".join(translate(pattern.replace("[", "[[]")) for pattern in patterns))


def _with_tuples(stored: Mapping[str, Any]) -> dict[str, Any]:
    """A rule's key is made from its tuples, which JSON turns into lists."""
    return {key: tuple(value) if isinstance(value, list) else value for key, value in stored.items()}


def _citing(rule: Rule, result: Result) -> Result:
    return replace(result, rule=rule.key, reason=rule.reason, link=rule.link or None)


def _within(version: str | None, wanted: str) -> bool:
    if not wanted:
        return True
    from packaging.specifiers import SpecifierSet
    from packaging.version import InvalidVersion, Version

    try:
        return SpecifierSet(wanted).contains(Version(version or "").base_version)
    except InvalidVersion:
        return False
