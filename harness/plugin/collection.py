"""Finds case files, and the cases in them."""

import functools
import inspect
import re
import sys
import traceback
from collections.abc import Generator, Iterable
from pathlib import Path
from types import ModuleType
from typing import Any

import pytest

from harness.core.declaration import DECLARATIONS
from harness.plugin.items import BrokenItem, CaseItem, declared_items
from harness.plugin.startup import lasting_objects
from harness.plugin.state import STATE, usage_errors
from harness.sources.case_files import SHIPPED_CASES, import_case_file

_USES_HARNESS = re.compile(rb"^\s*(from\s+harness\b|import\s.*\bharness\b|@(case|scenario)\(.*\[[\"'])", re.MULTILINE)


def _mentions_harness(path: Path) -> bool:
    try:
        return _USES_HARNESS.search(path.read_bytes().removeprefix(b"\xef\xbb\xbf").replace(b"\0", b"")) is not None
    except OSError:
        return False


@functools.cache
def _holds_cases(folder: Path) -> bool:
    """A stranger's folder may be called cases too, and must not be imported."""
    return any(_mentions_harness(file) for file in folder.rglob("*.py"))


def _is_test_file(path: Path, config: pytest.Config) -> bool:
    return any(path.match(pattern) for pattern in config.getini("python_files"))


def _is_case_file(path: Path, config: pytest.Config) -> bool:
    """Files that pytest collects by name are left to it; pytest_pycollect_makeitem finds their cases."""
    if path.suffix != ".py" or path.name in ("conftest.py", "__init__.py") or _is_test_file(path, config):
        return False
    return _lies_among_cases(path, config)


def _lies_among_cases(path: Path, config: pytest.Config) -> bool:
    folder = next((parent for parent in path.parents if parent.name == "cases"), None)
    if folder and config.rootpath.is_relative_to(folder) and folder != config.rootpath:
        return _mentions_harness(path)  # the whole project happens to lie under such a folder
    return bool(folder and _holds_cases(folder))


class CaseFile(pytest.Module):
    """Unlike a test module, it may have any name, and one that fails to import does not stop the run."""

    @classmethod
    def at(cls, path: Path, parent: pytest.Collector) -> "CaseFile":
        shipped: dict[str, Any] = (
            {"nodeid": path.relative_to(SHIPPED_CASES.parent).as_posix()} if SHIPPED_CASES in path.parents else {}
        )
        return cls.from_parent(parent, path=path, **shipped)

    def _getobj(self) -> ModuleType:
        name = self.path.stem
        if name in sys.modules and getattr(sys.modules[name], "__file__", None) == str(self.path):
            return sys.modules[name]  # a neighbour has imported it
        if (self.path.parent / "__init__.py").is_file() or _is_test_file(self.path, self.config):
            try:
                return super()._getobj()
            except self.CollectError as error:  # its text is a whole traceback
                raise (error.__cause__ or error) from None
        return import_case_file(self.path)

    def collect(self) -> Iterable[pytest.Item | pytest.Collector]:
        with lasting_objects():
            self.config.stash[STATE].start_probing()
            return self._collect()

    def _collect(self) -> Iterable[pytest.Item | pytest.Collector]:
        try:
            self.obj  # noqa: B018
        except (Exception, SystemExit) as error:
            lines = [
                frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(self.path)
            ]
            where = self.path.name + (f":{lines[-1]}" if lines else "")
            return BrokenItem.telling(self, self.path.stem, f"cannot import {where}", error)
        return super().collect()


@pytest.hookimpl(trylast=True)
def pytest_configure(config: pytest.Config) -> None:
    if config.option.harness_shipped_cases and config.args_source is not config.ArgsSource.ARGS:
        config.args = [str(SHIPPED_CASES)]


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    if not parent.session.isinitpath(file_path) and _is_case_file(file_path, parent.config):
        return CaseFile.at(file_path, parent)
    return None


@pytest.hookimpl(tryfirst=True)
def pytest_pycollect_makemodule(module_path: Path, parent: pytest.Collector) -> pytest.Module | None:
    """pytest itself collects any file that is named on the command line."""
    config = parent.config
    if _is_test_file(module_path, config):
        is_ours = _lies_among_cases(module_path, config)
    else:
        is_ours = _mentions_harness(module_path) or _is_case_file(module_path, config)
    return CaseFile.at(module_path, parent) if is_ours else None


def _declarations(obj: object) -> Any:
    """Also those that a decorator above @case has copied, as jax.jit does. It runs none of the object's code."""
    return inspect.getattr_static(obj, DECLARATIONS, None) if callable(obj) else None


@pytest.hookimpl(tryfirst=True)
def pytest_pycollect_makeitem(collector: pytest.Module | pytest.Class, name: str, obj: object) -> Any:
    declarations = _declarations(obj)
    if not declarations:
        return None
    home, own_name = sys.modules.get(obj.__module__), getattr(obj, "__name__", "")
    is_elsewhere = home is not collector.module or name != own_name
    if is_elsewhere and _declarations(getattr(home, own_name, None)) is declarations:
        return []  # imported from the file that it belongs to, or made from a case as by jax.grad
    try:
        return declared_items(collector, name, declarations, getattr(obj, "pytestmark", ()))
    except Exception as error:
        return BrokenItem.telling(collector, name, f"{name} is declared wrongly", error)


@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> Generator[None]:
    state = config.stash[STATE]
    with usage_errors():
        state.raise_deferred()
        for item in items:
            if isinstance(item, CaseItem):
                state.rules_in(item.rules_file)
    if "download" not in config.option.markexpr:
        items[:] = [item for item in items if not (isinstance(item, CaseItem) and item.get_closest_marker("download"))]
    yield
