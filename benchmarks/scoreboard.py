"""Writes docs/reference/scoreboard.md from runs of the suites.

python -m benchmarks.scoreboard RUN_FOLDER... > docs/reference/scoreboard.md
"""

import argparse
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from harness.core.markdown import escape, table
from harness.core.outcome import Verdict
from harness.core.result import Result
from harness.oracle.worsening import overwrote_argument
from harness.store.stored import StoredRun, read_run

_TITLES = {"jax": "JAX's primitive harnesses", "stablehlo": "StableHLO's test files"}
_FAULTS = {"iree": "IREE's fault", "scope": "out of scope", "jax": "reference's fault", None: "unexplained"}
_COLUMNS = ("pass", "weak pass", "compiled", "skipped", "right results, argument overwritten", *_FAULTS.values())
_SHADOW_COLUMNS = {"pass": "pass", "skipped": "skipped", "overwritten": _COLUMNS[4], "failed": "failed"}


def _table(header: Sequence[str], rows: Iterable[Iterable[object]]) -> list[str]:
    return [*table([escape(title) for title in header], rows), ""]


def _cell(results: Sequence[Result]) -> str:
    """The dtypes for which everything works, then the others with how many of their programs do."""
    by_dtype = defaultdict(list)
    for result in results:
        if result.verdict is not Verdict.SKIPPED:
            by_dtype[escape(result.tags["dtype"])].append(not result.verdict.is_failure)
    whole = [dtype for dtype, works in sorted(by_dtype.items()) if all(works)]
    rest = [f"**{dtype} {sum(works)}/{len(works)}**" for dtype, works in sorted(by_dtype.items()) if not all(works)]
    ran = any(result.verdict is Verdict.PASS for result in results)
    return " ".join([*(whole if ran or not whole else [f"({' '.join(whole)})"]), *rest])


def _column(result: Result) -> str:
    if not result.verdict.is_failure:
        return "weak pass" if result.weak else str(result.verdict)
    if overwrote_argument(result):
        return "right results, argument overwritten"
    return _FAULTS[result.fault]


def _totals(target: str, results: Sequence[Result]) -> list[object]:
    counts = Counter(map(_column, results))
    return [escape(target), len(results), *(counts[column] for column in _COLUMNS)]


def _section(suite: str, results: Sequence[Result]) -> Iterator[str]:
    targets = {result.target: None for result in results}
    on = {target: [result for result in results if result.target == target] for target in targets}
    yield f"## {_TITLES[suite]}\n"
    yield from _table(["target", "programs", *_COLUMNS], (_totals(*each) for each in on.items()))
    groups = sorted({result.tags["group"] for result in results})
    cells = (
        [escape(group), *(_cell([r for r in each if r.tags["group"] == group]) for each in on.values())]
        for group in groups
    )
    yield from _table(["op group", *targets], cells)


def _shadowed_row(file: str, results: Sequence[Result]) -> list[object]:
    """A program that several tests ran counts once, by its worst result."""
    in_order = sorted(results, key=lambda result: (result.verdict.is_failure, result.verdict is Verdict.PASS))
    programs = {result.variant["program"]: result for result in in_order}.values()
    counts = Counter(
        "overwritten" if overwrote_argument(each) else "failed" if each.verdict.is_failure else str(each.verdict)
        for each in programs
    )
    tests = {result.id.rpartition("[")[0] for result in results}
    return [escape(file), len(tests), len(programs), *(counts[column] for column in _SHADOW_COLUMNS)]


def _shadow_section(mode: str, runs: Sequence[StoredRun]) -> Iterator[str]:
    by_file = defaultdict(list)
    for result in (result for run in runs if mode in run.record.arguments for result in run.results):
        by_file[result.id.partition("::")[0]].append(result)
    if by_file:
        rows = [*sorted(by_file.items()), ("all", [result for each in by_file.values() for result in each])]
        yield f"## JAX's and optax's own tests, under `{mode}`\n"
        yield "On `cpu`. [Your own tests](measurements.md#shadowed-suites) says how they were sampled.\n"
        header = ["file", "tests with a program", "distinct programs", *_SHADOW_COLUMNS.values()]
        yield from _table(header, (_shadowed_row(*row) for row in rows))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+", type=Path)
    runs = [read_run(folder) for folder in parser.parse_args().runs]
    results = list({result.id: result for run in runs for result in run.results if "suite" in result.tags}.values())
    versions = {f"IREE {run.versions['iree_compiler']} and JAX {run.versions['jax']}" for run in runs}
    print(f"# Scoreboard\n\nGenerated, with {'; '.join(sorted(versions))}. ", end="")
    print("[Measurements](measurements.md#the-runs-behind-the-scoreboard) gives the commands.\n")
    print(
        "A cell lists the dtypes for which every program passed. Bold ones give how many of their programs passed or "
        "compiled. Those in brackets only compiled. Skipped programs are left out, and an empty cell was not tried.\n"
    )
    print(
        "Nothing here ran on a GPU: `vulkan` is Mesa's lavapipe, and `cpu-aarch64` is emulated. "
        "[Devices](devices.md#what-has-run-on-hardware) has "
        "the results from an NVIDIA H200. The StableHLO figures are for 2,238 of the 2,839 files in its `testdata` "
        "folder.\n"
    )
    for suite in _TITLES:
        if own := [result for result in results if result.tags["suite"] == suite]:
            print("\n".join(_section(suite, own)))
    for mode in ("--shadow", "--shadow-live"):
        print("\n".join(_shadow_section(mode, runs)))


if __name__ == "__main__":
    main()
