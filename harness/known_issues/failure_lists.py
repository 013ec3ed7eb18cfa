"""Exactly which programs fail under each rule, and which were tried. A rule says why; a list says which."""

import hashlib
import re
import string
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple
from urllib.parse import quote

from harness.core.config import target_name
from harness.core.outcome import Kind, Stage, Verdict
from harness.core.result import Result
from harness.known_issues.case_names import CaseOnTarget
from harness.known_issues.excusing import ListedFailure
from harness.known_issues.rules import Versions
from harness.known_issues.shadowed import SHADOW_SUITE, ShadowedProgram, failures_by_program

_STAGES_WITHOUT_INPUTS = tuple(str(stage) for stage in Stage if not stage.needs_device)
_PLAIN_MARKS = re.sub("['%]", "", string.punctuation)


class ListKey(NamedTuple):
    """For a run that differs in any of these, a list shows how a bug looks, but not which programs are free of it."""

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

    @property
    def device(self) -> str:
        return self.target.partition("+")[0]

    def __str__(self) -> str:
        hardware = f" ({self.hardware})" if self.hardware else ""
        return f"{self.suite or 'cases'} on {self.target}{hardware}, IREE {self.iree}, JAX {self.jax}"


@dataclass
class FailureList:
    tried: set[str] = field(default_factory=set)  # the programs' fingerprints
    failing: dict[str, set[ListedFailure]] = field(default_factory=dict)

    @cached_property
    def on_any_arguments(self) -> dict[str, set[ListedFailure]]:
        """Of a shadowed suite's list, as it was read."""
        return failures_by_program(self.failing)

    def has_tried(self, name: str) -> bool:
        return fingerprint(listed_name(name)) in self.tried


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
    failures = {failure.for_other_inputs() for each in knowing.values() for failure in each.failing.get(name, ())}
    return failures, _STAGES_WITHOUT_INPUTS if knowing else ()


def shadowed_evidence(
    lists: Mapping[Seed, FailureList], program: ShadowedProgram
) -> tuple[set[ListedFailure], tuple[str, ...]]:
    """The same for a shadowed program. On arguments that no list has, it may fail as it did on others."""
    name, calls = listed_name(program.name), listed_name(program.name_of_calls)
    failures: set[ListedFailure] = set()
    stages: tuple[str, ...] = ()
    for seed, listed in lists.items():
        if listed.has_tried(program.name):
            failures |= listed.failing.get(name, set()) | listed.failing.get(calls, set())
            if not listed.has_tried(program.name_of_calls):
                failures |= {each.for_other_inputs() for each in listed.on_any_arguments.get(name, ())}
            stages = (stages or _STAGES_WITHOUT_INPUTS) if seed is None else tuple(map(str, Stage))
    return failures, stages


def was_judged(lists: FailureLists, program: ShadowedProgram) -> bool:
    """Whether a program of its name was judged on any target, and this one was not seen to be beyond judging."""
    shadowed = [listed for list_key, _, listed in each_list(lists) if list_key.suite == SHADOW_SUITE]
    is_accepted = any(listed.has_tried(program.name) for listed in shadowed)
    return not is_accepted and any(listed.has_tried(program.lasting_name) for listed in shadowed)


def evidence_elsewhere(lists: FailureLists, own: ListKey, name: str, seed: int) -> set[ListedFailure]:
    """How the program mismatched under other conditions: on this device if a list has it there, or else on any."""
    mark = fingerprint(name)
    ran = [
        (list_key, its_seed, each)
        for list_key, its_seed, each in each_list(lists)
        if list_key != own and list_key.suite == own.suite and its_seed is not None and mark in each.tried
    ]
    return {
        failure if its_seed == seed else failure.for_other_inputs()
        for _, its_seed, each in [found for found in ran if found[0].device == own.device] or ran
        for failure in each.failing.get(name, ())
        if failure.kind and failure.verdict == Verdict.MISMATCH
    }


def each_list(lists: FailureLists) -> Iterator[tuple[ListKey, Seed, FailureList]]:
    return ((list_key, seed, each) for list_key, by_seed in lists.items() for seed, each in by_seed.items())


def was_tried(result: Result) -> bool:
    """A program that was skipped once it had run, for want of evidence, did not fail."""
    return not result.lost_its_device and (result.verdict is not Verdict.SKIPPED or result.stage is Stage.NUMERICS)


def record(
    into: FailureList, found: Mapping[str, set[ListedFailure]], flaky_rules: Collection[str], in_pieces: Collection[str]
) -> list[str]:
    """Takes in how each program of a run ended, and keeps the other programs. Returns what that changes.

    `in_pieces` are the programs whose pieces were checked too.
    """
    changes = []
    for name, failures in sorted(found.items()):
        before = into.failing.pop(name, set())
        kept = {each for each in before if each.kind == Kind.PIECE and name not in in_pieces}
        flaky = {each for each in before if each.rule in flaky_rules and (each.kind or not failures)}
        after = kept | _worst_of_each(failures | flaky, flaky_rules)
        if after:
            into.failing[name] = after
        changes += [f"- {name}: {_shown(failure)}" for failure in sorted(before - after)]
        is_first = fingerprint(name) not in into.tried
        changes += [f"+ {name}: {_shown(it)}{'' if is_first else _news(it, before)}" for it in sorted(after - before)]
        into.tried.add(fingerprint(name))
    return changes


def _worst_of_each(failures: set[ListedFailure], flaky_rules: Collection[str]) -> set[ListedFailure]:
    """A flaky failure looks otherwise in each run, and the list is not to grow with each."""
    worst = {each.place: each for each in sorted(failures) if each.rule in flaky_rules}
    return {*worst.values(), *(each for each in failures if each.rule not in flaky_rules)}


def _news(failure: ListedFailure, before: Collection[ListedFailure]) -> str:
    if any(not each.kind for each in before):
        return ""
    earlier = [each for each in before if each.place == failure.place]
    if not earlier:
        return ", which did not fail before" if not before else ", which did not fail in this way before"
    return "" if any(each.is_as_bad_as(failure) for each in earlier) else ", which is worse than before"


def _shown(failure: ListedFailure) -> str:
    return f"{failure}, " + (f"rule {failure.rule}" if failure.rule else "no rule")
