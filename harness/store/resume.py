"""Finds the killed run that --resume continues."""

import fcntl
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from harness.core.errors import UsageError
from harness.store.stored import StoredRun, list_runs, read_run

_MUST_AGREE = ("selection", "partial", "versions", "commit", "compiler", "flags", "seed")


def claim(folder: Path) -> int | None:
    """Marks a run as alive until the descriptor is closed or the process ends. None if another process has it."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        return None
    except OSError:
        pass  # a file system without locks
    return descriptor


def unfinished_run(results: Path, facts: Mapping[str, Any]) -> StoredRun | None:
    """The newest run that was started like this one, if it neither finished nor is still going."""
    runs = list_runs(results, lambda _: None) if any(results.glob("runs/*")) else []
    unfinished = [run for run in runs if run.fields.get("status", "finished") != "finished"]
    alike = [run for run in runs if all(run.fields.get(key) == facts[key] for key in _MUST_AGREE)]
    if unfinished and not alike:
        newest = unfinished[-1]
        key = next(key for key in _MUST_AGREE if newest.fields.get(key) != facts[key])
        raise UsageError(
            f"cannot resume {newest.folder}: it had {key} {newest.fields.get(key)}, and this run has {facts[key]}. "
            "Repeat its command, or leave out --resume"
        )
    if not alike or alike[-1] not in unfinished:
        return None
    if (descriptor := claim(alike[-1].folder)) is None:
        raise UsageError(f"cannot resume {alike[-1].folder}: it is still running")
    os.close(descriptor)
    return read_run(alike[-1].folder)
