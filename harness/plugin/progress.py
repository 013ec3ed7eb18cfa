"""Shows on a terminal what a slow case is doing."""

import sys
from collections.abc import Generator

import pytest

from harness.core.progress import showing_progress, stage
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
