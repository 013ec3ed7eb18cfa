"""A rule describes one bug: where it shows, and how. A bundle reads rules with only NumPy at hand."""

import functools
import hashlib
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase, translate
from typing import Any

from harness.core.config import DEFAULT_CONFIG
from harness.core.outcome import Finding, Kind, Outcome, Stage, Verdict
from harness.core.result import Result
from harness.core.target import Target

RULES_FORMAT = 1
FAULTS = ("iree", "scope", "jax")
NO_RULE = ""

Versions = Mapping[str, Any]  # as run.json has them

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
    kind: tuple[str, ...] = ()

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Rule":
        """The key is made from tuples, which JSON turns into lists."""
        values: dict[str, Any] = {key: tuple(it) if isinstance(it, list) else it for key, it in stored.items()}
        return cls(**values)

    @functools.cached_property
    def key(self) -> str:
        """Names the rule in stored results and lists. Rewording the reason does not change it."""
        identity = (self.case, self.device, self.stage, self.verdict, self.message, self.iree, self.jax)
        narrowing = (self.config, self.chip, self.driver, *([self.kind] if self.kind else []))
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
            any(self.names_device(name, target.device.control) for name in (target.device_name, target.device.alias))
            and (not self.chip or _any_match((target.chip.lower(), description), self.chip))
            and (not self.driver or _any_match((target.device.driver.lower(), description), self.driver))
            and (not self.config or any(_is_part_of(pattern, target.config.name) for pattern in self.config))
        )

    def under(self, config: str) -> "Rule":
        """A pass is news only under a config that the rule names whole: another may well avoid the bug."""
        is_named_whole = any(is_whole_config(pattern, config) for pattern in self.config or (DEFAULT_CONFIG,))
        return self if is_named_whole else replace(self, strict=False)

    def explains(self, failure: Finding | Outcome) -> bool:
        return (
            failure.stage in self.stage
            and failure.verdict in self.verdict
            and (not self.kind or failure.kind in self.kind)
            and re.search(self.message, failure.message) is not None
        )

    def recognises(self, outcome: Outcome) -> bool:
        """Whether the diagnostic alone shows this bug. Wrong numbers, or a bare SIGSEGV, could be any."""
        found = re.search(self.message, outcome.message)
        if not found or not self.explains(outcome) or outcome.verdict is Verdict.MISMATCH:
            return False
        shared = set(re.findall(r"[A-Za-z_]{3,}", found[0])) & set(re.findall(r"[A-Za-z_]{3,}", self.message))
        return len(shared) >= _WORDS_OF_A_SPECIFIC_MESSAGE

    def is_disproved_by(self, result: Result) -> bool:
        """Whether the case got past every stage at which this rule says it fails."""
        if self.flaky or not self.strict:
            return False
        if result.verdict is Verdict.COMPILED:
            return not any(Stage(stage).needs_device for stage in self.stage)
        return result.verdict is Verdict.PASS


class RuleIndex:
    """Finds the rules that name a case without trying each. A file may have a rule for each of thousands of cases."""

    def __init__(self, rules: Iterable[Rule] = ()) -> None:
        self._rules: list[Rule] = []
        self._by_name: dict[str, list[int]] = defaultdict(list)
        self._with_wildcards: list[int] = []
        self.add(rules)

    def add(self, rules: Iterable[Rule]) -> None:
        for position, rule in enumerate(rules, len(self._rules)):
            self._rules.append(rule)
            if any(map(has_wildcard, rule.case)):
                self._with_wildcards.append(position)
            else:
                for name in rule.case:
                    self._by_name[name].append(position)

    def naming(self, names: Sequence[str]) -> list[Rule]:
        """In the order in which they were added."""
        found = {position for name in names for position in self._by_name.get(name, ())}
        found.update(position for position in self._with_wildcards if self._rules[position].names_case(names))
        return [self._rules[position] for position in sorted(found)]


def describing(rules: Sequence[Rule], finding: Finding, among: Sequence[Finding]) -> list[Rule]:
    """A rule for a program's wrong values also describes its wrong pieces, in one of which they arise."""
    causes = [finding]
    if finding.kind is Kind.PIECE:
        causes += [each for each in among if each.kind is Kind.VALUES]
    return [rule for rule in rules if any(map(rule.explains, causes))]


def workaround_words(workaround: str) -> list[str]:
    """The names of rewrites and configs, and the flags. A flag's own value may hold a comma."""
    words = re.split(r"\s*,\s+|,(?=--)|\s+(?=--)", workaround.strip())
    return [part for word in words if word for part in ([word] if word.startswith("--") else word.split(","))]


def has_wildcard(pattern: str) -> bool:
    return "*" in pattern or "?" in pattern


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


def _within(version: str | None, wanted: str) -> bool:
    if not wanted:
        return True
    from packaging.specifiers import SpecifierSet
    from packaging.version import InvalidVersion, Version

    try:
        return SpecifierSet(wanted).contains(Version(version or "").base_version)
    except InvalidVersion:
        return False
