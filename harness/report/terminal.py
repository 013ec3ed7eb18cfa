"""Plain-text tables, and the one that ends a benchmark run."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from harness.core.benchmark import Series, show_amount
from harness.oracle.sweeps import find_sweeps

_COLUMNS = {
    "export": "export_seconds",
    "compile": "compile_seconds",
    "XLA compile": "xla_compile_seconds",
    "run": "run_seconds",
    "XLA run": "xla_run_seconds",
    "dispatches": "dispatches",
    "artifact": "artifact_bytes",
    "peak": "compile_peak_bytes",
}


def aligned(rows: Sequence[Sequence[str]], text_columns: int = 1) -> list[str]:
    """The first columns to the left, and the figures after them to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join(
            cell.ljust(width) if position < text_columns else cell.rjust(width)
            for position, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in rows
    ]


def median_lines(series: Iterable[Series]) -> list[str]:
    medians: dict[str, dict[str, str]] = defaultdict(dict)
    for each in series:
        if each.metric in _COLUMNS.values():
            medians[f"{each.title} {each.part}".strip()][each.metric] = show_amount(each.metric, each.median)
    rows = [
        [title.partition("::")[2] or title, *(cells.get(metric, ".") for metric in _COLUMNS.values())]
        for title, cells in medians.items()
    ]
    return aligned([["median", *_COLUMNS], *rows])


def growth_lines(series: Sequence[Series]) -> list[str]:
    """CPU time is fitted too, because it stays steady on a busy machine."""
    findings: dict[tuple[str, str], list[str]] = defaultdict(list)
    for clock, metric in (("wall", "compile_seconds"), ("CPU", "compile_cpu_seconds")):
        for sweep in find_sweeps(series, metric):
            findings[sweep.source, sweep.title] += [f"  {clock:4}  {line}" for line in sweep.findings()]
    return [line for (_, title), lines in findings.items() for line in (title, *lines)]
