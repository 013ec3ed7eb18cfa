"""Judges generated programs, shrinks those that fail, and writes each distinct failure as a case file."""

import hashlib
import itertools
import re
import shutil
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from harness.core.atomic import write_atomically, write_folder
from harness.core.declaration import DECLARATIONS
from harness.core.errors import reached
from harness.core.outcome import Outcome, Stage, Verdict
from harness.core.target import Target
from harness.run.engine import Engine
from harness.run.reproducer import failure_of, reproducer_files
from harness.run.rewrite_fault import Culprit, Responsibility, who_is_at_fault
from harness.run.search import minimise
from harness.sources.cases import case_subjects
from harness.sources.subject import Subject
from harness.tools.fuzz.programs import RandomProgram

_BATCH = 8


def _cause(outcome: Outcome) -> str:
    """The signature without its element types: what fails alike for u8 and u32 is one bug."""
    return re.sub(r"\b(u?i|b?f)\d+\b", "T", outcome.signature)


@dataclass(frozen=True)
class Finding:
    program: RandomProgram
    outcome: Outcome
    targets: tuple[str, ...]
    fault: Responsibility | None = None  # if a rewrite had a part in it

    @property
    def culprit(self) -> Culprit:
        return self.fault.culprit if self.fault else Culprit.BACKEND

    @property
    def ops(self) -> frozenset[tuple[str, str]]:
        """What tells it from another with its signature. A diagnostic does that itself; wrong numbers do not."""
        return frozenset() if self.outcome.verdict is Verdict.ERROR else self.program.ops

    @property
    def identity(self) -> str:
        """Equal for two findings of one bug."""
        whose = "" if self.culprit is Culprit.BACKEND else f" {self.culprit}"
        return f"{_cause(self.outcome)} {sorted(self.ops)}{whose}"

    @property
    def name(self) -> str:
        op, element = min(self.program.ops)
        digest = hashlib.sha256(self.identity.encode()).hexdigest()[:6]
        return f"{op}_{element.rstrip('_')}_{digest}"

    def explains(self, program: RandomProgram, outcome: Outcome, target: Target) -> bool:
        if _cause(outcome) != _cause(self.outcome) or target.name not in self.targets:
            return False
        # If even an addition goes wrong in a type, no other op in that type is news.
        broken = {element for op, element in self.ops if op == "add"} if len(self.ops) == 1 else set()
        ops = program.ops | program.in_common_types().ops
        return self.ops <= ops or any(value.type in broken for value in program.values)


def _subject(program: RandomProgram, name: str = "generated", file: Path | None = None, source: str = "") -> Subject:
    scope: dict[str, Any] = {"__name__": name}
    exec(compile(source or program.source(name), str(file or "<fuzz>"), "exec"), scope)
    return case_subjects(name, getattr(scope[name], DECLARATIONS)[0])[0]


class Fuzzer:
    def __init__(self, engine: Engine, targets: Sequence[Target], folder: Path, tell: Callable[[str], None]) -> None:
        self._engine, self._targets, self._folder, self._tell = engine, targets, folder, tell
        self.findings: list[Finding] = []
        self.counts: Counter[str] = Counter()

    def run(self, generate: Callable[[int, int], RandomProgram], seed: int, programs: int | None) -> None:
        numbers = iter(range(programs)) if programs else itertools.count()
        while batch := [(number, generate(seed, number)) for number in itertools.islice(numbers, _BATCH)]:
            subjects = [_subject(program) for _, program in batch]
            for position, (number, program) in enumerate(batch):
                upcoming = subjects[position + 1 :]
                outcomes = [
                    reached(self._engine.judge_subject(subjects[position], target, upcoming))
                    for target in self._targets
                ]
                self.counts["programs"] += 1
                for target, outcome in zip(self._targets, outcomes, strict=True):
                    self._account(program, subjects[position], outcome, target, f"program {number} of seed {seed}")

    def _account(self, program: RandomProgram, subject: Subject, outcome: Outcome, target: Target, origin: str) -> None:
        if not outcome.verdict.is_failure:
            self.counts[outcome.verdict] += 1
            return
        found = Finding(program, outcome, (target.name,), self._fault(subject, target, outcome))
        if found.culprit is not Culprit.REWRITE and outcome.stage in (Stage.EXPORT, Stage.REFERENCE):
            self.counts["refused by JAX"] += 1
        elif any(each.culprit is found.culprit and each.explains(program, outcome, target) for each in self.findings):
            self.counts["duplicate"] += 1
        else:
            best = [found]
            try:
                self._shrink(best, target)
            finally:  # also when the time runs out
                self._keep(best[-1], target, origin)

    def _fault(self, subject: Subject, target: Target, outcome: Outcome) -> Responsibility | None:
        trial = self._engine.trial(subject, target)
        if not (target.config.rewrites and trial.module) or trial.obstacle:
            return None
        return who_is_at_fault(self._engine, trial, target, outcome)

    def _shrink(self, best: list[Finding], target: Target) -> None:
        """Appends each smaller finding."""
        signature = best[0].outcome.signature

        def fails(program: RandomProgram) -> bool:
            outcome = self._engine.judge_subject(subject := _subject(program), target)
            if outcome.signature != signature:
                return False
            smaller = Finding(program, outcome, (target.name,), self._fault(subject, target, outcome))
            if smaller.culprit is best[0].culprit:  # or a bug of ours could shrink into one of the backend's
                best.append(smaller)
            return best[-1] is smaller

        whole = best[0].program
        minimise(whole.statements, lambda kept: fails(whole.keeping(kept)))
        while any(map(fails, best[-1].program.simplifications())):
            pass
        subject = _subject(best[-1].program)
        alike = [
            each.name
            for each in self._targets
            if each is target or self._engine.judge_subject(subject, each).signature == signature
        ]
        best.append(replace(best[-1], targets=tuple(alike)))

    def _keep(self, finding: Finding, target: Target, origin: str) -> None:
        for position, earlier in enumerate(self.findings):
            if earlier.identity == finding.identity:
                self.findings[position] = replace(earlier, targets=earlier.targets + finding.targets)
                self.counts["duplicate"] += 1
                return
        self.findings.append(finding)
        self.counts["finding"] += 1
        name, outcome = finding.name, finding.outcome
        file = next(iter(sorted(self._folder.glob(f"*_{name[-6:]}.py"))), self._folder / f"{name}.py")
        summary = f"{outcome.verdict} at {outcome.stage} on {', '.join(finding.targets)}"
        summary += f" ({finding.fault})" if finding.fault else ""
        cause = outcome.message.partition("\n")[0][:110]
        if file.exists():
            self._tell(f"{file}: {summary}, as an earlier search found")
            return
        devices = list(dict.fromkeys(each.device_name for each in self._targets if each.name in finding.targets))
        source = f"# {summary}, from {origin}\n# {cause}\n{finding.program.source(name, devices)}"
        write_atomically(file, source)
        self._tell(f"{file}: {summary}: {cause}")
        subject = _subject(finding.program, name, file.absolute(), source)
        failure = failure_of(self._engine, f"{file.name}::{name}[{target.name}]", subject, target, outcome)
        shutil.rmtree(self._folder / name, ignore_errors=True)
        write_folder(self._folder / name, reproducer_files(self._engine, failure, known=True))
