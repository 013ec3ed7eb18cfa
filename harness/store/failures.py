"""The files that a failure leaves. docs/triage.md describes them."""

import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from harness.core.errors import NewerFormat, UsageError
from harness.core.outcome import Outcome, Stage, Verdict
from harness.core.target import BUILT_IN, Device, Target
from harness.core.trial import Call, Pattern, Trial
from harness.store.trials import load_call, parse_array, store_call, writer_to

FAILURE_FORMAT = 1
FAILURE_FILE = "failure.json"


def stored_target(stored: Mapping[str, Any]) -> Target:
    """From Target.to_json, with the flags that it had then."""
    name, _, card = stored["name"].partition(":")
    exclusive = any(row.exclusive and row.driver == stored["driver"] for row in BUILT_IN.values())
    device = Device(name, stored["driver"], tuple(map(str, stored["flags"])), exclusive=exclusive)
    return Target(device, int(card) if card else None, "", stored["description"], stored["absence"])


@dataclass(frozen=True)
class Origin:
    """Which case failed, and under what conditions."""

    id: str
    case: str
    target: Target
    compiler: str | None  # None: the installed wheel's
    flags: Sequence[str]  # all of them
    extra_flags: Sequence[str]  # the user's
    timeout: float
    memory_limit: int | None
    versions: Mapping[str, str | None]

    def to_json(self) -> dict[str, Any]:
        return {**vars(self), "target": self.target.to_json()}

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> "Origin":
        return cls(
            str(fields["id"]),
            str(fields["case"]),
            stored_target(fields["target"]),
            fields["compiler"] and str(fields["compiler"]),
            list(map(str, fields["flags"])),
            list(map(str, fields["extra_flags"])),
            float(fields["timeout"]),
            fields.get("memory_limit") and int(fields["memory_limit"]),
            dict(fields["versions"]),
        )


@dataclass(frozen=True)
class Failure:
    origin: Origin
    outcome: Outcome
    trial: Trial | None = None  # None: there was no module
    source: str = ""


def folder_name(node_id: str) -> str:
    """Safe in a path and in a shell, and distinct for distinct ids."""
    readable = re.sub(r"[^A-Za-z0-9_.]+", "-", node_id.rpartition("::")[2]).strip("-.")[:80]
    return f"failures/{readable}-{hashlib.sha256(node_id.encode(errors='replace')).hexdigest()[:8]}"


def load_array(folder: Path, entry: Mapping[str, Any]) -> np.ndarray:
    return parse_array((folder / Path(entry["file"]).name).read_bytes(), entry)


def failure_files(failure: Failure, calls: Sequence[Call]) -> tuple[dict[str, Any], dict[str, bytes]]:
    """The manifest, and every file by name. They are bytes because a remote worker shares no disk with the run."""
    outcome, trial = failure.outcome, failure.trial
    texts = {"log.txt": outcome.log, "source.py": failure.source}
    files: dict[str, bytes] = {}
    if trial:
        texts |= {"module.mlir": trial.module, "located.mlir": trial.located() if trial.located else ""}
    manifest = {
        "format": FAILURE_FORMAT,
        **failure.origin.to_json(),
        "verdict": outcome.verdict,
        "stage": outcome.stage,
        "message": outcome.message,
        "signature": outcome.signature,
        "patterns": [vars(pattern) for pattern in trial.patterns] if trial else [],
        "stateful": bool(trial and trial.stateful),
        "tolerance": trial.tolerance if trial else (None, None),
        "calls": [
            store_call(writer_to(files), f"call{number}", call, outcome.actual if number == len(calls) - 1 else ())
            for number, call in enumerate(calls)
        ],
    }
    texts[FAILURE_FILE] = json.dumps(manifest, indent=2) + "\n"
    return manifest, files | {name: text.encode(errors="replace") for name, text in texts.items() if text}


def read_failure(folder: Path) -> Failure:
    """The trial holds the stored calls, of which the last is the one that failed."""
    if not (folder / FAILURE_FILE).is_file():
        cause = f"it has no {FAILURE_FILE}" if folder.is_dir() else "there is no such folder"
        raise UsageError(f"{folder} is not a failure's folder: {cause}. Give one from a run's failures/")
    try:
        manifest = json.loads((folder / FAILURE_FILE).read_bytes())
        if manifest["format"] > FAILURE_FORMAT:
            raise NewerFormat(folder / FAILURE_FILE, manifest["format"], FAILURE_FORMAT)
        return _parse_failure(folder, manifest)
    except UsageError:
        raise
    except (OSError, ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        cause = f"{FAILURE_FILE} lacks {error}" if isinstance(error, KeyError) else str(error)
        raise UsageError(f"the failure's folder {folder} is damaged: {cause}. Run the case again") from None


def _parse_failure(folder: Path, manifest: Mapping[str, Any]) -> Failure:
    def text(name: str) -> str:
        return (folder / name).read_text("utf-8-sig", "replace") if (folder / name).is_file() else ""

    calls = [load_call(lambda name: (folder / Path(name).name).read_bytes(), entry) for entry in manifest["calls"]]
    module, located = text("module.mlir"), text("located.mlir")
    rtol, atol = manifest.get("tolerance", (None, None))
    trial = Trial(
        module,
        lambda: calls,
        tuple(Pattern(**pattern) for pattern in manifest["patterns"]),
        stateful=bool(manifest.get("stateful")),
        located=(lambda: located) if located else None,
        tolerance=(rtol and float(rtol), atol and float(atol)),
    )
    outcome = Outcome(Verdict(manifest["verdict"]), Stage(manifest["stage"]), str(manifest["message"]), text("log.txt"))
    return Failure(Origin.from_json(manifest), outcome, trial if module else None, text("source.py"))
