"""--shadow and --shadow-live: the programs that ordinary tests run."""

from collections.abc import Generator

import pytest

from harness.plugin.state import RunState
from harness.sources.shadow.jax_adapter import watching


class Shadowing:
    def __init__(self, state: RunState) -> None:
        self._state, self._seen = state, 0

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self) -> Generator[None]:
        with watching() as spy:
            yield
        self._seen += spy.call_count

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        terminalreporter.line(f"{self._seen} programs seen, and none judged")


def configure(state: RunState) -> None:
    state.config.pluginmanager.register(Shadowing(state), "harness-shadow")
