"""Compares two stored runs, or the two sides of a paired one, and words the result."""

import html
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from harness.core.benchmark import Series
from harness.core.errors import UsageError
from harness.core.result import Result
from harness.oracle.regressions import BenchmarkChanges, Change, ResultChanges, compare_benchmarks, compare_results
from harness.report.terminal import aligned
from harness.store.benchmarks import BASELINE_FILE, read_benchmarks
from harness.store.runs import BENCHMARKS_FILE
from harness.store.stored import StoredRun, read_run

_MOST_ROWS = 50
_FEW_SAMPLES = 4

Table = list[list[str]]  # the first row is the header


@dataclass(frozen=True)
class Comparison:
    title: str
    results: ResultChanges
    benchmarks: BenchmarkChanges
    notes: tuple[str, ...]

    @property
    def is_red(self) -> bool:
        return bool(self.results.new_failures or self.benchmarks.regressions)

    @property
    def verdict(self) -> str:
        failures, regressions = len(self.results.new_failures), len(self.benchmarks.regressions)
        found = f"{failures} new failure(s), {regressions} regression(s)" if self.is_red else "no change for the worse"
        return (
            f"{found} in {self.results.common} result(s), {self.benchmarks.exact} exact figure(s) "
            f"and {self.benchmarks.tested} timing(s)"
        )

    def text(self) -> str:
        lines = [self.title, *(f"note: {note}" for note in self.notes)]
        for heading, table in self._sections():
            lines += ["", heading, *(f"  {line}" for line in aligned(table, 2))]
        return "\n".join([*lines, "", self.verdict])

    def markdown(self) -> str:
        lines = [f"## {_escaped(self.title)}", "", f"**{_escaped(self.verdict)}**", ""]
        lines += [f"- {_escaped(note)}" for note in self.notes]
        for heading, (header, *rows) in self._sections():
            lines += ["", f"### {heading}", "", _row(header), "|" + "---|" * len(header)]
            lines += [_row(row) for row in rows]
        return "\n".join(lines) + "\n"

    def _sections(self) -> list[tuple[str, Table]]:
        tables = {
            "New failures": _result_table(self.results.new_failures),
            "Regressions": _change_table(self.benchmarks.regressions),
            "Slower, but not beyond chance": _change_table(self.benchmarks.unproven),
            "Passed before, and no longer run": _result_table(self.results.no_longer_run),
            "Fixed": _result_table(self.results.fixed),
            "Improvements": _change_table(self.benchmarks.improvements),
        }
        return [
            (f"{heading} ({count}{f', the first {_MOST_ROWS} shown' * (count > _MOST_ROWS)})", table[: _MOST_ROWS + 1])
            for heading, table in tables.items()
            if (count := len(table) - 1)
        ]


def _result_table(results: Sequence[Result]) -> Table:
    rows = [[r.id, f"{r.verdict} at {r.stage}: {r.message.partition(chr(10))[0][:160]}".rstrip(": ")] for r in results]
    return [["case", "now"], *rows]


def _change_table(changes: Sequence[Change]) -> Table:
    rows = [
        [
            f"{each.after.title} {each.after.part}".strip(),
            each.after.metric,
            *each.amounts,
            f"{each.ratio - 1:+.0%}" if each.before.median else "new",
            "exact" if each.p_value is None else f"{each.p_value:.2g}",
        ]
        for each in changes
    ]
    return [["benchmark", "metric", "before", "after", "change", "p"], *rows]


def _escaped(text: str) -> str:
    return re.sub(r"([\\`*_\[\]|~$@])", r"\\\1", html.escape(" ".join(text.split()), quote=False))


def _row(cells: Sequence[str]) -> str:
    return "| " + " | ".join(map(_escaped, cells)) + " |"


def compare_runs(first: Path, second: Path, min_effect: float | None = None) -> Comparison:
    (before, old), (after, new) = _read(first), _read(second)
    same_machine = before.machine_id == after.machine_id
    results = compare_results(before.results, after.results)
    moved = _other_hardware(before, after) if same_machine else []
    comparable = [each for each in new if not (each.device in moved and each.metric == "run_seconds")]
    benchmarks = compare_benchmarks(old, comparable, same_machine=same_machine, min_effect=min_effect)
    common = {each.key for each in old} & {each.key for each in new}
    if not (results.common or common):
        raise UsageError(
            f"the runs have no case in common on any device: {first} has {_example(before, old)}, and {second} has "
            f"{_example(after, new)}. Compare runs of the same cases and devices"
        )
    notes = _differences(before, after)
    if not same_machine:
        machines = " and ".join(str(run.machine.get("cpu") or run.machine_id or "unknown") for run in (before, after))
        notes.append(f"the runs are from different machines ({machines}), so their times are not compared")
    notes += [f"{name} is different hardware in the two runs, so its run times are not compared" for name in moved]
    if (old or new) and not common:
        bare = [run.id for run, series in ((before, old), (after, new)) if not series]
        notes.append(f"{bare[0]} has no benchmark samples" if bare else "the runs have no benchmark in common")
    if missing := len({each.id for each in before.results} - {each.id for each in after.results}):
        notes.append(f"{missing} result(s) of {before.id} are not in {after.id}")
    for run in (before, after):
        if reasons := [reason for reason in run.partial if reason != "--benchmark-only"]:
            notes.append(f"{run.id} is partial: {', '.join(reasons)}")
    return Comparison(f"{after.id} against {before.id}", results, benchmarks, (*notes, *_power([*old, *new])))


def compare_sides(folder: Path, min_effect: float | None = None) -> Comparison:
    """The run's own compiler against the baseline that it was interleaved with."""
    run, new = _read(folder)
    if not (old := read_benchmarks(folder, BASELINE_FILE)):
        raise UsageError(
            f"{folder} has no baseline samples: give two runs, or one made by pytest --benchmark-only --paired"
        )
    timed = {each.id for each in old}
    # The baseline is only tried where the run's own compiler passed, so every unexpected failure counts.
    failures = tuple(each for each in run.results if each.verdict.is_failure and not each.known)
    results = ResultChanges(failures, (), (), len(run.results))
    notes = [f"the baseline failed on {name}" for name in dict.fromkeys(e.id for e in new if e.id not in timed)]
    sides = (run.fields, run.fields.get("baseline") or {})
    title = " against ".join(
        " ".join([side.get("compiler") or "the installed compiler", *side.get("flags", ())]) for side in sides
    )
    benchmarks = compare_benchmarks(old, new, paired=True, min_effect=min_effect)
    return Comparison(f"paired: {title}", results, benchmarks, (*notes, *_power(old)))


def _read(folder: Path) -> tuple[StoredRun, list[Series]]:
    run, series = read_run(folder), read_benchmarks(folder)
    was_to_measure = run.fields.get("kind") == "benchmark" or (folder / BENCHMARKS_FILE).exists()
    if not series and (not run.results or (was_to_measure and not any(each.is_red for each in run.results))):
        raise UsageError(f"{folder} has no samples to compare; make a run with pytest --benchmark-only")
    return run, series


def _example(run: StoredRun, series: Sequence[Series]) -> str:
    return run.results[0].id if run.results else series[0].title


def _other_hardware(before: StoredRun, after: StoredRun) -> list[str]:
    return [
        name
        for name, device in after.devices.items()
        if name in before.devices and before.devices[name].get("description") != device.get("description")
    ]


def _differences(before: StoredRun, after: StoredRun) -> list[str]:
    old, new = (
        {**run.versions, **{name: run.fields.get(name) for name in ("commit", "compiler", "flags")}}
        for run in (before, after)
    )
    return [f"{name}: {old.get(name) or 'none'} -> {new[name] or 'none'}" for name in new if old.get(name) != new[name]]


def _power(series: Sequence[Series]) -> list[str]:
    fewest = min((len(each.samples) for each in series if each.metric == "compile_seconds"), default=_FEW_SAMPLES + 1)
    if fewest > _FEW_SAMPLES:
        return []
    return [f"{fewest} sample(s) of a time may be too few to prove a slowdown; raise --benchmark-min-rounds"]
