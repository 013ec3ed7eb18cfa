"""The charts that `harness report --figures` writes out, and the names of their files."""

import itertools
import re
from collections.abc import Iterator
from pathlib import Path

from harness.report.charts.advice import advice_charts
from harness.report.charts.benchmarks import benchmark_charts
from harness.report.charts.chart import Chart
from harness.report.charts.failures import error_charts, piece_charts
from harness.report.charts.results import suite_charts, tolerance_charts
from harness.report.charts.speed import profile_charts, tuning_charts
from harness.report.history.ledger import Ledger
from harness.report.site.build import ADVICE_SHOWN
from harness.report.tables.frames import Tables, tables_of
from harness.store.benchmarks import STUDIES, read_benchmarks
from harness.store.runs import run_folder
from harness.store.stored import read_run

_LONGEST_NAME = 120


def newest_charts(results: Path, ledger: Ledger) -> dict[str, Chart]:
    """Of the newest run of each kind and of each suite, and of the benchmarks and advice on the first page."""
    last_of_kind = {run.kind: position for position, run in enumerate(ledger.runs)}
    advised = [position for position, run in enumerate(ledger.runs) if run.kind in STUDIES][-ADVICE_SHOWN:]
    wanted = {*last_of_kind.values(), *ledger.last_of_suite.values(), *advised, ledger.last_benchmarked}
    charts: dict[str, Chart] = {}
    for position in sorted(each for each in wanted if each is not None):
        folder = run_folder(results, ledger.runs[position].id)
        for chart in _charts_of(tables_of([(read_run(folder), read_benchmarks(folder))])):
            stem = re.sub(r"[^a-z0-9_+]+", "-", f"{folder.name} {chart.topic} {chart.title}".lower())
            stem = stem[:_LONGEST_NAME].strip("-")
            names = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
            charts[next(name for name in names if name not in charts)] = chart
    return charts


def _charts_of(run: Tables) -> Iterator[Chart]:
    yield from tolerance_charts(run.results)
    yield from suite_charts(run.results)
    yield from error_charts(run.errors)
    yield from piece_charts(run.pieces)
    yield from benchmark_charts(run.benchmarks, run.paired) if len(run.benchmarks) else ()
    yield from advice_charts(run.advice)
    yield from profile_charts(run.profiles)
    yield from tuning_charts(run.tunings)
