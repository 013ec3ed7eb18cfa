"""What run.json says of a run's configs and baselines. A run from before there were any says nothing."""

from collections.abc import Mapping
from typing import Any

from harness.store.stored import RunFacts


def config_rows(run: RunFacts) -> dict[str, Mapping[str, Any]]:
    rows = run.fields.get("configs")
    named = [row for row in rows if isinstance(row, dict) and "name" in row] if isinstance(rows, list) else []
    return {str(row["name"]): row for row in named}


def baselines_of(run: RunFacts) -> Mapping[str, str]:
    """For each device, the device on which XLA ran beside it."""
    baselines = run.fields.get("baselines")
    return baselines if isinstance(baselines, dict) else {}
