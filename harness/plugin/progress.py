"""Shows on a terminal what a slow case is doing."""

import sys
import threading
from collections.abc import Generator

import pytest

from harness.core.progress import is_terminal, showing_progress, stage, write_below
from harness.plugin.items import RecordedItem


@pytest.hookimpl(wrapper=True)
def pytest_runtestloop(session: pytest.Session) -> Generator[None, object, object]:
    """Here pytest captures nothing, so standard output is still the terminal."""
    has_cases = any(isinstance(item, RecordedItem) for item in session.items)
    with showing_progress(sys.stdout if has_cases else None):
        return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None]:
    if not isinstance(item, RecordedItem):
        return (yield)
    with stage(item.name):
        return (yield)


class WorkersProgress:
    """Lives in xdist's controller, since a worker has no terminal. It shows the case that has been slow for longest."""

    def __init__(self) -> None:
        self._lock, self._lines, self._is_shown = threading.RLock(), dict[object, str](), False

    def hear(self, node: object, line: str) -> None:
        """From the thread that reads that worker."""
        with self._lock:
            self._lines = {key: each for key, each in (self._lines | {node: line}).items() if each}
            first, *others = [*self._lines.values()] or [""]
            self._show(first + f" (and {len(others)} more)" * bool(others))

    def _show(self, line: str) -> None:
        if (line or self._is_shown) and is_terminal(sys.stdout):
            write_below(sys.stdout.fileno(), line)
            self._is_shown = bool(line)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_logreport(self) -> Generator[None]:
        """The line is out of the way while pytest prints, which may take it to the next line."""
        with self._lock:
            self._show("")
            return (yield)

    pytest_runtest_logstart = pytest_runtest_logreport

    @pytest.hookimpl(optionalhook=True, tryfirst=True)
    def pytest_testnodedown(self, node: object) -> None:
        self.hear(node, "")

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self) -> None:
        """After Ctrl-C, a worker may not have said that it is done."""
        with self._lock:
            self._lines.clear()
            self._show("")
