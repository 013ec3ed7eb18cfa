"""Collects the suites that --suite names."""

from collections.abc import Generator, Iterator
from typing import Any

import pytest

from harness.core.errors import UsageError
from harness.plugin.items import CaseItem
from harness.plugin.startup import lasting_objects
from harness.plugin.state import STATE, usage_errors

_SUITES = pytest.StashKey[dict[str, Any]]()


class SuiteCollector(pytest.Collector):
    def __init__(self, *, suite: Any, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.suite = suite

    def collect(self) -> list[pytest.Item]:
        with lasting_objects():
            return list(self._items())

    def _items(self) -> Iterator[pytest.Item]:
        state = self.config.stash[STATE]
        state.setup.start_probing()
        rules_file = state.rules_file(None) or self.suite.rules_file
        try:
            subjects = self.suite.subjects()
        except UsageError as error:
            state.defer(error)
            return
        yield from CaseItem.for_each_target(self, subjects, rules_file)


@pytest.hookimpl(trylast=True)
def pytest_configure(config: pytest.Config) -> None:
    from harness.sources.suites import named_suites

    with usage_errors():
        config.stash[_SUITES] = named_suites(config.option.harness_suite, config.invocation_params.dir)
    if config.args_source is not config.ArgsSource.ARGS:
        config.args = []


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(
    collector: pytest.Collector,
) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
    report = yield
    if isinstance(collector, pytest.Session):
        for name, suite in collector.config.stash[_SUITES].items():
            report.result.append(SuiteCollector.from_parent(collector, name=name, nodeid=name, suite=suite))
    return report
