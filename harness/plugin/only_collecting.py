"""Has pytest collect for a command that does something else with the cases than run them."""

import contextlib
import io
import sys
import tempfile
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

import pytest

from harness.core.errors import UsageError
from harness.core.progress import showing_progress
from harness.core.text import decode_text
from harness.plugin.items import BrokenItem, CaseItem
from harness.plugin.state import STATE
from harness.run.options import Options, destination
from harness.run.setup import Setup
from harness.sources.case_files import mentions_harness
from harness.store.project import project_file
from harness.store.toml_files import read_toml_text

_READ_FIRST = ("pytest.toml", ".pytest.toml", "pytest.ini", ".pytest.ini")
_Done = TypeVar("_Done")


@dataclass(frozen=True)
class Collected:
    setup: Setup
    items: list[CaseItem | BrokenItem]  # those that were selected, without ordinary tests
    modules: dict[Path, ModuleType]
    unimportable: list[str]  # why, for each case file that is not among the modules


def with_collected(words: Sequence[str], options: Options, work: Callable[[Collected], _Done]) -> _Done:
    """`words` are pytest's arguments. The work is done inside pytest's session, where the project can be imported."""
    plugin, complaints = _InPlaceOfRunning(options, work), io.StringIO()
    ours = ["-p", "harness.plugin", "-Wignore::pytest.PytestAssertRewriteWarning", "--collect-only", "-qq", "-s"]
    with (
        _with_a_readable_project(words) as settings,
        contextlib.redirect_stdout(io.StringIO()),
        contextlib.redirect_stderr(complaints),
    ):
        status = pytest.main([*ours, *settings, *words], [plugin])
    if plugin.error:
        raise plugin.error
    if plugin.done:
        return plugin.done[0]
    if status == pytest.ExitCode.INTERRUPTED and not plugin.problems:
        raise KeyboardInterrupt
    # pytest says only "not found" of a case in a file that cannot be imported.
    problems = plugin.problems or plugin.unimportable or [complaints.getvalue().removeprefix("ERROR: ").strip()]
    raise UsageError("\n".join(problems) or "pytest could not collect the cases; run pytest on them to see why")


@contextlib.contextmanager
def _with_a_readable_project(words: Sequence[str]) -> Iterator[list[str]]:
    """pytest stops at a pyproject.toml with a byte order mark, or in another encoding, so it is given a copy."""
    file = project_file(Path.cwd())
    is_read = file and "-c" not in words and not any(file.with_name(name).is_file() for name in _READ_FIRST)
    if not (file and is_read) or decode_text(data := file.read_bytes()).encode() == data:
        yield []
        return
    with tempfile.TemporaryDirectory(prefix="harness-") as folder:
        (copy := Path(folder, file.name)).write_text(read_toml_text(file), encoding="utf-8")
        yield ["-c", str(copy), f"--rootdir={file.parent}", f"--confcutdir={file.parent}"]


def skip_reason(item: CaseItem) -> str | None:
    """From its skip and skipif marks."""
    skipping: Any = item.config.pluginmanager.get_plugin("skipping")
    try:
        skipping.pytest_runtest_setup(item)
    except (pytest.skip.Exception, pytest.xfail.Exception) as skip:
        return str(skip) or "skipped"
    except pytest.fail.Exception as mistake:
        raise UsageError(f"{item.nodeid}: {mistake}") from None
    return None


class _InPlaceOfRunning:
    def __init__(self, options: Options, work: Callable[[Collected], Any]) -> None:
        self._options, self._work, self._streams = options, work, (sys.stdout, sys.stderr)
        self._modules: dict[Path, ModuleType] = {}
        self.problems: list[str] = []  # why some cases may be missing
        self.unimportable: list[str] = []  # of case files, which stay in the collection as errors
        self.done: list[Any] = []
        self.error: BaseException | None = None

    @pytest.hookimpl(tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> None:
        """The command's options replace those of the project's `addopts`."""
        for name in (each.name for each in fields(Options)):
            if (value := getattr(self._options, name)) != getattr(Options, name):
                setattr(config.option, destination(name), value)

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        report = yield
        if report.failed and isinstance(collector, pytest.Module) and not mentions_harness(collector.path):
            print(f"warning: left out {collector.nodeid}, which cannot be collected", file=self._streams[1])
        elif report.failed:
            self.problems.append(f"cannot collect {collector.nodeid or collector.path}:\n{report.longreprtext}")
        elif isinstance(collector, pytest.Module) and report.passed:
            if stand_ins := [each for each in report.result if isinstance(each, BrokenItem) and each.is_the_file]:
                self.unimportable.append(stand_ins[0].message)
            else:
                self._modules[collector.path] = collector.obj
        return report

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        if self.problems:
            return True
        items = [item for item in session.items if isinstance(item, CaseItem | BrokenItem)]
        collected = Collected(session.config.stash[STATE].setup, items, self._modules, self.unimportable)
        try:
            with (
                contextlib.redirect_stdout(self._streams[0]),
                contextlib.redirect_stderr(self._streams[1]),
                showing_progress(sys.stderr),
            ):
                self.done.append(self._work(collected))
        except BaseException as error:  # pytest would report it as a fault of its own
            self.error = error
        return True
