"""Writes docs/scoreboard.md from runs of the suites.

python -m benchmarks.scoreboard RUN_FOLDER... > docs/scoreboard.md
"""

import argparse
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from harness.core.markdown import escape, table
from harness.core.outcome import Verdict
from harness.core.result import Result
from harness.oracle.worsening import overwrote_argument
from harness.store.stored import read_run

_TITLES = {"jax": "JAX's primitive harnesses", "stablehlo": "StableHLO's test files"}
_FAULTS = {"iree": "IREE's fault", "scope": "out of scope", "jax": "reference's fault", None: "unexplained"}
_COLUMNS = ("pass", "weak pass", "compiled", "skipped", "right results, argument overwritten", *_FAULTS.values())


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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+", type=Path)
    runs = [read_run(folder) for folder in parser.parse_args().runs]
    results = list({result.id: result for run in runs for result in run.results if "suite" in result.tags}.values())
    versions = {f"IREE {run.versions['iree_compiler']} and JAX {run.versions['jax']}" for run in runs}
    print(f"# Scoreboard\n\nGenerated, with {'; '.join(sorted(versions))}. [Suites](suites.md) gives the commands.\n")
    print(
        "A cell lists the dtypes for which every program passed. Bold ones give how many of their programs passed or "
        "compiled. Those in brackets only compiled. Skipped programs are left out, and an empty cell was not tried.\n"
    )
    print(
        "Nothing here ran on a GPU: `vulkan` is Mesa's lavapipe. [Devices](devices.md#what-has-run-on-hardware) has "
        "the results from an NVIDIA H200, at commit `525b21d`.\n"
    )
    for suite in _TITLES:
        if own := [result for result in results if result.tags["suite"] == suite]:
            print("\n".join(_section(suite, own)))


if __name__ == "__main__":
    main()
