"""Collects the suites that --suite names."""

from collections.abc import Generator, Iterator
from typing import Any

import pytest

from harness.core.errors import UsageError
from harness.plugin.items import CaseItem
from harness.plugin.startup import lasting_objects
from harness.plugin.state import STATE, usage_errors

_SUITES = pytest.StashKey[list[Any]]()


class SuiteCollector(pytest.Collector):
    def __init__(self, *, suite: Any, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.suite = suite

    def collect(self) -> list[pytest.Item]:
        with lasting_objects():
            return list(self._items())

    def _items(self) -> Iterator[pytest.Item]:
        state = self.config.stash[STATE]
        state.start_probing()
        rules_file = state.rules_file(None) or self.suite.rules_file
        try:
            subjects = self.suite.subjects()
        except UsageError as error:
            state.defer(error)
            return
        for subject in subjects:
            yield from CaseItem.for_each_device(self, subject, rules_file)


@pytest.hookimpl(trylast=True)
def pytest_configure(config: pytest.Config) -> None:
    from harness.sources.suites import Suite

    with usage_errors():
        suites = [Suite.parse(text, config.invocation_params.dir) for text in config.option.harness_suite]
    config.stash[_SUITES] = list(dict.fromkeys(suites))
    if config.args_source is not config.ArgsSource.ARGS:
        config.args = []


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(
    collector: pytest.Collector,
) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
    report = yield
    if isinstance(collector, pytest.Session):
        names: list[str] = []
        for suite in collector.config.stash[_SUITES]:
            name = f"suite-{suite.kind}"
            names.append(name)
            name += f"-{names.count(name)}" if names.count(name) > 1 else ""
            report.result.append(SuiteCollector.from_parent(collector, name=name, nodeid=name, suite=suite))
    return report
