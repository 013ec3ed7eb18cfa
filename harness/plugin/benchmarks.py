"""What --benchmark-only changes: which cases run, how they are measured, and what is written and printed."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

import pytest

from harness.backends.devices import BUILT_IN
from harness.core.config import Config
from harness.core.errors import UsageError
from harness.core.target import Target
from harness.plugin.benchmark_items import BenchmarkItem
from harness.plugin.items import ITEM_CLASS, CaseItem
from harness.plugin.recording import Recorder
from harness.plugin.state import RunState, usage_errors
from harness.sources.case_files import SHIPPED_CASES
from harness.store.runs import BENCHMARKS_FILE

if TYPE_CHECKING:
    from harness.core.benchmark import Series
    from harness.tools.bench.measure import Measurement

_MOST_AT_ONCE = 64  # a group's inputs and expected values are all in memory


def is_paired(option: Any) -> bool:
    return bool(option.harness_paired or option.harness_baseline_compile or option.harness_baseline_flag)


def configure(state: RunState, recorder: Recorder) -> None:
    config = state.config
    if config.getoption("benchmark_only", False):
        benchmarks = Benchmarks(state, recorder)
        kind: type[CaseItem] = BenchmarkItem
        config.stash[ITEM_CLASS] = kind
        config.pluginmanager.register(benchmarks, "harness-benchmarks")
        with usage_errors():
            benchmarks.paired  # noqa: B018  (a bad path or flag is refused before any work is done)
    elif is_paired(state.option):
        raise pytest.UsageError("--paired, --baseline-compile and --baseline-flag need --benchmark-only")


class Benchmarks:
    """pytest-benchmark refuses xdist, so this always lives in the one process that also records."""

    def __init__(self, state: RunState, recorder: Recorder) -> None:
        self._state, self._recorder = state, recorder
        self._waiting: dict[BenchmarkItem, Measurement] = {}
        self._started: set[BenchmarkItem] = set()
        self._series: list[Series] = []
        self._paired_verdict = ""
        self._baselines: dict[str, Target | None] = {}  # by device

    @cached_property
    def paired(self) -> dict[str, Config]:
        """What each of the run's configs is set against."""
        option, setup = self._state.option, self._state.setup
        if not is_paired(option):
            return {}
        configs = setup.configs_with(option.harness_baseline_compile, option.harness_baseline_flag or ())
        setup.check_configs(configs)
        return {config.name: config for config in configs}

    def _baseline(self, target: Target) -> Target | None:
        from harness.run.on_baseline import baseline_of

        setup = self._state.setup
        if target.device_name not in self._baselines:
            self._baselines[target.device_name] = (
                None if self.paired else baseline_of(target, setup.targets, setup.engine)
            )
            self._recorder.writer.update(baselines=self._baseline_names)
        return self._baselines[target.device_name]

    @property
    def _baseline_names(self) -> dict[str, str]:
        return {name: each.device_name for name, each in self._baselines.items() if each}

    @property
    def _rounds(self) -> int:
        from harness.tools.bench.measure import PAIRED_ROUNDS

        config = self._state.config
        words = [*map(str, config.invocation_params.args), *config.getini("addopts")]
        is_stated = any(word.startswith("--benchmark-min-rounds") for word in words)
        return PAIRED_ROUNDS if self.paired and not is_stated else config.option.benchmark_min_rounds

    def pytest_collection_modifyitems(self, config: pytest.Config, items: list[pytest.Item]) -> None:
        """All the shipped cases on all devices would take hours, so only a deliberate choice goes past the sweeps."""
        if config.option.keyword or config.option.markexpr:
            return
        left_out = {item for item in items if isinstance(item, BenchmarkItem) and not self._is_default(item)}
        if left_out:
            config.hook.pytest_deselected(items=[item for item in items if item in left_out])
            items[:] = [item for item in items if item not in left_out]

    def _is_default(self, item: BenchmarkItem) -> bool:
        if SHIPPED_CASES not in item.path.parents or item.session.isinitpath(item.path):
            return True
        is_wanted_device = self._state.option.harness_device or item.target.device_name == "cpu"
        return bool(is_wanted_device and item.get_closest_marker("sweep") and item.subject.is_for(item.target))

    def measurement_of(self, item: BenchmarkItem) -> "Measurement":
        """The first of a case's items on a device measures them all."""
        from harness.tools.bench.measure import measure

        if item not in self._waiting:
            others = [each for each in item.session.items if each is not item and self._joins(each, item)]
            group: list[Any] = [item, *others][:_MOST_AT_ONCE]
            self._started.update(group)
            engine, listings = self._state.setup.engine, [each.listing for each in group]
            measured = measure(engine, listings, self._rounds, self._baseline(item.target), self.paired)
            self._waiting |= {each: measured[each.nodeid] for each in group}
        measurement = self._waiting.pop(item)
        try:
            self._record(measurement)
        except UsageError as error:
            pytest.exit(str(error), pytest.ExitCode.USAGE_ERROR)
        return measurement

    def _joins(self, other: pytest.Item, item: BenchmarkItem) -> bool:
        if not isinstance(other, BenchmarkItem) or other in self._started:
            return False
        will_run = other.subject.marks == item.subject.marks or not (
            other.get_closest_marker("skip") or other.get_closest_marker("skipif")
        )
        is_same_case = (other.parent, other.case) == (item.parent, item.case)
        return will_run and is_same_case and other.target.device_name == item.target.device_name

    def _record(self, measurement: "Measurement") -> None:
        from harness.store.benchmarks import BASELINE_FILE

        writer, option = self._recorder.writer, self._state.option
        if not self._series:
            other = {"compiler": option.harness_baseline_compile, "flags": option.harness_baseline_flag or []}
            target = Target(BUILT_IN["cpu"], config=next(iter(self.paired.values()), Config()))
            paired = (
                {"baseline": other | {"version": self._state.setup.versions(target)["iree_compiler"]}}
                if self.paired
                else {}
            )
            writer.update(kind="benchmark", rounds=self._rounds, **paired)
        self._series += measurement.series
        for file_name, lines in ((BENCHMARKS_FILE, measurement.series), (BASELINE_FILE, measurement.paired)):
            for series in lines:
                writer.append_line(file_name, series.to_json())
        if measurement.paired_problem:
            self._paired_verdict = f"the baseline failed: {measurement.paired_problem}"

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        # A resumed run may have measured nothing itself.
        if not (self.paired and (self._state.run_folder / BENCHMARKS_FILE).exists()):
            return
        from harness.report.history.comparison import compare_sides

        try:
            comparison = compare_sides(self._state.run_folder)
            self._paired_verdict, is_red = (
                "\n".join([self._paired_verdict, comparison.text()]).strip(),
                comparison.is_red,
            )
        except UsageError as error:
            self._paired_verdict, is_red = f"nothing was compared: {self._paired_verdict or error}", True
        if is_red and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if not (self._series or self._paired_verdict):
            return
        from harness.report.text.terminal import config_lines, growth_lines, median_lines

        sections = {
            "benchmarks": median_lines(self._series, self._baseline_names),
            "configs side by side": config_lines(self._series),
            "growth of compile time": growth_lines(self._series),
            "paired comparison": self._paired_verdict.splitlines(),
        }
        for title, lines in sections.items():
            if lines:
                terminalreporter.section(title)
            for line in lines:
                terminalreporter.line(line)
