"""Reads a run's benchmark samples, and the results of the advisor, the profiler and the tuner."""

import sys
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import msgspec

from harness.core.advice import ADVICE_FORMAT, Advice
from harness.core.benchmark import BENCHMARK_FORMAT, Series
from harness.core.run_profile import PROFILE_FORMAT, RunProfile
from harness.core.tuning import TUNING_FORMAT, Tuning
from harness.store.runs import BENCHMARKS_FILE
from harness.store.stored import read_document, read_lines, without_nulls

BASELINE_FILE = "baseline.jsonl"  # the other side of a paired run
ADVICE_FILE = "advice.json"
ADVICE_PLOT = "advice.svg"
PROFILE_FILE = "profile.json"
TRACE_FILE = "trace.json"
TUNING_FILE = "tuning.json"
# The kinds of run that hold one finding about speed and no verdicts, with their titles.
STUDIES = {"advice": "Shape advice", "profile": "Profile", "tuning": "Tuning"}

_Count = Annotated[int, msgspec.Meta(ge=0)]
_Amount = Annotated[float, msgspec.Meta(ge=0, le=sys.float_info.max)]


class _Measured(msgspec.Struct):
    samples: tuple[_Count | _Amount, ...]


def read_benchmarks(folder: Path, file_name: str = BENCHMARKS_FILE) -> list[Series]:
    """Empty if the run has none. A torn last line and lines with no samples are left out; damage is a UsageError."""
    found, _ = read_lines(folder / file_name, BENCHMARK_FORMAT, _series)
    return list({each.key: each for each in found if each.samples}.values())


def read_advice(folder: Path) -> Advice | None:
    """None if the run is not the advisor's."""
    path = folder / ADVICE_FILE
    if not path.exists():
        return None
    return read_document(path, ADVICE_FORMAT, lambda document: msgspec.convert(document, Advice))


def read_profile(folder: Path) -> RunProfile | None:
    path = folder / PROFILE_FILE
    return read_document(path, PROFILE_FORMAT, partial(msgspec.convert, type=RunProfile)) if path.exists() else None


def read_tuning(folder: Path) -> Tuning | None:
    path = folder / TUNING_FILE
    return read_document(path, TUNING_FORMAT, partial(msgspec.convert, type=Tuning)) if path.exists() else None


def _series(line: dict[str, Any]) -> Series:
    series = msgspec.convert(without_nulls(line), Series, strict=False)
    return replace(series, samples=msgspec.convert(line, _Measured).samples)
