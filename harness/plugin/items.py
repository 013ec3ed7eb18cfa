"""The pytest items: one for each subject on each target."""

import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from harness.core.outcome import Outcome, Stage, Verdict
from harness.core.result import Result
from harness.core.target import Target
from harness.plugin.lookahead import upcoming_items
from harness.plugin.state import STATE
from harness.report.text.failure import failure_text

if TYPE_CHECKING:
    from harness.known_issues.excusing import CaseRules
    from harness.run.listing import Listing
    from harness.sources.subject import Subject

ITEM_CLASS = pytest.StashKey["type[CaseItem]"]()  # set where cases are to do more than be judged


class RedVerdict(Exception):
    """Its text is the whole failure report."""


def weak_properties(results: Iterable[Result]) -> list[tuple[str, object]]:
    """For JUnit XML, which has no state between passed and failed."""
    return [("weak", each.message) for each in results if each.weak]


class WithParsedId(pytest.Item):
    """Gives its id as text, so that pytest parses the brackets as it does in the ids that --lf and --sw have stored."""

    def __init__(self, name: str, parent: pytest.Collector, **kwargs: Any) -> None:
        kwargs["nodeid"] = f"{parent.nodeid}::{name}"
        super().__init__(name, parent, **kwargs)


class RecordedItem(WithParsedId):
    """An item that leaves a line in results.jsonl."""

    def __init__(self, *, case: str, target: Target, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.case, self.target = case, target
        self.state = self.config.stash[STATE]
        self.result: Result | None = None
        self.files: dict[str, bytes] = {}
        self.is_kept = False  # whether its result from before --resume stands

    def result_of(self, outcome: Outcome) -> Result:
        from harness.run.listing import new_result

        return new_result(self.nodeid, self.case, self.target, outcome)

    def conclude(self, result: Result) -> None:
        """Records the result, and ends the test as its verdict demands."""
        self.result = result
        self.user_properties += weak_properties([result])
        if result.is_red:
            folder = result.failure and self.state.shown(self.state.run_folder / result.failure)
            raise RedVerdict(failure_text(result, folder, "run.sh" in self.files))
        if result.verdict.is_failure:
            pytest.xfail(f"known {result.verdict} at {result.stage}: {result.reason}")
        if result.verdict is not Verdict.PASS:
            pytest.skip(result.message)

    def repr_failure(self, excinfo: pytest.ExceptionInfo[BaseException], style: Any = None) -> Any:
        # pytest would spend 0.2 s on a traceback for each known failure, and never show it.
        is_verdict = isinstance(excinfo.value, RedVerdict | pytest.xfail.Exception)
        return str(excinfo.value) if is_verdict else super().repr_failure(excinfo, style)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name


class CaseItem(RecordedItem):
    def __init__(self, *, listing: "Listing", **kwargs: Any) -> None:
        super().__init__(case=listing.subject.case, target=listing.target, **kwargs)
        self.listing, self.subject = listing, listing.subject
        for mark in self.subject.marks:
            is_applied = isinstance(mark, pytest.Mark)  # it decorates the function
            self.add_marker(
                getattr(pytest.mark, mark.name).with_args(*mark.args, **mark.kwargs) if is_applied else mark
            )

    @classmethod
    def for_each_target(
        cls, parent: pytest.Collector, subjects: "Sequence[Subject]", rules_file: Path | None
    ) -> list["CaseItem"]:
        from harness.run.listing import listings, unit_name

        state, kind = parent.config.stash[STATE], parent.config.stash.get(ITEM_CLASS, cls)

        def announced(subject: "Subject") -> "Subject":
            unit = unit_name(parent.nodeid, subject)
            return subject.within(lambda stage: state.attempts.at(stage, unit))

        subjects = list(map(announced, subjects))
        found = listings(state.setup, parent.nodeid, subjects, state.targets_while_collecting(), rules_file)
        return [kind.from_parent(parent, name=listing.name, listing=listing) for listing in found]

    @cached_property
    def rules(self) -> "CaseRules":
        return self.listing.rules(self.state.setup)

    @cached_property
    def suits_a_batch(self) -> bool:
        """False if it will not run, may well be kept, or is known to fail and so would be redone alone."""
        if self.nodeid in self.state.fingerprints:
            return False
        is_marked = self.get_closest_marker("skip") or self.get_closest_marker("skipif")
        return self.subject.is_for(self.target) and not is_marked and not self.rules.expects_failure

    def _upcoming(self) -> "Iterator[Subject]":
        for item in upcoming_items(self) if self.suits_a_batch else ():
            if isinstance(item, CaseItem) and item.target is self.target and item.suits_a_batch:
                yield item.subject

    def result_of(self, outcome: Outcome) -> Result:
        return self.listing.result_of(outcome)

    def judge(self) -> Outcome:
        return self.state.setup.engine.judge_subject(self.subject, self.target, self._upcoming())

    def runtest(self) -> None:
        if death := self.state.attempts.earlier_death(Stage.EXPORT, self.nodeid):
            result = self.result_of(death)
        else:
            with self.state.attempts.at(Stage.EXPORT, self.nodeid):
                self._skip_if_unchanged()
                result = self._judged()
        self.conclude(result)

    def _skip_if_unchanged(self) -> None:
        from harness.run.fingerprints import fingerprint

        setup, earlier = self.state.setup, self.state.fingerprints.get(self.nodeid)
        if earlier and earlier == fingerprint(setup, self.listing):
            self.is_kept = True
            if self.target is setup.targets[-1]:
                setup.engine.trials.forget(self.subject)
            pytest.skip("unchanged, so its result from before --resume is kept")

    def _judged(self) -> Result:
        from harness.run.fingerprints import fingerprint
        from harness.run.verdicts import before_it_is_fixed, recorded

        started = time.perf_counter()
        outcome = before_it_is_fixed(self.state.setup, self.listing, self.judge())
        result, self.files = recorded(self.state.setup, self.listing, outcome)
        seconds = round(time.perf_counter() - started, 4)
        unchanged_while = None if result.lost_its_device else fingerprint(self.state.setup, self.listing)
        return replace(result, seconds=seconds, fingerprint=unchanged_while)


class BrokenItem(RecordedItem):
    """Stands for a file that cannot be imported, or a case that is declared wrongly."""

    def __init__(self, *, message: str, is_the_file: bool, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.message, self.is_the_file = message, is_the_file

    @classmethod
    def telling(cls, parent: pytest.Collector, case: str, message: str, is_the_file: bool = False) -> list[Any]:
        """One item in all: the mistake is the same on every target, and is told once."""
        targets = parent.config.stash[STATE].targets_while_collecting()[:1]
        told = {"name": case, "case": case, "message": message, "is_the_file": is_the_file}
        return [cls.from_parent(parent, target=each, **told) for each in targets]

    def runtest(self) -> None:
        self.conclude(self.result_of(Outcome(Verdict.ERROR, Stage.EXPORT, self.message)))
