"""Reads a run's benchmark samples, and the advisor's result."""

import json
import math
from pathlib import Path
from typing import Any

from harness.core.advice import ADVICE_FORMAT, Advice
from harness.core.benchmark import BENCHMARK_FORMAT, Series
from harness.store.runs import BENCHMARKS_FILE
from harness.store.stored import DamagedRun, NewerFormat, read_lines

BASELINE_FILE = "baseline.jsonl"  # the other side of a paired run
ADVICE_FILE = "advice.json"
ADVICE_PLOT = "advice.svg"


def read_benchmarks(folder: Path, file_name: str = BENCHMARKS_FILE) -> list[Series]:
    """Empty if the run has none. A torn last line and lines with no samples are left out; damage is a UsageError."""
    found, _ = read_lines(folder / file_name, BENCHMARK_FORMAT, _series)
    return list({each.key: each for each in found if each.samples}.values())


def read_advice(folder: Path) -> Advice | None:
    """None if the run is not the advisor's."""
    path = folder / ADVICE_FILE
    if not path.exists():
        return None
    try:
        document = json.loads(path.read_bytes())
        if document["format"] <= ADVICE_FORMAT:
            return Advice.from_json(document)
    except (OSError, ValueError, TypeError, KeyError, RecursionError) as error:
        raise DamagedRun(path, f"is not valid ({error!r})") from None
    raise NewerFormat(path, document["format"], ADVICE_FORMAT)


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
        str(line.get("config", "default")),
    )
