"""Builds the site from the stored runs."""

import contextlib
import itertools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from markupsafe import Markup

from harness.core.atomic import write_atomically
from harness.core.errors import UsageError
from harness.core.garbage import no_cycle_collection
from harness.report.charts.chart import Chart
from harness.report.history.ledger import TREND_METRICS, Ledger, Trend
from harness.report.history.summaries import Slowdown, key_of
from harness.report.names import in_natural_order
from harness.report.site import run_view, trend_view
from harness.report.site.benchmark_view import BenchmarkView, benchmark_view, study_view
from harness.report.site.evidence import Evidence
from harness.report.site.gallery import chart_file
from harness.report.site.pages import Memory, Pages, open_pages, stamp_of
from harness.report.site.reading import read_ahead, read_for_site
from harness.report.site.rendering import asset, failure_page, render, run_page, trend_page
from harness.report.tables.csv_files import RESULT_COLUMNS, csv_text, result_rows
from harness.report.tables.frames import result_frame
from harness.report.tables.margins import margin_histogram
from harness.report.text.markdown import markdown_summary
from harness.store.benchmarks import ADVICE_FILE, BASELINE_FILE, STUDIES
from harness.store.runs import BENCHMARKS_FILE, RESULTS_FILE, RUN_FILE
from harness.store.stored import NewerFormat, StoredRun, list_runs, read_run, run_folders

MOST_INDEX_BYTES = 1_900_000
_INDEX_ROWS = (6000, 2000, 500, 100, 10)  # tried in turn, until the first page is small enough
ADVICE_SHOWN = 6
MOST_PAGES_WITHOUT_FILES = 1000  # of one run's failures; the others have little to add to their signature's entry
_MOST_FAILURES_DRAWN = 500  # each takes a tenth of a second


@dataclass(frozen=True)
class Site:
    index: Path
    ledger: Ledger
    damaged: list[str]  # a warning for each run that was skipped
    refused: list[str]  # and for each of a newer format
    markdown: str


def build(results: Path, reuse: bool, readers: int, every_chart: bool) -> Site:
    run_folders(results)  # refuses a wrong folder before anything is written into it
    try:
        with open_pages(results, reuse) as pages, no_cycle_collection():  # millions of objects, and few cycles
            unlisted, timings = _update_ledger(results, pages, readers)
            refusals = [*unlisted, *pages.memory.refusals]
            if not pages.memory.ledger.runs:
                raise UsageError(f"{results} holds no run that can be read: " + "; ".join(text for text, _ in refusals))
            markdown = _Builder(results, pages, [text for text, _ in refusals], timings, every_chart).write_all()
    except OSError as error:
        raise UsageError(f"cannot write the report into {results}: {error.strerror or error}") from None
    damaged, refused = ([text for text, is_newer in refusals if is_newer is wanted] for wanted in (False, True))
    return Site(results / pages.first_page, pages.memory.ledger, damaged, refused, markdown)


def _run_stamp(folder: Path) -> str:
    facts: list[object] = [folder.name]
    for name in (RUN_FILE, RESULTS_FILE, BENCHMARKS_FILE, BASELINE_FILE, ADVICE_FILE):
        with contextlib.suppress(OSError):
            status = (folder / name).stat()
            facts += [name, status.st_size, status.st_mtime_ns]
    return stamp_of(facts)


def _update_ledger(
    results: Path, pages: Pages, readers: int
) -> tuple[list[tuple[str, bool]], dict[str, BenchmarkView]]:
    """Adds the new runs, or starts again if an older one changed.

    Returns why any run could not be listed, and the timings of each new run by its id.
    """

    def refusal(error: UsageError) -> tuple[str, bool]:
        return _told(error, results), isinstance(error, NewerFormat)

    unlisted: list[tuple[str, bool]] = []
    stamps = {folder: _run_stamp(folder) for folder in run_folders(results)}  # first: a run may be growing
    folders = [run.folder for run in list_runs(results, lambda error: unlisted.append(refusal(error)))]
    wanted = [stamps.get(folder, "") for folder in folders]
    if wanted[: len(pages.memory.stamps)] != pages.memory.stamps:
        pages.memory = Memory()
    memory = pages.memory
    new, timings = folders[len(memory.stamps) :], {}
    for folder, ahead in zip(new, read_ahead(new, readers), strict=True):
        try:
            reading = ahead or read_for_site(folder)
        except UsageError as error:
            memory.refusals.append(refusal(error))
        else:
            memory.ledger.add(reading.digest, reading.series)
            timings[folder.name] = reading.timings
    memory.stamps = wanted
    memory.ledger.find_slowdowns(results / "runs")
    return unlisted, timings


class _Builder:
    def __init__(
        self, results: Path, pages: Pages, warnings: list[str], timings: dict[str, BenchmarkView], every_chart: bool
    ) -> None:
        self._results, self._pages, self._warnings, self._timings = results, pages, warnings, timings
        self._ledger, self._every_chart = pages.memory.ledger, every_chart
        self._steps = self._ledger.steps()
        self._views: dict[int, dict[str, Any]] = {}
        self._benchmark_views: dict[int, BenchmarkView] = {}

    def _folder(self, position: int) -> Path:
        return self._results / "runs" / self._ledger.runs[position].id

    def _render(self, template: str, page: str | None, **values: Any) -> str:
        shared = {"ledger": self._ledger, "runs": self._ledger.runs, "first_page": self._pages.first_page}
        drawing = {"chart_file": partial(chart_file, self._pages), "every_chart": self._every_chart}
        return render(template, page, **shared, **drawing, has_page=self._pages.has, **values)

    def _write(self, template: str, page: str, **values: Any) -> None:
        self._pages.write(page, self._render(template, page, **values))

    def write_all(self) -> str:
        """Returns the newest run's summary in Markdown."""
        ledger, pages, newest = self._ledger, self._pages, len(self._ledger.runs) - 1
        for name in ("style.css", "site.js"):
            pages.part(name, stamp_of(asset(name)), partial(pages.write, name, asset(name)))
        for position, run in enumerate(ledger.runs):
            steps = [step for step in self._steps if step.run == position]
            files = ledger.is_detailed(position) and _failure_folders(self._folder(position))
            stamp = stamp_of(files, run.benchmark_news, steps)
            pages.part(run_page(run.id), stamp, partial(self._write_run, position, steps))
        self._write_history()
        earlier, view = ledger.lasting_slowdowns(), self._view(newest)
        results = view["stored"].results if view["stored"] else ()
        markdown = markdown_summary(ledger, earlier, self._warnings, view["splits"], view["needless_rewrites"], results)
        pages.write("summary.md", markdown)
        pages.write("results.csv", csv_text(RESULT_COLUMNS, result_rows(view["stored"]) if view["stored"] else ()))
        extras = {"earlier": earlier, "warnings": self._warnings, "charts": self._first_page_charts(), "steps": []}
        for rows in _INDEX_ROWS:
            page = self._render("run.html", None, **view, **extras, most_rows=rows)
            if len(page.encode(errors="backslashreplace")) <= MOST_INDEX_BYTES:
                break
        write_atomically(self._results / pages.first_page, page)
        return markdown

    def _view(self, position: int) -> dict[str, Any]:
        run = self._ledger.runs[position]
        view: dict[str, Any] = {"position": position, "run": run, "stored": None, "splits": [], "needless_rewrites": {}}
        if position in self._views or not self._ledger.is_detailed(position):
            return self._views.get(position, view)
        try:
            stored = read_run(self._folder(position))
        except UsageError as error:  # in a field that the ledger has no use for, and did not read
            return view | {"problem": _told(error, self._results)}
        listed = (*run.broken.entries, *run.standing.entries, *run.known.entries)
        entries = {key_of(entry): entry for entry in listed}
        # A run that is still being written may have grown since the ledger read it.
        results = [each for each in stored.results if not each.verdict.is_failure or key_of(each) in entries]
        passes, groups = run_view.by_margin(results), run_view.failure_groups(results)
        heat_maps = run_view.heat_maps(results)
        view |= {
            "stored": stored,
            "entries": entries,
            "new_ids": {entry.id for entry in (*run.broken.entries, *run.fixed.entries)},
            "evidence": self._evidence(stored, groups),
            "rows": run_view.matrix(results),
            "groups": groups,
            "splits": run_view.config_splits(results),
            "needless_rewrites": run_view.needless_rewrites(results),
            "passes": passes,
            "noted": run_view.passes_by_hint(results),
            "histogram": margin_histogram(each.margin or 0 for each in passes),
            "heat_maps": heat_maps,
            "run_charts": _run_charts(stored) if self._every_chart and (passes or heat_maps) else None,
        }
        self._views = {position: view}
        return view

    def _evidence(self, stored: StoredRun, groups: Sequence[run_view.FailureGroup]) -> dict[str, Evidence]:
        """Charts go first to the failure that stands for each signature."""
        ordered = [*(group.members[0] for group in groups), *(each for group in groups for each in group.members[1:])]
        evidence = {key_of(each): Evidence(stored, each) for each in ordered}
        drawable = (each for each in evidence.values() if each.error_maps or each.pieces)
        for each in itertools.islice(drawable, _MOST_FAILURES_DRAWN if self._every_chart else 0):
            each.is_drawn = True
        return evidence

    def _write_run(self, position: int, steps: Sequence[Slowdown]) -> None:
        view = self._view(position)
        run = view["run"]
        charts = self._charts(position, run_page(run.id)) if run.has_benchmarks or run.kind in STUDIES else ""
        most_rows = None if self._ledger.is_detailed(position) else _INDEX_ROWS[0]
        extras = {"earlier": [], "warnings": [], "charts": Markup(charts), "steps": steps, "most_rows": most_rows}
        evidence = view.get("evidence", {}).values()
        without_files = sorted((each for each in evidence if not each.folder), key=lambda each: each.result.known)
        for each in (*(each for each in evidence if each.folder), *without_files[:MOST_PAGES_WITHOUT_FILES]):
            entry = view["entries"][key_of(each.result)]
            self._write("failure.html", failure_page(run.id, entry), position=position, evidence=each, entry=entry)
        self._write("run.html", run_page(run.id), **view, **extras)  # last, since it links to the pages that exist

    def _write_history(self) -> None:
        ledger = self._ledger
        cases: dict[str, dict[str, Trend]] = defaultdict(dict)
        for key, trend in ledger.trends.items():
            cases[trend.case][key] = trend
        for case, trends in cases.items():
            last_run = max(trend.runs[-1] for trend in trends.values())
            self._pages.part(trend_page(case), str(last_run), partial(self._write_trends, case, trends, last_run))
        tracks = [
            (track.listed(node_id, lane.target), track, trend_view.place_of(ledger.runs[track.judged], lane.device))
            for lanes in ledger.lanes.values()
            for lane in lanes
            for node_id, track in lane.tracks.items()
            if track.judgements and not track.is_gone and (track.is_red or track.is_flaky)
        ]
        tracks.sort(key=lambda each: run_view.by_name(each[0]))
        plots = trend_view.pass_rate_plots(ledger.runs)
        self._pages.write("pass-rates.csv", trend_view.csv_of({"": plots}, ledger.runs))
        self._write(
            "history.html",
            "history.html",
            plots=plots,
            steps=self._steps,
            cases=sorted(cases, key=in_natural_order),
            flaky=[each for each in tracks if each[1].is_flaky],
            red=[each for each in tracks if each[1].is_red],
        )

    def _write_trends(self, case: str, trends: dict[str, Trend], last_run: int) -> None:
        sections: dict[tuple[str, str], dict[str, trend_view.Plot]] = defaultdict(dict)
        for key, trend in sorted(trends.items(), key=lambda item: _trend_order(item[1])):
            plot = trend_view.benchmark_plot(trend, self._ledger.runs)
            sections[trend.title, plot.place][key] = plot
        by_title: dict[str, list[trend_view.Plot]] = defaultdict(list)
        for (title, _), plots in sections.items():
            by_title[title] += plots.values()
        self._pages.write(trend_page(case, "csv"), trend_view.csv_of(by_title, self._ledger.runs))
        self._write("trends.html", trend_page(case), case=case, sections=sections, last_run=last_run)

    def _first_page_charts(self) -> Markup:
        """Of the newest run with benchmarks, and of the newest advice, profiles and tunings."""
        advised = [position for position, run in enumerate(self._ledger.runs) if run.kind in STUDIES]
        wanted = [at for at in (self._ledger.last_benchmarked, *advised[::-1][:ADVICE_SHOWN]) if at is not None]
        return Markup("".join(self._pages.part(f"charts {at}", "", partial(self._charts, at, None)) for at in wanted))

    def _charts(self, position: int, page: str | None) -> str:
        """The section of that page for a run's benchmarks, or its study."""
        view = self._benchmark_views.get(position) or self._benchmark_view(position)
        if position == self._ledger.last_benchmarked or self._ledger.runs[position].kind in STUDIES:
            self._benchmark_views[position] = view  # the first page shows it too
        return self._render("charts.html", page, position=position, view=view)

    def _benchmark_view(self, position: int) -> BenchmarkView:
        run, has_charts = self._ledger.runs[position], self._ledger.is_detailed(position)
        try:
            if run.kind in STUDIES:
                return study_view(self._folder(position))
            if run.id in self._timings and not has_charts:
                return self._timings.pop(run.id)
            return benchmark_view(self._folder(position), has_charts)
        except UsageError as error:
            return BenchmarkView(problem=_told(error, self._results))


def _run_charts(stored: StoredRun) -> dict[str, dict[str, Chart]]:
    """By their titles."""
    from harness.report.charts.results import suite_charts, tolerance_charts

    results = result_frame(result_rows(stored))
    kinds = {"tolerance": tolerance_charts, "suites": suite_charts}
    return {kind: {chart.title: chart for chart in charts(results)} for kind, charts in kinds.items()}


def _trend_order(trend: Trend) -> tuple[str, int]:
    return in_natural_order(trend.title), TREND_METRICS.index(trend.metric)


def _told(error: UsageError, results: Path) -> str:
    """The same wherever the results folder lies."""
    return str(error).replace(f"{results / 'runs'}/", "runs/")


def _failure_folders(run: Path) -> list[tuple[str, int]]:
    """Changes when a run is pruned, or a failure is reduced."""
    try:
        return sorted((path.name, path.stat().st_mtime_ns) for path in (run / "failures").iterdir())
    except OSError:
        return []
