"""Rules that mark a failure as known, and a pass as fixed."""

import hashlib
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

from harness.core.outcome import Outcome, Stage, Verdict
from harness.core.result import Result

RULES_FORMAT = 1
FAULTS = ("iree", "scope", "jax")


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

    @property
    def key(self) -> str:
        """Names the rule in stored results. Rewording the reason does not change it."""
        identity = (self.case, self.device, self.stage, self.verdict, self.message, self.iree, self.jax)
        return hashlib.sha256(repr(identity).encode()).hexdigest()[:12]

    def names_case(self, names: Iterable[str]) -> bool:
        # Brackets are literal: they are how variants are written.
        return any(fnmatchcase(name, pattern.replace("[", "[[]")) for name in names for pattern in self.case)

    def names_device(self, device: str) -> bool:
        return any(fnmatchcase(name, pattern) for name in (device, device.partition(":")[0]) for pattern in self.device)

    def in_force(self, iree: str, jax: str) -> bool:
        """A rule counts once it has a reason, and only for its versions."""
        return bool(self.reason.strip()) and _within(iree, self.iree) and _within(jax, self.jax)

    def explains(self, outcome: Outcome) -> bool:
        return (
            outcome.stage in self.stage
            and outcome.verdict in self.verdict
            and re.search(self.message, outcome.message) is not None
        )

    def is_disproved_by(self, outcome: Outcome) -> bool:
        """Whether the case got past every stage at which this rule says it fails."""
        if not self.strict:
            return False
        if outcome.verdict is Verdict.COMPILED:
            return not any(Stage(stage).needs_device for stage in self.stage)
        return outcome.verdict is Verdict.PASS


def _within(version: str, wanted: str) -> bool:
    # Imported late: a bundle applies rules on a host that has only NumPy and the runtime.
    from packaging.specifiers import SpecifierSet
    from packaging.version import InvalidVersion, Version

    try:
        return not wanted or SpecifierSet(wanted).contains(Version(version).base_version)
    except InvalidVersion:
        return False


def deciding_rule(rules: Sequence[Rule], outcome: Outcome) -> Rule | None:
    """Of the rules for one case and device: the one that explains a failure, or that a success disproves."""
    decides = Rule.explains if outcome.verdict.is_failure else Rule.is_disproved_by
    return next((rule for rule in rules if decides(rule, outcome)), None)


def with_rules(result: Result, rules: Sequence[Rule]) -> Result:
    """The result, marked as known or fixed if one of the rules for its case and device says so."""
    rule = deciding_rule(rules, Outcome(result.verdict, result.stage, result.message))
    if rule is None:
        return result
    failed = result.verdict.is_failure
    result = replace(result, known=failed, fixed=not failed, rule=rule.key, reason=rule.reason)
    return replace(result, link=rule.link or None, fault=rule.fault if failed else None)
