"""Exactly which programs fail under each rule, and which were tried. A rule says why; a list says which."""

import hashlib
import re
import string
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple
from urllib.parse import quote

from harness.core.config import target_name
from harness.core.outcome import Stage, Verdict
from harness.core.result import Result
from harness.oracle.case_names import CaseOnTarget
from harness.oracle.known_issues import ListedFailure, Versions

_STAGES_WITHOUT_INPUTS = tuple(str(stage) for stage in Stage if not stage.needs_device)
_PLAIN_MARKS = re.sub("['%]", "", string.punctuation)


class ListKey(NamedTuple):
    """A list says nothing about a run that differs in any of these."""

    suite: str
    target: str
    hardware: str
    iree: str
    jax: str

    @classmethod
    def of(cls, case: CaseOnTarget, versions: Versions) -> "ListKey":
        target = case.target
        # Brackets hold a driver's build, as in "llvmpipe (LLVM 15.0.6, 256 bits)". All CPUs share a list.
        hardware = (
            ""
            if target.device.driver.startswith("local")
            else re.sub(r" *\((?:[^()]|\([^()]*\))*\)", "", target.description)
        )
        name = target_name(target.device.name, target.config.name)
        return cls(case.suite, name, hardware, _release(versions.get("iree_compiler")), _release(versions.get("jax")))

    def __str__(self) -> str:
        hardware = f" ({self.hardware})" if self.hardware else ""
        return f"{self.suite or 'cases'} on {self.target}{hardware}, IREE {self.iree}, JAX {self.jax}"


@dataclass
class FailureList:
    tried: set[str] = field(default_factory=set)  # the programs' fingerprints
    failing: dict[str, set[ListedFailure]] = field(default_factory=dict)


Seed = int | None  # None: the device was absent, so the programs were only compiled
FailureLists = dict[ListKey, dict[Seed, FailureList]]


def _release(version: object) -> str:
    """A wheel calls itself 3.14.0, and its compiler 3.14.0rc20261115."""
    found = re.match(r"\d+(\.\d+)*", str(version))
    return found[0] if found else "unknown"


def listed_name(program: str) -> str:
    """Fit for a line of its own in a TOML string."""
    return quote(program, safe=_PLAIN_MARKS, errors="backslashreplace")


def fingerprint(name: str) -> str:
    return hashlib.sha256(name.encode()).hexdigest()[:8]


def evidence(lists: Mapping[Seed, FailureList], name: str, seed: int) -> tuple[set[ListedFailure], tuple[str, ...]]:
    """How the program is listed, and the stages at which any other failure is new."""
    mark = fingerprint(name)
    knowing = {its_seed: each for its_seed, each in lists.items() if mark in each.tried}
    if seed in knowing:
        return knowing[seed].failing.get(name, set()), tuple(map(str, Stage))
    # Other inputs may show a bug that those hid, but the compiler never sees them.
    failures = {failure for each in knowing.values() for failure in each.failing.get(name, ())}
    return failures, _STAGES_WITHOUT_INPUTS if knowing else ()


def was_tried(result: Result) -> bool:
    """A program that was skipped once it had run, for want of evidence, did not fail."""
    return result.verdict is not Verdict.SKIPPED or result.stage is Stage.NUMERICS


def record(into: FailureList, found: Mapping[str, set[ListedFailure]], flaky_rules: Collection[str]) -> list[str]:
    """Takes in how each program of a run ended, and keeps the other programs. Returns what that changes."""
    changes = []
    for name, failures in sorted(found.items()):
        before = into.failing.pop(name, set())
        after = failures | {failure for failure in before if failure.rule in flaky_rules}
        if after:
            into.failing[name] = after
        was = ", which did not fail before" if not before and fingerprint(name) in into.tried else ""
        changes += [f"- {name}: {_shown(failure)}" for failure in sorted(before - after)]
        changes += [f"+ {name}: {_shown(failure)}{was}" for failure in sorted(after - before)]
        into.tried.add(fingerprint(name))
    return changes


def _shown(failure: ListedFailure) -> str:
    return f"{failure}, " + (f"rule {failure.rule}" if failure.rule else "no rule")
