"""The pytest items: one for each subject on each device."""

import shlex
import time
import traceback
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from harness.core.errors import UsageError, unknown_name
from harness.core.outcome import Outcome, Stage, Verdict
from harness.core.result import Result
from harness.core.target import Target
from harness.plugin.lookahead import upcoming_items
from harness.plugin.state import STATE

if TYPE_CHECKING:
    from harness.core.trial import Subject
    from harness.oracle.known_issues import Rule

ITEM_CLASS = pytest.StashKey["type[CaseItem]"]()  # set where cases are to do more than be judged


class RedVerdict(Exception):
    """Its text is the whole failure report."""


class RecordedItem(pytest.Item):
    """An item that leaves a line in results.jsonl."""

    def __init__(self, *, case: str, target: Target, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.case, self.target = case, target
        self.state = self.config.stash[STATE]
        self.result: Result | None = None
        self.files: dict[str, bytes] = {}

    def result_of(self, outcome: Outcome) -> Result:
        signature = outcome.signature if outcome.verdict.is_failure else None
        found = (outcome.verdict, outcome.stage, outcome.message)
        return Result(self.nodeid, self.case, self.target.name, *found, signature=signature, margin=outcome.margin)

    def conclude(self, result: Result) -> None:
        """Records the result, and ends the test as its verdict demands."""
        self.result = result
        if result.fixed:
            raise RedVerdict(
                f"{self.nodeid}  fixed\n  a known issue says that this fails, and it no longer does: {result.reason}\n"
                "  remove the rule, or narrow its cases, devices or versions"
            )
        if result.verdict.is_failure:
            if result.known:
                pytest.xfail(f"known {result.verdict} at {result.stage}: {result.reason}")
            lines = [f"{self.nodeid}  {result.verdict} at {result.stage}", *result.message.splitlines()]
            if result.failure:
                folder = self.state.shown(self.state.run_folder / result.failure)
                has_script = "run.sh" in self.files
                lines.append(f"reproduce: sh {shlex.quote(folder + '/run.sh')}" if has_script else f"details: {folder}")
            raise RedVerdict("\n  ".join(lines))
        if result.verdict is not Verdict.PASS:
            pytest.skip(result.message)

    def repr_failure(self, excinfo: pytest.ExceptionInfo[BaseException], style: Any = None) -> Any:
        # pytest would spend 0.2 s on a traceback for each known failure, and never show it.
        is_verdict = isinstance(excinfo.value, RedVerdict | pytest.xfail.Exception)
        return str(excinfo.value) if is_verdict else super().repr_failure(excinfo, style)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name


class CaseItem(RecordedItem):
    def __init__(self, *, subject: "Subject", rules_file: Path | None, **kwargs: Any) -> None:
        super().__init__(case=subject.case, **kwargs)
        self.subject, self.rules_file = subject, rules_file
        for mark in subject.marks:
            self.add_marker(mark)

    @classmethod
    def for_each_device(cls, parent: pytest.Collector, subject: "Subject", rules_file: Path | None) -> list["CaseItem"]:
        state = parent.config.stash[STATE]
        for device in subject.devices or ():
            if device.partition(":")[0] not in state.devices:
                raise unknown_name("device", device, state.devices)
        kind = parent.config.stash.get(ITEM_CLASS, cls)
        return [
            kind.from_parent(
                parent, name=subject.item_name(target.name), subject=subject, target=target, rules_file=rules_file
            )
            for target in state.targets_while_collecting()
        ]

    @property
    def names(self) -> tuple[str, ...]:
        """What a known issue's case pattern is matched against."""
        case, label = self.case, self.subject.label
        short = (case, f"{case}[{label}]" if label else case, self.name)
        return (*short, *(f"{self.path.name}::{name}" for name in short), self.nodeid)

    @cached_property
    def rules(self) -> "list[Rule]":
        """The known issues that are in force for this case on this device."""
        iree, jax = (self.state.versions[name] or "" for name in ("iree_compiler", "jax"))
        return [
            rule
            for rule in self.state.rules_in(self.rules_file)
            if rule.names_device(self.target.name) and rule.names_case(self.names) and rule.in_force(iree, jax)
        ]

    @cached_property
    def suits_a_batch(self) -> bool:
        """False if it will not run, or is known to fail and so would be redone alone."""
        is_marked = self.get_closest_marker("skip") or self.get_closest_marker("skipif")
        return self.subject.is_for(self.target) and not is_marked and not any(rule.strict for rule in self.rules)

    def _upcoming(self) -> "Iterator[Subject]":
        for item in upcoming_items(self) if self.suits_a_batch else ():
            if isinstance(item, CaseItem) and item.target == self.target and item.suits_a_batch:
                yield item.subject

    def result_of(self, outcome: Outcome) -> Result:
        return replace(super().result_of(outcome), variant=self.subject.variant, tags=self.subject.tags)

    def judge(self) -> Outcome:
        return self.state.engine.judge(self.subject, self.target, self._upcoming())

    def runtest(self) -> None:
        from harness.oracle.known_issues import with_rules
        from harness.run.reproducer import failure_of, reproducer_files
        from harness.store.failures import folder_name

        started, engine = time.perf_counter(), self.state.engine
        outcome = self.judge()
        result = with_rules(self.result_of(outcome), self.rules)
        if outcome.verdict.is_failure:
            failure = failure_of(engine, self.nodeid, self.subject, self.target, outcome)
            self.files = reproducer_files(failure, result.known)
            result = replace(result, failure=folder_name(self.nodeid))
        self.conclude(replace(result, seconds=round(time.perf_counter() - started, 4)))


class BrokenItem(RecordedItem):
    """Stands for a file that cannot be imported, or a case that is declared wrongly."""

    def __init__(self, *, message: str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.message = message

    @classmethod
    def telling(cls, parent: pytest.Collector, case: str, context: str, error: BaseException) -> list[Any]:
        """One item in all: the mistake is the same on every device, and is told once."""
        cause = str(error) if isinstance(error, UsageError) else "".join(traceback.format_exception_only(error)).strip()
        targets = parent.config.stash[STATE].targets_while_collecting()[:1]
        return [
            cls.from_parent(parent, name=case, case=case, target=each, message=f"{context}: {cause}")
            for each in targets
        ]

    def runtest(self) -> None:
        self.conclude(self.result_of(Outcome(Verdict.ERROR, Stage.EXPORT, self.message)))


def declared_items(
    parent: pytest.Collector, name: str, declarations: Sequence[Any], marks: Sequence[pytest.Mark]
) -> list[pytest.Item]:
    """`marks` are those that decorate the function."""
    from harness.sources.scenarios import subjects_of

    state = parent.config.stash[STATE]
    rules_file = state.rules_file(parent.path)
    decorators = [getattr(pytest.mark, mark.name).with_args(*mark.args, **mark.kwargs) for mark in marks]
    items: list[pytest.Item] = []
    for number, declaration in enumerate(declarations, 1):
        for pattern in getattr(declaration, "options", declaration).patterns:
            if pattern.device is not None and pattern.device.partition(":")[0] not in state.devices:
                raise unknown_name(f"device in ir[{pattern.phase!r}]", pattern.device, state.devices)
        for subject in subjects_of(name, declaration):
            subject = replace(subject, marks=(*subject.marks, *decorators))
            if len(declarations) > 1:
                subject = replace(subject, label=f"{number}-{subject.label}".rstrip("-"), declaration=number)
            items += CaseItem.for_each_device(parent, subject, rules_file)
    return items
