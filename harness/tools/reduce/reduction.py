"""Reduces the failure in a folder, and writes what comes of it there."""

import math
import shutil
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from harness.core.atomic import write_atomically, write_folder
from harness.core.errors import UsageError
from harness.core.failure import Failure
from harness.core.outcome import Stage
from harness.ir import culprits, edits, resizing
from harness.run.engine import Engine
from harness.run.reproducer import conditions_of, reproducer_files, target_here
from harness.run.search import Ending, budget
from harness.run.workarounds import ready_to_store
from harness.tools.reduce.bug_report import bug_report
from harness.tools.reduce.guilty_pass import NOT_KNOWN, Guilt, guilt
from harness.tools.reduce.reducer import Failing, Reducer, why_irreducible

REDUCED_FILE = "reduced.mlir"
REPORT_FILE = "report.md"
REDUCED_FOLDER = "reduced"


def reduce_folder(
    folder: Path, failure: Failure, engine: Engine, seconds: float, tell: Callable[[str], None]
) -> Ending:
    if reason := why_irreducible(failure):
        raise UsageError(f"there is nothing to reduce in {folder}: {reason}")
    started, original = time.monotonic(), failure.trial.module
    before = edits.count_operations(original)

    def keep(step: str) -> None:
        assert reducer.best
        module = reducer.best.trial.module
        write_atomically(folder / REDUCED_FILE, module)
        largest = max((math.prod(map(abs, (max(size, -1) for size in s))) for s in resizing.shapes(module)), default=0)
        size = f"{edits.count_operations(module)} ops, largest value {largest} elements"
        tell(f"{time.monotonic() - started:6.1f} s  candidate {reducer.tried:3}  {size}  ({step})")

    target = target_here(engine, failure.conditions.target, needs_device=failure.outcome.stage is not Stage.COMPILE)
    reducer = Reducer(engine, target, failure, keep)
    with budget(seconds) as ending:
        reducer.run()
    why = "the time ran out" if ending.out_of_time else "it was interrupted"
    if reducer.best is None:
        if not (folder / REDUCED_FILE).exists():
            write_atomically(folder / REDUCED_FILE, original)
        tell(f"nothing was reduced: {why} before the failure came again")
        return ending
    after = edits.count_operations(reducer.best.trial.module)
    summary = f"Reduced from {before} to {after} ops in {time.monotonic() - started:.0f} s"
    summary += f", and perhaps not minimal: {why}." if ending.is_early else "."
    conditions = conditions_of(engine, failure.conditions.id, failure.conditions.case, target, reducer.best.trial)
    trial = engine.oracle.settled(reducer.best.trial, reducer.best.trial.calls)
    reduced = replace(failure, conditions=conditions, outcome=reducer.best.outcome, trial=trial)
    blame = Guilt(NOT_KNOWN, (why,)) if ending.is_early else guilt(engine, target, reducer.best.trial, reduced.outcome)
    _conclude(engine, folder, reduced, reducer.best, summary, not ending.is_early or after == 1, blame, tell)
    return ending


def _conclude(
    engine: Engine,
    folder: Path,
    reduced: Failure,
    best: Failing,
    summary: str,
    is_minimal: bool,
    blame: Guilt | None,
    tell: Callable[[str], None],
) -> None:
    # In a minimal program no earlier value is wrong, or the op that follows it could have been removed.
    text = best.program.text
    first_wrong = culprits.source_of_result(text, best.worst.output) if best.worst and is_minimal else None
    remaining = culprits.remaining(text)
    reduced = replace(reduced, trial=ready_to_store(reduced.trial, engine.backends.of(reduced.conditions.target)))
    write_atomically(folder / REDUCED_FILE, reduced.trial.with_weights or best.trial.module)
    write_atomically(folder / REPORT_FILE, bug_report(reduced, remaining, first_wrong, summary, blame))
    shutil.rmtree(folder / REDUCED_FOLDER, ignore_errors=True)
    write_folder(folder / REDUCED_FOLDER, reproducer_files(engine, reduced) | _around_the_pass(blame))
    tell(summary)
    if first_wrong:
        tell("\n  ".join([f"first op whose value goes wrong: {first_wrong}", *first_wrong.callers]))
    for each in remaining if len(remaining) <= 5 and remaining != [first_wrong] else ():
        tell("\n  ".join([f"remains: {each}", *each.callers]))
    if blame:
        tell("\n  ".join([blame.summary, *blame.evidence]))
    tell(f"module: {folder / REDUCED_FILE}\nreport: {folder / REPORT_FILE}")


def _around_the_pass(blame: Guilt | None) -> dict[str, bytes]:
    texts = {"before_pass.mlir": blame.before, "after_pass.mlir": blame.after} if blame else {}
    return {name: f"{text}\n".encode() for name, text in texts.items() if text}
