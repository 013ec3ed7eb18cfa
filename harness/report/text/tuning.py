"""A search for the fastest config, as the terminal shows it."""

import shlex
from collections.abc import Iterator
from pathlib import Path

from harness.core.benchmark import show_seconds
from harness.core.config import settings_of
from harness.core.tuning import Attempt, Fate, Tuning
from harness.report.text.profile import against_xla

_MOST_PROBLEM_LINES = 3
_LONGEST_LINE = 300
_WHY = {Fate.WRONG: "its results are wrong", Fate.WEAKER: "its pass is weaker", Fate.FAILED: "it fails"}


def attempt_line(attempt: Attempt) -> str:
    ratio = f" ({attempt.ratio:.2f} of the time)" if attempt.ratio else ""
    return f"{attempt.change}: {attempt.fate}{ratio}"


def verdict_line(tuning: Tuning) -> str:
    start = f"the starting point ({settings_of(tuning.start) or 'no flags'})"
    if tuning.has_gain:
        proof = f"{tuning.ratio:.2f} of the time of {start}, over {tuning.rounds} paired rounds"
        return f"best: {settings_of(tuning.config)}\n  {proof}"
    if tuning.ratio:
        return f"best: {start}. What seemed faster was within the noise when it was timed again"
    return f"best: {start}. " + ("Nothing that was right was faster" if tuning.attempts else "Nothing else was tried")


def telling_findings(tuning: Tuning) -> list[Attempt]:
    """Without those that added several settings, of which fewer were later seen to do the same harm."""
    findings = [each for each in tuning.attempts if each.fate.is_a_finding]
    return [
        each
        for each in findings
        if not any(other.fate is each.fate and set(other.added) < set(each.added) for other in findings if other.added)
    ]


def tuning_lines(tuning: Tuning, run_folder: Path) -> Iterator[str]:
    for attempt in telling_findings(tuning):
        whole = "" if attempt.settings in attempt.change else f" (in all: {attempt.settings})"
        yield f"finding: not chosen, because {_WHY[attempt.fate]} {attempt.change}{whole}"
        shown = 1 if attempt.fate is Fate.FAILED else _MOST_PROBLEM_LINES  # the rest of a diagnostic is in the folder
        first, *more = (line[:_LONGEST_LINE] for line in attempt.problem.splitlines()[:shown])
        yield from (f"  {line}" for line in (f"{attempt.id}  {first}", *more))
        folder = run_folder / str(attempt.failure)
        yield (
            f"  repeat: sh {shlex.quote(str(folder / 'run.sh'))}"
            if (folder / "run.sh").is_file()
            else f"  details: {folder}"
        )
    yield from tuning.notes
    yield verdict_line(tuning)
    for case in tuning.cases:
        before = f"{show_seconds(case.start_seconds)} -> " * tuning.has_gain
        beside = against_xla(case.seconds, case.xla_seconds, tuning.xla_device, tuning.device)
        yield f"  {case.id}  {before}{show_seconds(case.seconds)}{beside}"
