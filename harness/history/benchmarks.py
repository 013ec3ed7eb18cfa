"""Reads a run's benchmark samples, and the advisor's result."""

import json
import math
from pathlib import Path
from typing import Any

from harness.history.runs import BENCHMARKS_FILE
from harness.model.advice import ADVICE_FORMAT, Advice
from harness.model.benchmark import BENCHMARK_FORMAT, Series
from harness.model.errors import UsageError

BASELINE_FILE = "baseline.jsonl"  # the other side of a paired run
ADVICE_FILE = "advice.json"
ADVICE_PLOT = "advice.svg"

_DAMAGE = (ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError)


def read_benchmarks(folder: Path, file_name: str = BENCHMARKS_FILE) -> list[Series]:
    """Empty if the run has none. A torn last line and lines with no samples are left out; damage is a UsageError."""
    path = folder / file_name
    lines = (_read(path) or "").split("\n")
    found = []
    for number, line in enumerate(lines, 1):
        try:
            if line.strip():
                found.append(_series(_checked(json.loads(line), BENCHMARK_FORMAT, path)))
        except UsageError:
            raise
        except _DAMAGE as error:
            if number < len(lines) or not isinstance(error, json.JSONDecodeError):
                raise UsageError(f"{path} is damaged at line {number} ({error!r}); remove that line") from None
    return [each for each in found if each.samples]


def read_advice(folder: Path) -> Advice | None:
    """None if the run is not the advisor's."""
    path = folder / ADVICE_FILE
    if (text := _read(path)) is None:
        return None
    try:
        return Advice.from_json(_checked(json.loads(text), ADVICE_FORMAT, path))
    except UsageError:
        raise
    except _DAMAGE as error:
        raise UsageError(f"{path} is damaged ({error!r}); run harness advise again") from None


def _read(path: Path) -> str | None:
    try:
        return path.read_text(encoding="utf-8-sig", errors="replace")
    except FileNotFoundError:
        return None
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None


def _checked(document: Any, newest: int, path: Path) -> Any:
    if document["format"] > newest:
        raise UsageError(f"{path} has format {document['format']}, and this harness reads {newest}; upgrade harness")
    return document


def _series(line: Any) -> Series:
    samples = tuple(line["samples"])
    if not all(0 <= sample < math.inf for sample in samples):
        raise ValueError("a sample is not a finite number, 0 or more")
    return Series(
        str(line["case"]),
        str(line["device"]),
        str(line["metric"]),
        samples,
        dict(line["variant"]),
        str(line.get("id", "")),
        str(line.get("part", "")),
        tuple(line.get("dynamic", ())),
        int(line.get("declaration", 1)),
    )
