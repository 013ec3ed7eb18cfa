"""--update-known-issues. Every process notes what it collects, and the controlling one edits the files at the end."""

import functools
import os
import re
from collections import defaultdict
from collections.abc import Collection, Generator, Iterator, Mapping, Set
from dataclasses import replace
from pathlib import Path
from typing import Any, TypedDict

import pytest

from harness.core.errors import UsageError
from harness.core.result import Result
from harness.known_issues.drafting import as_table
from harness.known_issues.register import KnownIssues, target_in, update_lists
from harness.known_issues.rule_file import edit_rules_file
from harness.known_issues.rule_updates import CollectedCase, Scope, plan_update
from harness.plugin.items import CaseItem, RecordedItem
from harness.plugin.state import RunState
from harness.plugin.suites import SuiteCollector
from harness.run.baseline import baseline_file, stored_versions, update_baseline
from harness.run.setup import RULES_FILE
from harness.sources.case_files import check_not_installed
from harness.store.runs import RESULTS_FILE
from harness.store.stored import StoredRun, read_run

_OUTPUT, _TESTS_OUTPUT = "harness_collected", "harness_collected_tests"


class _Noted(TypedDict):
    """What a worker can send of an item."""

    id: str
    case: str
    device: str
    config: str
    applies: bool
    has_pieces: bool
    path: str
    rules_file: str


class Updater:
    def __init__(self, state: RunState) -> None:
        self._state = state
        self._collected: dict[str, _Noted] = {}  # before -k and the like have their say
        self._tests: dict[str, str] = {}  # the rules file of each shadowed test
        self._lines: list[str] = []
        self._baseline_file = functools.cache(lambda file: baseline_file(state.setup, file))

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(self) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        report = yield
        for item in report.result:
            if isinstance(item, CaseItem):
                rules_file = self._state.setup.rules_file(None) or item.listing.rules_file or _new_rules_file(item)
                self._collected[item.nodeid] = _Noted(
                    id=item.nodeid,
                    case=item.case,
                    device=item.target.device_name,
                    config=item.target.config.name,
                    applies=item.subject.is_for(item.target),
                    has_pieces=item.listing.has_pieces(self._state.setup),
                    path=str(item.path),
                    rules_file=str(rules_file),
                )
            elif self._is_shadowed(item):
                self._tests[item.nodeid] = str(self._baseline_file(item.path))
        return report

    def _is_shadowed(self, item: pytest.Item | pytest.Collector) -> bool:
        return bool(self._state.shadow_mode) and isinstance(item, pytest.Item) and not isinstance(item, RecordedItem)

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        self._collected.update(getattr(node, "workeroutput", {}).get(_OUTPUT, {}))
        self._tests.update(getattr(node, "workeroutput", {}).get(_TESTS_OUTPUT, {}))

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        state = self._state
        if state.is_worker:
            vars(state.config)["workeroutput"].update({_OUTPUT: self._collected, _TESTS_OUTPUT: self._tests})
            return
        if not (state.run_folder / RESULTS_FILE).is_file():
            return
        run = read_run(state.run_folder)
        by_file: dict[Path, dict[str, _Noted]] = defaultdict(dict)
        for node_id, noted in self._collected.items():
            by_file[Path(noted["rules_file"])][node_id] = noted
        results: dict[Path, list[Result]] = {file: [] for file in by_file}
        for result in run.results:
            if name := self._rules_file_of(result):
                results.setdefault(Path(name), []).append(result)
        for file, its_results in sorted(results.items()):
            try:
                lines = self._update(file, by_file[file], replace(run, results=its_results))
            except UsageError as error:
                lines = [f"not updated: {error}"]
                session.exitstatus = pytest.ExitCode.USAGE_ERROR
            self._lines += [f"{state.shown(file)}:", *(f"  {line}" for line in lines or ["nothing to change"])]

    def _rules_file_of(self, result: Result) -> str | None:
        if noted := self._collected.get(result.id):
            return noted["rules_file"]
        return self._tests.get(result.id.rpartition("[")[0])

    def _update(self, file: Path, items: Mapping[str, _Noted], run: StoredRun) -> list[str]:
        check_not_installed(file)
        shadowed = replace(run, results=[each for each in run.results if each.id not in items])
        lines = update_baseline(self._state.setup, file, shadowed) if shadowed.results else []
        if not items:
            return lines
        run = replace(run, results=[each for each in run.results if each.id in items])
        # The pieces of a case are also checked before its rule is called fixed.
        in_pieces = {
            each.id for each in run.results if items[each.id]["has_pieces"] or each.fixed or each.has_wrong_piece
        }
        lines += self._update_rules(file, items.values(), run, in_pieces)
        return lines + self._update_lists(file, run, in_pieces)

    def _update_rules(self, file: Path, items: Collection[_Noted], run: StoredRun, in_pieces: Set[str]) -> list[str]:
        project = self._state.setup.project
        # Read afresh: the file may have been edited meanwhile.
        known = KnownIssues.load(file, project.devices, project.configs) if file.exists() else KnownIssues()
        results = {result.id: result for result in run.results}
        target = functools.cache(lambda device, config: target_in(run, device, config, project.devices))
        cases = [
            CollectedCase(
                each["id"],
                each["case"],
                target(each["device"], each["config"]),
                each["applies"],
                results.get(each["id"]),
                each["id"] in in_pieces,
            )
            for each in items
        ]
        seen = {Path(each["path"]) for each in items}
        unseen = functools.cache(
            lambda: list(_other_sources({file.parent, *(path.parent for path in seen if path.is_file())}, seen))
        )
        untried = known.not_tried_again(cases, run.versions, self._state.options.input_seed)
        scope = Scope(cases, project.devices, lambda pattern: _could_match(pattern, unseen()), run.versions, untried)
        update = plan_update(known.rules, scope)
        if (fixed := set(update.fixed)) or update.proposed:
            removed = [position for position, rule in enumerate(known.rules) if rule in fixed]
            edit_rules_file(file, removed, list(map(as_table, update.proposed)))
        lines = [f"removed {rule.title}, which is fixed: {rule.reason}" for rule in update.fixed]
        if update.proposed:
            lines.append(f"proposed {len(update.proposed)} rule(s); each counts once you have written its reason")
        return lines + update.notes

    def _update_lists(self, file: Path, run: StoredRun, in_pieces: Set[str]) -> list[str]:
        setup = self._state.setup
        versions_of = functools.partial(stored_versions, setup)
        if not file.exists():
            return []
        return update_lists(file, run, setup.project.devices, setup.project.configs, versions_of, in_pieces)

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self._lines:
            terminalreporter.section("known issues")
            for line in self._lines:
                terminalreporter.line(line)


def _new_rules_file(item: CaseItem) -> Path:
    if isinstance(item.parent, SuiteCollector):
        if not item.parent.suite.folder:
            raise pytest.UsageError(
                f"the suite {item.parent.suite} has no known issues; name a file with --known-issues"
            )
        return Path(item.parent.suite.folder) / RULES_FILE
    return next((folder for folder in item.path.parents if folder.name == "cases"), item.path.parent) / RULES_FILE


def _other_sources(folders: Collection[Path], seen: Collection[Path]) -> Iterator[tuple[str, str]]:
    """The name and the text of each file that may hold cases, and was not collected."""
    files: set[Path] = set()
    for folder in folders:
        for parent, children, names in os.walk(folder):
            children[:] = [name for name in children if name[0] != "." and name != "site-packages"]
            files.update(Path(parent, name) for name in names if name.endswith(".py"))
    for file in files - set(seen):
        text = file.read_text(errors="replace") if file.is_file() else ""
        if re.search(r"\b(case|scenario)\(", text):
            yield file.name, text


def _could_match(pattern: str, sources: Collection[tuple[str, str]]) -> bool:
    file, _, name = pattern.rpartition("::")
    words = max(re.split(r"[*?]", name.partition("[")[0]), key=len)
    return any(words in text and (not file or Path(each).match(Path(file).name)) for each, text in sources)
