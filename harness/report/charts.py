"""The charts of one run's benchmarks, as SVG files that follow the reader's light or dark theme."""

import io
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib import style, ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure

from harness.core.benchmark import Series, show_seconds
from harness.oracle.growth import Trend
from harness.oracle.sweeps import Sweep, find_sweeps
from harness.report.advice_plot import advice_figure
from harness.report.pages import stamp_of
from harness.report.run_view import row_name
from harness.store.benchmarks import read_advice, read_benchmarks

_INK = "#1d232a"
_THEME = "<style>svg{--ink:#1d232a}@media(prefers-color-scheme:dark){svg{--ink:#e2e7ec}}</style>"
_BLUE, _ORANGE = "#2b8cd6", "#e0740a"
_PHASE_COLOURS = (_BLUE, _ORANGE, "#14a37f", "#cc79a7", "#e6c229", "#7b6fd6", "#8a949e")
_STYLE = {
    **dict.fromkeys(("text.color", "axes.labelcolor", "axes.edgecolor", "xtick.color", "ytick.color"), _INK),
    **dict.fromkeys(("axes.spines.top", "axes.spines.right", "legend.frameon"), False),
    "svg.fonttype": "none",
    "svg.hashsalt": "harness",
    "font.size": 9,
}
_MOST_ROWS = 40  # in one chart; more go on in another
_INCHES, _ROW_INCHES = 4.3, 0.19


@dataclass(frozen=True)
class Chart:
    topic: str
    title: str
    svg: str
    notes: Sequence[str] = ()

    @property
    def file(self) -> str:
        return f"charts/{stamp_of(self.svg)}.svg"


def _svg(draw: Callable[[], Figure], parse_math: bool = False) -> str:
    with style.context(["default", _STYLE, {"text.parse_math": parse_math}]), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about glyphs that the browser draws, not matplotlib
        metadata = dict.fromkeys(("Date", "Creator", "Format", "Type"))
        draw().savefig(text := io.StringIO(), format="svg", transparent=True, metadata=metadata)
    svg = text.getvalue()
    return svg[svg.index("<svg") :].replace(_INK, "var(--ink)").replace("</svg>", f"{_THEME}</svg>")


def advice_charts(folder: Path) -> Iterator[Chart]:
    if advice := read_advice(folder):
        best = [f"Best for {advice.calls:,} calls: {advice.strategy(advice.winner).title}."] if advice.winner else []
        problems = [f"Not {each.title}: {each.problem}" for each in advice.strategies if each.problem]
        svg = _svg(partial(advice_figure, advice), parse_math=True)
        yield Chart("Break-even", advice.id, svg, [*best, *problems])


def benchmark_charts(folder: Path) -> Iterator[Chart]:
    series = read_benchmarks(folder)
    for sweep in find_sweeps(series):
        yield Chart("Compile time against size", sweep.title, _svg(partial(_growth, sweep)), sweep.findings())
    frame = pd.DataFrame(map(_row, series), columns=["device", "name", "same", "dynamic", "metric", "part", "median"])
    for device, rows in frame.groupby("device", sort=False):
        phases = _table(rows[rows["metric"] == "phase_seconds"], "name", "part")
        yield from _paged("Compiler phases", str(device), _main_phases(phases), _stacked)
    for topic, title, table in _comparisons(frame):
        yield from _paged(topic, title, table[(table > 0).all(axis=1)], _paired)


def _row(series: Series) -> tuple[object, ...]:
    name = series.title.rpartition("::")[2]
    head, space, sizes = name.partition("] ")
    name = f"{row_name(head + ']', series.device)} {sizes}" if space else row_name(name, series.device)
    same = series.case + "".join(f" {axis}={value}" for axis, value in sorted(series.variant.items()))
    return series.device, name, same, bool(series.dynamic), series.metric, series.part, series.median


def _table(rows: pd.DataFrame, index: str, columns: str) -> pd.DataFrame:
    return rows.pivot_table(index=index, columns=columns, values="median", aggfunc="mean", sort=False)


def _comparisons(frame: pd.DataFrame) -> Iterator[tuple[str, str, pd.DataFrame]]:
    """Tables of two columns of seconds."""
    for device, rows in frame.groupby("device", sort=False):
        runs = _table(rows[rows["metric"] == "run_seconds"], "same", "dynamic").reindex(columns=[False, True])
        yield "Static against dynamic", f"run time on {device}", runs.set_axis(["static", "dynamic"], axis=1)
        compiles = rows[rows["metric"] == "compile_seconds"].assign(case=lambda f: f["same"].str.split().str[0])
        totals = compiles.pivot_table(index="case", columns="dynamic", values="median", aggfunc="sum", sort=False)
        totals = totals.reindex(columns=[False, True]).set_axis(["static, all sizes", "dynamic"], axis=1)
        yield "Static against dynamic", f"compile time on {device}", totals
        for kind in ("compile", "run"):
            both = _table(rows, "name", "metric").reindex(columns=[f"{kind}_seconds", f"xla_{kind}_seconds"])
            yield "IREE against XLA", f"{kind} time on {device}", both.set_axis(["IREE", "XLA on the CPU"], axis=1)


def _paged(topic: str, title: str, table: pd.DataFrame, draw: Callable[[pd.DataFrame], Figure]) -> Iterator[Chart]:
    pages = -(-len(table) // _MOST_ROWS)
    for page, rows in enumerate(np.array_split(np.arange(len(table)), pages) if pages else (), 1):
        numbered = f"{title} ({page} of {pages})" if pages > 1 else title
        yield Chart(topic, numbered, _svg(partial(draw, table.iloc[rows])))


def _main_phases(table: pd.DataFrame) -> pd.DataFrame:
    """More colours than this cannot be told apart."""
    table = table.fillna(0.0)
    main = table.columns.isin(table.sum().nlargest(len(_PHASE_COLOURS) - 1).index)
    return table if main.all() else table.loc[:, main].assign(**{"the rest": table.loc[:, ~main].sum(axis=1)})


def _seconds_axis(axis: Axis) -> None:
    axis.set_major_formatter(ticker.FuncFormatter(lambda value, _: show_seconds(value)))
    axis.set_minor_locator(ticker.NullLocator())


def _growth(sweep: Sweep) -> Figure:
    figure = Figure(figsize=(_INCHES, 2.7))
    axes = figure.add_axes((0.15, 0.16, 0.8, 0.72))
    sizes, fit = np.array(list(sweep.points), float), sweep.growth
    is_wide = sizes[0] > 0 and sizes[-1] / sizes[0] > 20 and fit.trend is not Trend.SUPERLINEAR
    curve = (np.geomspace if is_wide else np.linspace)(sizes[0], sizes[-1], 30)
    low, high = np.array([fit.band(size) for size in curve]).T
    axes.fill_between(curve, low, high, color=_BLUE, alpha=0.2, linewidth=0, label="95% band")
    axes.plot(curve, [fit.predict(size) for size in curve], color=_BLUE, label=f"fit: {fit.trend}")
    samples = np.array([(size, time) for size, each in sweep.points.items() for time in each.samples])
    axes.plot(*samples.T, "o", color=_INK, alpha=0.6, markersize=3, markeredgewidth=0, label="compiles")
    if cliffs := [cliff.size for cliff in fit.cliffs]:
        axes.plot(cliffs, [sweep.points[size].median for size in cliffs], "x", color=_ORANGE, ms=9, label="cliff")
    axes.set(xscale="log" if is_wide else "linear", xlabel=sweep.axis, ylim=(0, 1.15 * samples[:, 1].max() or 1))
    axes.xaxis.set_major_formatter("{x:,.10g}")
    axes.xaxis.set_minor_locator(ticker.NullLocator())
    _seconds_axis(axes.yaxis)
    figure.legend(loc="upper center", ncols=4, fontsize=8, columnspacing=0.8, handlelength=1.2, handletextpad=0.4)
    return figure


def _rows_figure(table: pd.DataFrame, legend_inches: float) -> tuple[Figure, Axes]:
    height = _ROW_INCHES * len(table) + 0.4 + legend_inches
    figure = Figure(figsize=(_INCHES, height))
    names = [name if len(name) <= 30 else f"{name[:14]}…{name[-15:]}" for name in map(str, table.index)]
    left = (0.15 + 0.065 * max(map(len, names))) / _INCHES
    axes = figure.add_axes((left, 0.3 / height, 0.94 - left, (height - 0.3 - legend_inches) / height))
    axes.set_yticks(range(len(table)), ["".join(filter(str.isprintable, name)) for name in names], fontsize=8)
    axes.tick_params(axis="y", length=0)
    axes.set_ylim(len(table) - 0.4, -0.6)
    return figure, axes


def _stacked(table: pd.DataFrame) -> Figure:
    figure, axes = _rows_figure(table, 0.65)
    ends = table.cumsum(axis=1)
    for phase, colour in zip(table.columns, _PHASE_COLOURS, strict=False):
        starts = ends[phase] - table[phase]
        axes.hlines(range(len(table)), starts, ends[phase], color=colour, linewidth=10, label=str(phase))
    axes.set_xlim(left=0)
    axes.xaxis.set_major_locator(ticker.MaxNLocator(3))
    _seconds_axis(axes.xaxis)
    figure.legend(loc="upper center", ncols=3, fontsize=8, handlelength=0.8)
    return figure


def _paired(table: pd.DataFrame) -> Figure:
    figure, axes = _rows_figure(table, 0.35)
    places, (first, second) = range(len(table)), table.columns
    axes.hlines(places, table[first], table[second], color="grey", linewidth=1)
    axes.plot(table[first], places, "o", color=_BLUE, markersize=5, label=first)
    axes.plot(table[second], places, "D", color=_ORANGE, markersize=4, label=second)
    values = table.to_numpy()
    axes.set(xscale="log", xlim=10.0 ** np.array([np.floor(np.log10(values.min())), np.log10(values.max() * 2)]))
    axes.xaxis.set_major_locator(
        ticker.LogLocator(subs=(1, 3) if values.max() < 10 * values.min() else (1,), numticks=4)
    )
    _seconds_axis(axes.xaxis)
    axes.grid(axis="x", color="grey", alpha=0.25)
    figure.legend(loc="upper right", ncols=2, fontsize=8)
    return figure
