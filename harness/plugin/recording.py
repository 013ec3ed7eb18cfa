"""Writes the run's folder as results arrive, and the summary and the report at the end."""

import os
from collections.abc import Mapping
from typing import Any

import pytest

from harness.core.errors import UsageError
from harness.core.result import Result
from harness.plugin.items import RecordedItem
from harness.plugin.state import RunState, usage_errors
from harness.plugin.summary import Tally
from harness.plugin.transport import PAYLOAD
from harness.store.runs import RunWriter


class Recorder:
    """Lives in the controlling process only. A run with no cases leaves no trace."""

    def __init__(self, state: RunState) -> None:
        self._state = state
        self._writer: RunWriter | None = None
        self._targets: dict[str, Any] = {}
        self._tally = Tally()
        self._closing_lines: list[str] = []
        self._was_red = False  # before it was resumed

    @pytest.hookimpl(tryfirst=True)  # before xdist starts its workers
    def pytest_sessionstart(self) -> None:
        if not self._state.option.harness_resume or self._state.option.collectonly:
            return
        from harness.store.resume import unfinished_run

        with usage_errors():
            if earlier := unfinished_run(self._state.results, self.facts()):
                self._state.run_id = earlier.id
                self._state.finished = {result.id for result in earlier.results}
                self._was_red = any(result.is_red for result in earlier.results)
                self._targets = earlier.devices
                for result in earlier.results:
                    self._tally.add(result)
                self._open({**earlier.fields, "status": "running"})

    def _open(self, facts: Mapping[str, Any]) -> RunWriter:
        from harness.store.resume import claim

        self._writer = RunWriter(self._state.run_folder, facts)
        if (descriptor := claim(self._writer.folder)) is not None:
            self._state.config.add_cleanup(lambda: os.close(descriptor))
        return self._writer

    @property
    def writer(self) -> RunWriter:
        return self._writer or self._open(self.facts())

    def facts(self) -> dict[str, Any]:
        config = self._state.config
        arguments, paths = ([str(word) for word in words] for words in (config.invocation_params.args, config.args))
        return self._state.setup.facts(arguments, paths, self._why_partial())

    def _why_partial(self) -> list[str]:
        config, option = self._state.config, self._state.option
        reasons = {
            f"-k {option.keyword}": option.keyword,
            f"-m {option.markexpr}": option.markexpr,
            "--deselect": option.deselect,
            "--benchmark-only": getattr(option, "benchmark_only", False),
            "--last-failed": getattr(option, "lf", False),
            "single cases were named": any("::" in argument for argument in config.args),
        }
        return [reason for reason, applies in reasons.items() if applies]

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput["harness_run_id"] = self._state.run_id
        node.workerinput["harness_finished"] = sorted(self._state.finished)

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        if not self._state.option.collectonly and any(isinstance(item, RecordedItem) for item in session.items):
            with usage_errors():
                self.writer  # noqa: B018  (an unwritable folder is refused before any work is done)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if (payload := vars(report).pop(PAYLOAD, None)) is not None:
            self.record(payload)

    def record(self, payload: Mapping[str, Any]) -> None:
        result = Result.from_json(payload["result"])
        self._tally.add(result)
        try:
            if result.device not in self._targets:
                self._targets[result.device] = payload["target"]
                self.writer.update(devices=list(self._targets.values()))
            try:
                if result.failure:
                    self.writer.write_files(result.failure, payload["files"])
            finally:
                self.writer.append(result)
        except UsageError as error:
            pytest.exit(str(error), pytest.ExitCode.USAGE_ERROR)

    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> None:
        state = self._state
        if exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED and (state.finished or state.is_empty_shard):
            # Nothing was left to resume, or there are more shards than cases.
            session.exitstatus = exitstatus = pytest.ExitCode.OK
            self.writer.update()
        if exitstatus == pytest.ExitCode.OK and self._was_red:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED
        if self._writer is None:
            return
        from harness.report import update_site

        is_whole = exitstatus in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED) and not session.shouldfail
        results = self._state.shown(self._writer.folder)
        try:
            self._writer.finish("finished" if is_whole else "interrupted")
            site = update_site(self._state.results)
            self._closing_lines = [
                *(f"warning: the report skips a run, because {cause}" for cause in site.damaged + site.refused),
                f"results: {results}",
                f"report: {self._state.shown(site.index)}",
            ]
        except (UsageError, OSError) as error:
            self._closing_lines = [f"results: {results}", f"no report: {error}"]

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self._writer is not None:
            terminalreporter.section("harness")
            for line in [*self._tally.lines(self._targets), *self._closing_lines]:
                terminalreporter.line(line)
