"""The report's charts as matplotlib figures, for a notebook or a paper.

    tables = harness.load_results("reports")
    harness.plots.growth(tables, about="transpose_sweep cpu").savefig("growth.pdf")

Each function takes the same arguments, and returns the `Figure` that it drew on.

Args:
    data: What `harness.load_results` returns, or any rows of the DataFrame that the function names.
    ax: The axes to draw on. Without it the chart gets a new figure of pyplot's, in your matplotlib style.
    run: The id of a run. Without it, the newest that has such a chart.
    about: Words that the chart's title must have, such as a case and a target. The first chart that has them is drawn.

Raises:
    UsageError: There is no such chart. The message lists those that there are.
"""

import re
from collections.abc import Callable, Iterable, Iterator

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from pandas import DataFrame

from harness.core.errors import UsageError
from harness.report.charts import advice, benchmarks, failures, history, results, speed
from harness.report.charts.chart import Chart
from harness.report.tables import frames
from harness.report.tables.csv_files import SAMPLE_COLUMNS
from harness.report.tables.frames import Tables

__all__ = [
    "against_baseline",
    "against_xla",
    "break_even",
    "candidates",
    "configs",
    "growth",
    "pass_rate",
    "phases",
    "pieces",
    "static_against_dynamic",
    "suite",
    "time_by_line",
    "tolerance",
    "trend",
    "wrong_elements",
]

_Data = Tables | DataFrame
_Charts = Callable[[DataFrame], Iterator[Chart]]
_COLUMNS = {
    "results": ("run", "device", "config", "verdict", "margin", "suite", "group", "dtype"),
    "benchmarks": SAMPLE_COLUMNS,
    "paired": (*SAMPLE_COLUMNS, "side"),
    "advice": frames.ADVICE_COLUMNS,
    "profiles": frames.PROFILE_COLUMNS,
    "tunings": frames.TUNING_COLUMNS,
    "pieces": frames.PIECE_COLUMNS,
    "errors": frames.ERROR_COLUMNS,
}
_OF_RUNS = ("started", "machine", "partial", "run_kind")
_WORD = re.compile(r"[\w+]+")
_MOST_TITLES = 20


def tolerance(data: _Data, ax: Axes | None = None, *, run: str | None = None, about: str = "") -> Figure:
    """How much of their tolerance a run's passes used. From `results`."""
    return _drawn(_of_a_run(results.tolerance_charts, "results", data, run), "pass with a margin", about, ax)


def suite(data: _Data, ax: Axes | None = None, *, run: str | None = None, about: str = "") -> Figure:
    """The share of a suite that passed on one target, by op group and dtype. From `results`."""
    return _drawn(_of_a_run(results.suite_charts, "results", data, run), "judged case of a suite", about, ax)


def growth(data: _Data, ax: Axes | None = None, *, run: str | None = None, about: str = "") -> Figure:
    """Compile time against size, with the fitted curve and any cliff. From `benchmarks`."""
    charts = _of_a_run(benchmarks.growth_charts, "benchmarks", data, run)
    return _drawn(charts, "benchmark at four sizes or more", about, ax)


def phases(data: _Data, ax: Axes | None = None, *, run: str | None = None, about: str = "") -> Figure:
    """The time of each phase of the compiler, on one target. From `benchmarks`."""
    charts = _of_a_run(benchmarks.phase_charts, "benchmarks", data, run)
    return _drawn(charts, "benchmark with the times of the compiler's phases", about, ax)


def configs(data: _Data, ax: Axes | None = None, *, run: str | None = None, about: str = "") -> Figure:
    """Compile or run times under each config, on one device. From `benchmarks`."""
    charts = _of_a_run(benchmarks.config_charts, "benchmarks", data, run)
    return _drawn(charts, "benchmark under two configs", about, ax)


def static_against_dynamic(data: _Data, ax: Axes | None = None, *, run: str | None = None, about: str = "") -> Figure:
    """Compile or run times with static sizes, and with dynamic ones. From `benchmarks`."""
    charts = _of_a_run(benchmarks.static_dynamic_charts, "benchmarks", data, run)
    return _drawn(charts, "benchmark with both static and dynamic sizes", about, ax)


def against_xla(data: _Data, ax: Axes | None = None, *, run: str | None = None, about: str = "") -> Figure:
    """Compile or run times on one target, beside XLA's. From `benchmarks`."""
    return _drawn(_of_a_run(benchmarks.xla_charts, "benchmarks", data, run), "benchmark that timed XLA", about, ax)


def against_baseline(data: _Data, ax: Axes | None = None, *, run: str | None = None, about: str = "") -> Figure:
    """Compile or run times on both sides of a paired run. From `paired`."""
    return _drawn(_of_a_run(benchmarks.paired_charts, "paired", data, run), "paired benchmark", about, ax)


def wrong_elements(data: _Data, ax: Axes | None = None, *, run: str | None = None, about: str = "") -> Figure:
    """Where the wrong elements lie in one output of a failure. From `errors`."""
    charts = _of_a_run(failures.error_charts, "errors", data, run)
    return _drawn(charts, "mismatch that still has its folder", about, ax)


def pieces(data: _Data, ax: Axes | None = None, *, run: str | None = None, about: str = "") -> Figure:
    """The error of each piece of a failure against its depth, after --piecewise. From `pieces`."""
    charts = _of_a_run(failures.piece_charts, "pieces", data, run)
    return _drawn(charts, "failure that was checked with --piecewise", about, ax)


def break_even(data: _Data, ax: Axes | None = None, *, run: str | None = None, about: str = "") -> Figure:
    """The advisor's total cost of each strategy against the number of calls. From `advice`."""
    return _drawn(_of_a_run(advice.advice_charts, "advice", data, run), "run of `harness advise`", about, ax)


def time_by_line(data: _Data, ax: Axes | None = None, *, run: str | None = None, about: str = "") -> Figure:
    """The time of each line of Python in one call. From `profiles`."""
    return _drawn(_of_a_run(speed.profile_charts, "profiles", data, run), "run of `harness profile`", about, ax)


def candidates(data: _Data, ax: Axes | None = None, *, run: str | None = None, about: str = "") -> Figure:
    """What became of each config that the tuner tried. From `tunings`."""
    return _drawn(_of_a_run(speed.tuning_charts, "tunings", data, run), "run of `harness tune`", about, ax)


def pass_rate(data: _Data, ax: Axes | None = None, *, about: str = "") -> Figure:
    """The pass rate of each target over all runs on one machine. From `results.merge(runs)`."""
    return _drawn(history.pass_rate_charts(_with_runs("results", data)), "judged case", about, ax)


def trend(data: _Data, ax: Axes | None = None, *, about: str = "") -> Figure:
    """One metric of one case over all runs on one machine. From `benchmarks.merge(runs)`."""
    return _drawn(history.trend_charts(_with_runs("benchmarks", data)), "benchmark", about, ax)


def _checked(data: object, name: str, columns: Iterable[str]) -> DataFrame:
    wanted = f"give what harness.load_results returns, or rows of its {name}"
    if not isinstance(data, DataFrame):
        raise UsageError(f"cannot draw a {type(data).__name__}: {wanted}")
    if missing := [column for column in columns if column not in data]:
        raise UsageError(f"the DataFrame lacks the column(s) {', '.join(missing)}: {wanted}")
    return data


def _with_runs(table: str, data: _Data) -> DataFrame:
    merged = getattr(data, table).merge(data.runs, on="run") if isinstance(data, Tables) else data
    return _checked(merged, f"`{table}.merge(runs)`", (*_COLUMNS[table], *_OF_RUNS))


def _of_a_run(charts: _Charts, table: str, data: _Data, run: str | None) -> Iterator[Chart]:
    """The newest run's come first. The files of a run are read only when its turn comes."""
    frame = data.runs if isinstance(data, Tables) else _checked(data, f"`{table}`", _COLUMNS[table])
    ids = list(frame["run"].unique())[::-1]
    if run is not None and run not in ids:
        raise UsageError(f"there is no run {run!r} in the data; the newest are: {', '.join(ids[:5]) or 'none'}")
    for each in ids if run is None else [run]:
        yield from charts(getattr(data.of_run(each), table) if isinstance(data, Tables) else data[data["run"] == each])


def _drawn(charts: Iterable[Chart], needed: str, about: str, ax: Axes | None) -> Figure:
    chart = _first_about(charts, needed, about)
    if ax is None:
        from matplotlib import pyplot  # a notebook shows only the figures that pyplot knows

        return chart.fill(pyplot.figure())
    chart.draw_on(ax)
    return ax.figure.figure  # the whole figure, also of axes in a subfigure


def _first_about(charts: Iterable[Chart], needed: str, about: str) -> Chart:
    words, others = set(_WORD.findall(about)), {}
    for chart in charts:
        if words <= set(_WORD.findall(chart.title)):
            return chart
        others[chart.title] = chart.topic
    if not others:
        raise UsageError(f"there is nothing to draw: the data has no {needed}")
    titles = "".join(f"\n  {title}" for title in list(others)[:_MOST_TITLES])
    raise UsageError(f"no chart is about {about!r}; choose words from one of these {len(others):,} titles:{titles}")
