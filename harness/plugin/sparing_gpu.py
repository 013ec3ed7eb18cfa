"""A run of cases alone keeps JAX on the CPU. Ordinary tests beside them keep the GPU, but do not reserve it."""

import os
from fnmatch import fnmatch
from pathlib import Path

import pytest

from harness.plugin.collection import CaseFile
from harness.plugin.items import RecordedItem
from harness.run.jax_platform import keep_jax_from_reserving, keep_jax_on_the_cpu
from harness.sources.case_files import is_case_file

_HAS_MET_CASES = pytest.StashKey[bool]()


def pytest_collectstart(collector: pytest.Collector) -> None:
    """A case file may use JAX as it is imported, before it is known what else the run holds."""
    config = collector.config
    if _HAS_MET_CASES in config.stash or not (isinstance(collector, CaseFile) or config.option.harness_suite):
        return
    config.stash[_HAS_MET_CASES] = True
    keep_jax_from_reserving()
    paths = [config.invocation_params.dir / word.partition("::")[0] for word in config.args]
    if not any(_may_hold_tests(path, config) for path in paths):
        keep_jax_on_the_cpu()


def pytest_collection_finish(session: pytest.Session) -> None:
    are_cases = {isinstance(item, RecordedItem) for item in session.items}
    if True in are_cases:
        keep_jax_from_reserving()
    if are_cases == {True}:
        keep_jax_on_the_cpu()


def _may_hold_tests(path: Path, config: pytest.Config) -> bool:
    if not path.is_dir():
        return not path.exists() or _is_test_file(path, config)  # a name that is no path is a package's
    for folder, below, files in os.walk(path):
        below[:] = [name for name in below if not any(fnmatch(name, each) for each in config.getini("norecursedirs"))]
        if any(_is_test_file(Path(folder, name), config) for name in files):
            return True
    return False


def _is_test_file(path: Path, config: pytest.Config) -> bool:
    return any(map(path.match, config.getini("python_files"))) and not is_case_file(path, config.rootpath)
