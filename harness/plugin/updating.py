"""--update-known-issues. Every process notes what it collects, and the controlling one edits the files at the end."""

import functools
import os
import re
from collections import defaultdict
from collections.abc import Collection, Generator, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, TypedDict

import pytest

from harness.core.errors import UsageError
from harness.core.target import Target
from harness.oracle.known_issues import Versions
from harness.oracle.rule_updates import CollectedCase, Scope, as_table, plan_update
from harness.plugin.items import CaseItem
from harness.plugin.state import RunState
from harness.run.setup import RULES_FILE
from harness.store.known_issues import target_in, update_lists
from harness.store.rule_file import edit_rules_file
from harness.store.rule_reader import read_rules
from harness.store.runs import RESULTS_FILE
from harness.store.stored import StoredRun, read_run

_OUTPUT = "harness_collected"


class _Noted(TypedDict):
    """What a worker can send of an item."""

    id: str
    case: str
    device: str
    config: str
    applies: bool
    path: str
    rules_file: str


class Updater:
    def __init__(self, state: RunState) -> None:
        self._state = state
        self._collected: dict[str, _Noted] = {}  # before -k and the like have their say
        self._lines: list[str] = []

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(self) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        report = yield
        for item in report.result:
            if isinstance(item, CaseItem):
                rules_file = self._state.setup.rules_file(None) or item.listing.rules_file or _new_rules_file(item.path)
                self._collected[item.nodeid] = _Noted(
                    id=item.nodeid,
                    case=item.case,
                    device=item.target.device_name,
                    config=item.target.config.name,
                    applies=item.subject.is_for(item.target),
                    path=str(item.path),
                    rules_file=str(rules_file),
                )
        return report

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        self._collected.update(getattr(node, "workeroutput", {}).get(_OUTPUT, {}))

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        state = self._state
        if state.is_worker:
            vars(state.config)["workeroutput"][_OUTPUT] = self._collected
            return
        if not (state.run_folder / RESULTS_FILE).is_file():
            return
        run = read_run(state.run_folder)
        by_file: dict[Path, dict[str, _Noted]] = defaultdict(dict)
        for node_id, noted in self._collected.items():
            by_file[Path(noted["rules_file"])][node_id] = noted
        for file, items in sorted(by_file.items()):
            its_run = replace(run, results=[result for result in run.results if result.id in items])
            try:
                lines = self._update_rules(file, items.values(), its_run) + self._update_lists(file, its_run)
            except UsageError as error:
                lines = [f"not updated: {error}"]
                session.exitstatus = pytest.ExitCode.USAGE_ERROR
            self._lines += [f"{state.shown(file)}:", *(f"  {line}" for line in lines or ["nothing to change"])]

    def _update_rules(self, file: Path, items: Collection[_Noted], run: StoredRun) -> list[str]:
        project = self._state.setup.project
        # Read afresh: the file may have been edited meanwhile.
        rules = read_rules(file, project.devices, project.configs) if file.exists() else []
        results = {result.id: result for result in run.results}
        target = functools.cache(lambda device, config: target_in(run, device, config, project.devices))
        cases = [
            CollectedCase(
                each["id"],
                each["case"],
                target(each["device"], each["config"]),
                each["applies"],
                results.get(each["id"]),
            )
            for each in items
        ]
        seen = {Path(each["path"]) for each in items}
        unseen = functools.cache(
            lambda: list(_other_sources({file.parent, *(path.parent for path in seen if path.is_file())}, seen))
        )
        update = plan_update(
            rules, Scope(cases, project.devices, lambda pattern: _could_match(pattern, unseen()), run.versions)
        )
        if update.fixed or update.proposed:
            removed = [position for position, rule in enumerate(rules) if rule in update.fixed]
            edit_rules_file(file, removed, list(map(as_table, update.proposed)))
        lines = [f"removed {rule.title}, which is fixed: {rule.reason}" for rule in update.fixed]
        if update.proposed:
            lines.append(f"proposed {len(update.proposed)} rule(s); each counts once you have written its reason")
        return lines + update.notes

    def _update_lists(self, file: Path, run: StoredRun) -> list[str]:
        setup = self._state.setup
        configs = {config.name: config for config in setup.configs}

        def versions_of(target: Target) -> Versions:
            return setup.versions(replace(target, config=configs[target.config.name]))

        return (
            update_lists(file, run, setup.project.devices, setup.project.configs, versions_of) if file.exists() else []
        )

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self._lines:
            terminalreporter.section("known issues")
            for line in self._lines:
                terminalreporter.line(line)


def _new_rules_file(case_file: Path) -> Path:
    return next((folder for folder in case_file.parents if folder.name == "cases"), case_file.parent) / RULES_FILE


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
