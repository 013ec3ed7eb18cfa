"""Stored runs as tidy DataFrames."""

import json
import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from harness.core.advice import Advice
from harness.core.benchmark import Series
from harness.core.config import DEFAULT_CONFIG, target_name
from harness.core.errors import UsageError
from harness.core.outcome import PieceResult, Verdict
from harness.core.run_profile import RunProfile
from harness.core.tuning import Tuning
from harness.report.tables.csv_files import RESULT_COLUMNS, SAMPLE_COLUMNS, Row, result_rows, sample_rows
from harness.report.tables.failure_files import failure_folder, read_error_maps, read_pieces
from harness.report.text.tuning import verdict_line
from harness.store.benchmarks import BASELINE_FILE, read_advice, read_benchmarks, read_profile, read_tuning
from harness.store.configs import config_rows
from harness.store.gaps import gaps_in
from harness.store.stored import NewerFormat, RunFacts, StoredRun, list_runs, read_facts, read_run, readable

if TYPE_CHECKING:
    from pandas import DataFrame

    from harness.report.tables.error_map import ErrorMap

_VERSIONS = ("harness", "python", "jax", "jaxlib", "numpy", "iree_compiler", "iree_runtime")
_RUN_COLUMNS = (
    "run",
    "started",
    "status",
    "partial",
    "gaps",
    "machine",
    "commit",
    "compiler",
    "flags",
    "configs",
    *_VERSIONS,
    "run_kind",
    "folder",
)
ADVICE_COLUMNS = (
    *("run", "id", "case", "device", "lengths", "calls"),
    *("strategy", "compiles", "compile_seconds", "call_seconds", "problem", "is_best", "best_from"),
)
PROFILE_COLUMNS = ("run", "id", "place", "code", "seconds", "xla_seconds")
TUNING_COLUMNS = ("run", "title", "verdict", "change", "settings", "fate", "ratio", "problem")
PIECE_COLUMNS = ("run", "id", "depth", "piece", "place", "margin", "resolution", "is_compared", "is_wrong")
ERROR_COLUMNS = ("run", "id", "output", "row", "column", "wrong", "cell_rows", "cell_columns", "rows", "columns")


class Tables(NamedTuple):
    """They join on the column `run`. docs/how-to/reports.md lists the columns.

    The properties are read from the runs' folders on each use, for the rows that `runs` and `results` have.
    """

    runs: "DataFrame"  # a row for each run
    results: "DataFrame"  # a row for each variant on each target in each run
    benchmarks: "DataFrame"  # a row for each sample

    def of_run(self, run: str) -> "Tables":
        """Only the rows of the run with that id."""
        return Tables(*(frame[frame["run"] == run] for frame in self))

    @property
    def paired(self) -> "DataFrame":
        """The samples of the paired runs, as in `benchmarks`, with a column `side`: baseline, or this run."""
        return paired_frame(map(read_facts, _folders(self).values()))

    @property
    def advice(self) -> "DataFrame":
        """A row for each strategy that a run of `harness advise` weighed."""
        return advice_frame((run, each) for run, folder in _folders(self).items() if (each := read_advice(folder)))

    @property
    def profiles(self) -> "DataFrame":
        """A row for each line in a run of `harness profile`, and one with no `place` for the time outside them."""
        return profile_frame((run, each) for run, folder in _folders(self).items() if (each := read_profile(folder)))

    @property
    def tunings(self) -> "DataFrame":
        """A row for each candidate that a run of `harness tune` tried."""
        return tuning_frame((run, each) for run, folder in _folders(self).items() if (each := read_tuning(folder)))

    @property
    def pieces(self) -> "DataFrame":
        """A row for each piece of each failure that was checked piece by piece."""
        return piece_frame((run, name, read_pieces(folder)) for run, name, folder in _failures(self, self.results))

    @property
    def errors(self) -> "DataFrame":
        """A row for each block of an output that has wrong elements."""
        mismatches = _failures(self, self.results[self.results["verdict"] == Verdict.MISMATCH])
        return error_frame((run, name, read_error_maps(folder)) for run, name, folder in mismatches)


def _folders(tables: Tables) -> dict[str, Path]:
    return dict(zip(tables.runs["run"], map(Path, tables.runs["folder"]), strict=True))


def _failures(tables: Tables, results: "DataFrame") -> Iterator[tuple[str, str, Path]]:
    """The run, the node id and the folder of each that still has one."""
    folders = _folders(tables)
    for run, node_id, relative in results[["run", "id", "failure"]].dropna().itertuples(index=False):
        if run in folders and (folder := failure_folder(folders[run], relative)):
            yield run, node_id, folder


def whole_runs(results: Path, skip: Callable[[UsageError], None]) -> Iterator[tuple[StoredRun, list[Series]]]:
    """One at a time, oldest first."""
    folders = [run.folder for run in list_runs(results, skip)]
    return readable(folders, lambda folder: (read_run(folder), read_benchmarks(folder)), skip)


def load_results(folder: str | os.PathLike[str] = "reports") -> Tables:
    """Reads every run in a results folder into pandas. A damaged run is skipped with a warning.

    Args:
        folder: The results folder, which holds `runs/`.

    Returns:
        A named tuple of three DataFrames that join on the column `run`: `runs`, `results` and `benchmarks`.

    Raises:
        UsageError: If a run has a newer format than this harness reads.
    """
    problems: list[UsageError] = []
    tables = tables_of(whole_runs(Path(folder).expanduser(), problems.append))
    for problem in problems:
        if isinstance(problem, NewerFormat):
            raise problem
        warnings.warn(f"skipped: {problem}", stacklevel=2)
    return tables


def tables_of(stored: Iterable[tuple[StoredRun, Sequence[Series]]]) -> Tables:
    import pandas as pd

    runs: list[Row] = []
    results: list[Row] = []
    samples: list[Row] = []
    for run, series in stored:
        runs.append(_run_row(run))
        results.extend(result_rows(run))
        samples.extend(sample_rows(run, series))
    run_frame = pd.DataFrame(runs, columns=_RUN_COLUMNS)
    run_frame["started"] = pd.to_datetime(run_frame["started"], utc=True)
    return Tables(run_frame, result_frame(results), sample_frame(samples))


def _frame(rows: Iterable[Row], columns: Row, **types: type) -> "DataFrame":
    import pandas as pd

    return pd.DataFrame(list(rows), columns=list(columns)).astype(types)


def result_frame(rows: Iterable[Row]) -> "DataFrame":
    flags = dict.fromkeys(("known", "fixed", "weak", "unconfirmed"), bool)
    frame = _frame(rows, RESULT_COLUMNS, margin=float, resolution=float, seconds=float, **flags)
    for name in ("verdict", "stage", "kind"):
        frame[name] = frame[name].map(str, na_action="ignore")
    return _with_variant_columns(frame)


def sample_frame(rows: Iterable[Row]) -> "DataFrame":
    return _with_variant_columns(_frame(rows, SAMPLE_COLUMNS, sample=int, value=float))


def paired_frame(runs: Iterable[RunFacts]) -> "DataFrame":
    rows = [
        (*row, side)
        for run in runs
        if (baseline := read_benchmarks(run.folder, BASELINE_FILE))
        for side, series in (("baseline", baseline), ("this run", read_benchmarks(run.folder)))
        for row in sample_rows(run, series)
    ]
    return _with_variant_columns(_frame(rows, (*SAMPLE_COLUMNS, "side"), sample=int, value=float))


def profile_frame(found: Iterable[tuple[str, RunProfile]]) -> "DataFrame":
    rows = [
        (run, profile.id, *each, profile.xla_seconds)
        for run, profile in found
        for each in (
            *((line.position, line.code, line.seconds) for line in profile.lines),
            (None, "", profile.outside_seconds),
        )
    ]
    return _frame(rows, PROFILE_COLUMNS, seconds=float, xla_seconds=float)


def tuning_frame(found: Iterable[tuple[str, Tuning]]) -> "DataFrame":
    rows = [
        (
            *(run, f"{', '.join(case.id for case in tuning.cases)} on {tuning.device}", verdict_line(tuning)),
            *(each.change, each.settings, str(each.fate), each.ratio, each.problem.partition("\n")[0]),
        )
        for run, tuning in found
        for each in tuning.attempts
    ]
    return _frame(rows, TUNING_COLUMNS, ratio=float)


def advice_frame(found: Iterable[tuple[str, Advice]]) -> "DataFrame":
    rows = [
        (
            *(run, advice.id, advice.case, advice.device, len(advice.lengths), advice.calls),
            *(each.name, each.compiles, each.compile_seconds, each.call_seconds, each.problem),
            each.name == advice.winner,
            next((change.calls for change in advice.crossovers if change.winner == each.name), None),
        )
        for run, advice in found
        for each in advice.strategies
    ]
    return _frame(rows, ADVICE_COLUMNS, compile_seconds=float, call_seconds=float, is_best=bool, best_from=float)


def piece_frame(found: Iterable[tuple[str, str, Sequence[PieceResult]]]) -> "DataFrame":
    rows = [
        (
            *(run, node_id, depth, each.name, "\n".join(each.place)),
            *(each.margin, each.resolution, each.margin is not None, each.is_wrong),
        )
        for run, node_id, pieces in found
        for depth, each in enumerate(pieces, 1)
    ]
    return _frame(rows, PIECE_COLUMNS, margin=float, resolution=float, is_compared=bool, is_wrong=bool)


def error_frame(found: Iterable[tuple[str, str, "Sequence[ErrorMap]"]]) -> "DataFrame":
    rows = [
        (run, node_id, each.title, *block, *each.cell, *each.shape)
        for run, node_id, maps in found
        for each in maps
        for block in each.wrong
    ]
    return _frame(rows, ERROR_COLUMNS)


def targets_of(frame: "DataFrame") -> list[str]:
    return list(map(target_name, frame["device"].tolist(), frame["config"].tolist()))


def series_in(samples: "DataFrame") -> list[Series]:
    """The inverse of `sample_frame`, for the rows of one run."""
    names = ("case", "device", "metric", "variant", "id", "part", "dynamic", "declaration", "config")
    values: dict[Row, list[float]] = {}
    for *key, value in zip(*(samples[name].tolist() for name in (*names, "value")), strict=True):
        values.setdefault(tuple(key), []).append(value)
    return [
        Series(case, device, metric, tuple(own), json.loads(variant), node_id, part, tuple(dynamic.split()), *rest)
        for (case, device, metric, variant, node_id, part, dynamic, *rest), own in values.items()
    ]


def _run_row(run: StoredRun) -> Row:
    record = run.record
    state = (run.started, record.status, "; ".join(run.partial), "; ".join(gaps_in(run)))
    made_with = (
        run.machine_id,
        record.commit,
        record.compiler,
        " ".join(record.flags),
    )
    return (
        run.id,
        *state,
        *made_with,
        ",".join(config_rows(run) or [DEFAULT_CONFIG]),
        *map(run.versions.get, _VERSIONS),
        run.record.kind or "cases",
        str(run.folder.absolute()),
    )


def _with_variant_columns(frame: "DataFrame") -> "DataFrame":
    """Adds variant_n for a size or a static value called n. A list is left as its JSON text."""
    import pandas as pd

    variants = {
        text: {name: json.dumps(v) if isinstance(v, list | dict) else v for name, v in json.loads(text).items()}
        for text in frame["variant"].unique()
    }
    columns = pd.DataFrame(list(variants.values()), index=list(variants)).add_prefix("variant_")
    return frame.join(columns, on="variant") if len(columns.columns) else frame
