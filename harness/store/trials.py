"""Calls as files: a JSON entry, and one file for each array. Failures and bundles share the form. No pickle."""

import io
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from harness.core import dtypes
from harness.core.errors import StageError
from harness.core.outcome import Stage, Verdict
from harness.core.trial import Allowances, Call
from harness.oracle.numerics import stated_allowance

Write = Callable[[str, bytes], str]  # takes a proposed file name and the data, and returns the name that it used
Read = Callable[[str], bytes]


def writer_to(files: dict[str, bytes], prefix: str = "") -> Write:
    def write(name: str, data: bytes) -> str:
        files[prefix + name] = data
        return prefix + name

    return write


def store_array(write: Write, stem: str, array: np.ndarray) -> dict[str, Any]:
    """As .npy, or as raw .bin for bfloat16, which that format lacks. iree-run-module reads both."""
    if array.dtype.kind == "V":
        name = write(f"{stem}.bin", array.tobytes())
    else:
        np.save(stream := io.BytesIO(), np.array(array, order="C"), allow_pickle=False)
        name = write(f"{stem}.npy", stream.getvalue())
    return {"file": name, "dtype": dtypes.mlir_name(array.dtype), "shape": list(array.shape)}


def parse_array(data: bytes, entry: Mapping[str, Any]) -> np.ndarray:
    if entry["file"].endswith(".npy"):
        return np.lib.format.read_array(io.BytesIO(data), allow_pickle=False)
    return np.frombuffer(data, dtypes.from_mlir_name(entry["dtype"])).reshape(entry["shape"])


def store_call(write: Write, stem: str, call: Call, actual: Sequence[np.ndarray] = ()) -> dict[str, Any]:
    """`actual` are the wrong outputs, if there were any."""
    unmeasured = None
    try:
        allowances = call.allowances()
    except StageError as error:
        allowances = call.sufficient or [stated_allowance(value) for value in call.expected]
        unmeasured = error.outcome.message
    shown = call.canonical(actual) if actual and call.canonical else actual
    outputs = []
    for i, (path, expected, allowed) in enumerate(zip(call.paths, call.expected, allowances, strict=True)):
        arrays = {"expected": expected, "allowed": allowed, "actual": shown[i] if i < len(shown) else None}
        stored = {kind: store_array(write, f"{stem}_{kind}{i}", a) for kind, a in arrays.items() if a is not None}
        outputs.append({"path": path, **stored})
    return {
        "function": call.function,
        "label": call.label,
        "canonical": call.canonical is not None,
        "unmeasured": unmeasured,
        "inputs": [store_array(write, f"{stem}_input{i}", array) for i, array in enumerate(call.inputs)],
        "outputs": outputs,
        "raw": [store_array(write, f"{stem}_raw{i}", array) for i, array in enumerate(actual) if call.canonical],
    }


def load_call(read: Read, entry: Mapping[str, Any]) -> Call:
    """A canonical form is Python code, so it is not stored: the outputs of such a call cannot be judged."""

    def array(stored: Mapping[str, Any]) -> np.ndarray:
        return parse_array(read(stored["file"]), stored)

    outputs = entry["outputs"]
    allowed = [array(output["allowed"]) if "allowed" in output else None for output in outputs]

    def allowances() -> Allowances:
        if entry.get("unmeasured"):
            raise StageError(Verdict.ERROR, Stage.REFERENCE, entry["unmeasured"])
        return allowed

    return Call(
        tuple(map(array, entry["inputs"])),
        tuple(array(output["expected"]) for output in outputs),
        tuple(output["path"] for output in outputs),
        allowances,
        entry["function"],
        entry["label"],
        canonical=_unknown_form if entry["canonical"] else None,
    )


def _unknown_form(_: Sequence[np.ndarray]) -> Sequence[np.ndarray]:
    raise StageError(
        Verdict.ERROR, Stage.REFERENCE, "the outputs are not unique, so only the case itself can judge them"
    )
