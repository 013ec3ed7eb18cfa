"""--update-known-issues. Every process notes what it collects, and the controlling one edits the files at the end."""

import functools
import os
import re
from collections import defaultdict
from collections.abc import Collection, Generator, Iterator
from pathlib import Path
from typing import Any

import pytest

from harness.core.errors import UsageError
from harness.oracle.rule_updates import CollectedCase, Scope, plan_update, title
from harness.plugin.items import CaseItem
from harness.plugin.state import RunState
from harness.run.setup import RULES_FILE
from harness.store.rule_file import edit_rules_file
from harness.store.runs import RESULTS_FILE
from harness.store.stored import read_run
from harness.store.toml_files import read_rules

_OUTPUT = "harness_collected"


class Updater:
    def __init__(self, state: RunState) -> None:
        self._state = state
        self._collected: dict[str, dict[str, Any]] = {}  # before -k and the like have their say
        self._lines: list[str] = []

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(self) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        report = yield
        for item in report.result:
            if isinstance(item, CaseItem):
                self._collected[item.nodeid] = {
                    "id": item.nodeid,
                    "device": item.target.device_name,
                    "applies": item.subject.is_for(item.target),
                    "names": item.listing.names,
                    "path": str(item.path),
                    "rules_file": str(
                        self._state.setup.rules_file(None) or item.listing.rules_file or _new_rules_file(item.path)
                    ),
                }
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
        results = {result.id: result for result in read_run(state.run_folder).results}
        by_file = defaultdict(list)
        for node_id, fields in self._collected.items():
            by_file[Path(fields["rules_file"])].append(CollectedCase(**fields, result=results.get(node_id)))
        for file, entries in sorted(by_file.items()):
            try:
                self._lines += [f"{state.shown(file)}: {line}" for line in self._update(file, entries)]
            except UsageError as error:
                self._lines.append(f"not updated: {error}")
                session.exitstatus = pytest.ExitCode.USAGE_ERROR

    def _update(self, file: Path, entries: list[CollectedCase]) -> list[str]:
        state = self._state
        rules = (
            read_rules(file, state.setup.project.devices) if file.exists() else []
        )  # afresh: it may have been edited meanwhile
        seen = {Path(entry.path) for entry in entries}
        unseen = functools.cache(
            lambda: list(_other_sources({file.parent, *(path.parent for path in seen if path.is_file())}, seen))
        )
        iree, jax = (state.setup.versions()[name] or "" for name in ("iree_compiler", "jax"))
        update = plan_update(
            rules,
            Scope(entries, state.setup.project.devices, lambda pattern: _could_match(pattern, unseen()), iree, jax),
        )
        if update.fixed or update.proposed:
            edit_rules_file(file, [i for i, rule in enumerate(rules) if rule in update.fixed], update.proposed)
        lines = [f"removed {title(rule)}, which is fixed: {rule.reason}" for rule in update.fixed]
        if update.proposed:
            lines.append(f"proposed {len(update.proposed)} rule(s); each counts once you have written its reason")
        return [*lines, *update.notes] or ["nothing to change"]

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
