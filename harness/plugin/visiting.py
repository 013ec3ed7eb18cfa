"""Has pytest collect cases for a command that does something other than run them."""

from collections.abc import Callable, Sequence

import pytest

from harness.core.errors import UsageError
from harness.plugin.items import RecordedItem
from harness.plugin.state import STATE, RunState

Visit = Callable[[RunState, list[RecordedItem]], int]


class _Visitor:
    def __init__(self, visit: Visit) -> None:
        self._visit = visit
        self.ending: int | BaseException | None = None

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self, session: pytest.Session) -> None:
        session.config.pluginmanager.unregister(name="harness-recorder")  # this is no run

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        state = session.config.stash[STATE]
        items = [item for item in session.items if isinstance(item, RecordedItem)]
        if session.testsfailed:
            return True  # pytest shows the errors of the collection
        try:
            if not items:
                raise UsageError("no case was selected; name a file or a folder of cases")
            self.ending = self._visit(state, items)
        except BaseException as error:  # to be raised outside pytest, which would call it an internal error
            self.ending = error
        return True


def visit_cases(arguments: Sequence[str], visit: Visit) -> int:
    """`arguments` are pytest's; with no path they mean the shipped cases. Returns what `visit` does."""
    visitor = _Visitor(visit)
    fixed = ["-p", "harness.plugin", "--iree-shipped-cases", "-qq", "--capture=no", "-W", "ignore"]
    pytest.main([*fixed, *arguments, "-n0"], plugins=[visitor])
    if isinstance(visitor.ending, BaseException):
        raise visitor.ending
    return 2 if visitor.ending is None else visitor.ending


def skip_reason(item: pytest.Item) -> str | None:
    """Evaluates the item's skip and skipif marks, as pytest does before it runs one."""
    try:
        item.ihook.pytest_runtest_setup(item=item)
    except (pytest.skip.Exception, pytest.xfail.Exception) as skipped:
        return str(skipped) or "skipped"
    finally:
        item.ihook.pytest_runtest_teardown(item=item, nextitem=None)
    return None
