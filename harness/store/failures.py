"""The files that a failure leaves. docs/reference/formats.md describes them."""

import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from harness.backends.devices import BUILT_IN
from harness.backends.registry import backend_names
from harness.core.config import DEFAULT_CONFIG, Config
from harness.core.errors import NewerFormat, UsageError
from harness.core.failure import Conditions, Failure
from harness.core.outcome import Outcome, Stage, Verdict
from harness.core.result import finding_from_json
from harness.core.target import Device, Target
from harness.core.text import decode_text
from harness.store.runs import PIECES_FILE, PIECES_FORMAT
from harness.store.trials import load_trial, parse_array, store_trial, writer_to

FAILURE_FORMAT = 2
_WITHOUT_WEIGHTS = 1  # the format of a folder that earlier releases can read too
FAILURE_FILE = "failure.json"


def stored_target(stored: Mapping[str, Any]) -> Target:
    """From Target.to_json, with the flags that it had then."""
    name, _, card = stored["name"].partition(":")
    exclusive = any(row.exclusive and row.driver == stored["driver"] for row in BUILT_IN.values())
    backend = stored.get("backend", Device.backend)
    if backend not in backend_names():
        raise ValueError(f"there is no backend {backend!r}")
    device = Device(name, stored["driver"], tuple(map(str, stored["flags"])), exclusive=exclusive, backend=backend)
    return Target(device, int(card) if card else None, stored.get("chip", ""), stored["description"], stored["absence"])


def store_conditions(conditions: Conditions) -> dict[str, Any]:
    target = conditions.target
    config = {"config": target.config.name, "compiler": target.config.compiler, "extra_flags": target.config.flags}
    return {**vars(conditions), "target": target.to_json(), **config, "threads": target.config.threads}


def load_conditions(fields: Mapping[str, Any]) -> Conditions:
    name, compiler = str(fields.get("config", DEFAULT_CONFIG)), fields["compiler"] and str(fields["compiler"])
    config = Config(name, tuple(map(str, fields["extra_flags"])), compiler)
    config = replace(config, threads=fields.get("threads") and int(fields["threads"]))
    return Conditions(
        str(fields["id"]),
        str(fields["case"]),
        replace(stored_target(fields["target"]), config=config),
        list(map(str, fields["flags"])),
        float(fields["timeout"]),
        fields.get("memory_limit") and int(fields["memory_limit"]),
        dict(fields["versions"]),
    )


def folder_name(node_id: str) -> str:
    """Safe in a path and in a shell, and distinct for distinct ids."""
    readable = re.sub(r"[^A-Za-z0-9_.]+", "-", node_id.rpartition("::")[2]).strip("-.")[:80]
    return f"failures/{readable}-{hashlib.sha256(node_id.encode(errors='replace')).hexdigest()[:8]}"


def load_array(folder: Path, entry: Mapping[str, Any]) -> np.ndarray:
    return parse_array((folder / Path(entry["file"]).name).read_bytes(), entry)


def failure_files(failure: Failure) -> tuple[dict[str, Any], dict[str, bytes]]:
    """The manifest, and every file by name. They are bytes because a remote worker shares no disk with the run."""
    outcome = failure.outcome
    files: dict[str, bytes] = {}
    manifest = {
        "format": FAILURE_FORMAT if failure.trial.weights else _WITHOUT_WEIGHTS,
        **store_conditions(failure.conditions),
        "verdict": outcome.verdict,
        "stage": outcome.stage,
        "message": outcome.message,
        "signature": outcome.signature,
        "findings": list(map(vars, outcome.findings)),
        "shapes": failure.shapes,
        **store_trial(writer_to(files), failure.trial, outcome.actual, joins_weights=True),
    }
    texts = {"log.txt": outcome.log, "source.py": failure.source, FAILURE_FILE: json.dumps(manifest, indent=2) + "\n"}
    if outcome.pieces:
        texts[PIECES_FILE] = json.dumps({"format": PIECES_FORMAT, "pieces": list(map(vars, outcome.pieces))}, indent=1)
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
    def read(name: str) -> bytes:
        return (folder / Path(name).name).read_bytes()

    # An editor may have saved any of the texts again.
    names = ("module.mlir", "located.mlir", "log.txt", "source.py")
    module, located, log, source = (decode_text(read(name)) if (folder / name).is_file() else "" for name in names)
    trial = replace(
        load_trial(read, {**manifest, "module": "", "located": "", "with_weights": ""}), module=module, located=located
    )
    outcome = Outcome(Verdict(manifest["verdict"]), Stage(manifest["stage"]), str(manifest["message"]), log)
    found = tuple(map(finding_from_json, manifest.get("findings", ())))
    shapes = [tuple(map(int, shape)) for shape in manifest.get("shapes", ())]
    return Failure(load_conditions(manifest), replace(outcome, found=found), trial, source, shapes)
