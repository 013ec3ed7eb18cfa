"""The files that a failure leaves. docs/formats.md describes them."""

import hashlib
import io
import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from harness.model import dtypes
from harness.model.errors import StageError
from harness.model.result import Outcome, Stage
from harness.model.trial import Call, Trial

FAILURE_FORMAT = 1
FAILURE_FILE = "failure.json"


def folder_name(node_id: str) -> str:
    """Safe in a path and in a shell, and distinct for distinct ids."""
    readable = re.sub(r"[^A-Za-z0-9_.]+", "-", node_id.rpartition("::")[2]).strip("-.")[:80]
    return f"failures/{readable}-{hashlib.sha256(node_id.encode(errors='replace')).hexdigest()[:8]}"


def store_array(files: dict[str, bytes], stem: str, array: np.ndarray) -> dict[str, Any]:
    """As .npy, or as raw .bin for bfloat16, which that format lacks. iree-run-module reads both."""
    if array.dtype.kind == "V":
        name, data = f"{stem}.bin", array.tobytes()
    else:
        np.save(stream := io.BytesIO(), np.array(array, order="C"), allow_pickle=False)
        name, data = f"{stem}.npy", stream.getvalue()
    files[name] = data
    return {"file": name, "dtype": dtypes.mlir_name(array.dtype), "shape": list(array.shape)}


def load_array(folder: Path, entry: Mapping[str, Any]) -> np.ndarray:
    path = folder / Path(entry["file"]).name
    if path.suffix == ".npy":
        return np.load(path, allow_pickle=False)
    return np.frombuffer(path.read_bytes(), dtypes.from_mlir_name(entry["dtype"])).reshape(entry["shape"])


def failure_files(
    outcome: Outcome, trial: Trial | None, facts: Mapping[str, Any], source: str
) -> tuple[dict[str, Any], dict[str, bytes]]:
    """The manifest, and every file by name. They are bytes because a remote worker shares no disk with the run."""
    texts = {"log.txt": outcome.log, "source.py": source}
    files: dict[str, bytes] = {}
    calls = []
    if trial:
        texts |= {"module.mlir": trial.module, "located.mlir": trial.located() if trial.located else ""}
        if outcome.call is not None:
            first = 0 if trial.stateful else outcome.call
            for number, call in enumerate(trial.calls()[first : outcome.call + 1]):
                failed = first + number == outcome.call and outcome.stage is Stage.NUMERICS
                calls.append(_store_call(files, f"call{number}", call, outcome.actual if failed else ()))
    manifest = {
        "format": FAILURE_FORMAT,
        **facts,
        "verdict": outcome.verdict,
        "stage": outcome.stage,
        "message": outcome.message,
        "signature": outcome.signature,
        "patterns": [vars(pattern) for pattern in trial.patterns] if trial else [],
        "calls": calls,
    }
    texts[FAILURE_FILE] = json.dumps(manifest, indent=2) + "\n"
    return manifest, files | {name: text.encode(errors="replace") for name, text in texts.items() if text}


def _store_call(files: dict[str, bytes], stem: str, call: Call, actual: Sequence[np.ndarray]) -> dict[str, Any]:
    try:
        allowances = call.allowances()
    except StageError:
        allowances = [None] * len(call.expected)
    if actual and call.canonical:
        actual = call.canonical(actual)
    outputs = []
    for i, (path, expected, allowed) in enumerate(zip(call.paths, call.expected, allowances, strict=True)):
        arrays = {"expected": expected, "allowed": allowed, "actual": actual[i] if i < len(actual) else None}
        stored = {
            kind: store_array(files, f"{stem}_{kind}{i}", each) for kind, each in arrays.items() if each is not None
        }
        outputs.append({"path": path, **stored})
    inputs = [store_array(files, f"{stem}_input{i}", array) for i, array in enumerate(call.inputs)]
    return {
        "function": call.function,
        "label": call.label,
        "canonical": call.canonical is not None,
        "inputs": inputs,
        "outputs": outputs,
    }
