"""What a page shows of one run's benchmarks, or of its advice, profile or tuning."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from harness.core.benchmark import Series
from harness.report.charts.chart import Chart
from harness.report.tables.csv_files import sample_rows
from harness.report.tables.frames import advice_frame, paired_frame, profile_frame, sample_frame, tuning_frame
from harness.report.tables.timings import Table, config_table, median_table, paired_table
from harness.store.benchmarks import BASELINE_FILE, read_advice, read_benchmarks, read_profile, read_tuning
from harness.store.configs import baselines_of
from harness.store.stored import RunFacts, read_facts


@dataclass
class BenchmarkView:
    tables: dict[str, Table] = field(default_factory=dict)  # by heading
    charts: list[Chart] = field(default_factory=list)
    problem: str = ""  # why there is nothing to show


def timings_view(run: RunFacts, series: Sequence[Series]) -> BenchmarkView:
    tables = {
        "Configs side by side": config_table(series),
        "This run against its baseline": paired_table(read_benchmarks(run.folder, BASELINE_FILE), series),
        "Medians": median_table(series, baselines_of(run)),
    }
    return BenchmarkView({heading: table for heading, table in tables.items() if table})


def benchmark_view(folder: Path, has_charts: bool) -> BenchmarkView:
    run, series = read_facts(folder), read_benchmarks(folder)
    view = timings_view(run, series)
    if has_charts and series:
        from harness.report.charts.benchmarks import benchmark_charts

        view.charts = list(benchmark_charts(sample_frame(sample_rows(run, series)), paired_frame([run])))
    return view


def study_view(folder: Path) -> BenchmarkView:
    from harness.report.charts.advice import advice_charts
    from harness.report.charts.speed import profile_charts, tuning_charts

    view = BenchmarkView()
    if advice := read_advice(folder):
        view.charts += advice_charts(advice_frame([(folder.name, advice)]))
    if profile := read_profile(folder):
        view.charts += profile_charts(profile_frame([(folder.name, profile)]))
    if tuning := read_tuning(folder):
        view.charts += tuning_charts(tuning_frame([(folder.name, tuning)]))
    return view
