"""Stores what shadowed tests found, and sums it up. It lives in the controlling process."""

from typing import Any

import msgspec
import pytest

from harness.core.result import Result
from harness.plugin.recording import Recorder
from harness.plugin.state import RunState
from harness.report.shadow_summary import ShadowSummary
from harness.store.shadowed import SHADOW_FILE, Shadowed

SHADOWED = "harness_shadowed"  # on the report of a teardown
ONLY_ITS_PROGRAMS_FAILED = "harness_shadow_failed"


class ShadowRecorder:
    def __init__(self, state: RunState) -> None:
        self._state, self._summary = state, ShadowSummary()
        self._live_target: str | None = None

    @property
    def _recorder(self) -> Recorder:
        recorder: Any = self._state.config.pluginmanager.get_plugin("harness-recorder")
        return recorder

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if (found := vars(report).pop(SHADOWED, None)) is None:
            return
        for payload in found["programs"]:
            self._recorder.record(payload)
        self._recorder.writer.append_line(SHADOW_FILE, found["test"])
        self._live_target = found["live"]
        results = [Result.from_json(payload["result"]) for payload in found["programs"]]
        self._summary.add(msgspec.convert(found["test"], Shadowed), results)

    @pytest.hookimpl(tryfirst=True)
    def pytest_report_teststatus(self, report: pytest.TestReport) -> tuple[str, str, str] | None:
        """A failure, where pytest would speak of an error in the test's own teardown."""
        return ("failed", "F", "FAILED") if getattr(report, ONLY_ITS_PROGRAMS_FAILED, False) else None

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if not self._state.option.collectonly:
            terminalreporter.section("shadow")
            for line in self._summary.lines(self._live_target):
                terminalreporter.line(line)
