"""The one serialiser of trials: a JSON entry, and a file for each text and array. No pickle."""

import functools
import io
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from harness.core import dtypes
from harness.core.artifact import Artifact
from harness.core.npy import read_npy
from harness.core.outcome import Outcome, Stage, Verdict
from harness.core.packing import packed, packed_size, unpacked
from harness.core.safetensors_files import as_safetensors
from harness.core.trial import Arrays, Call, Form, Pattern, Refusal, Trial
from harness.core.weights import by_scope
from harness.oracle.forms import in_form

Write = Callable[[str, bytes], str]  # takes a proposed file name and the data, and returns the name that it used
Read = Callable[[str], bytes]


def writer_to(files: dict[str, bytes], prefix: str = "") -> Write:
    def write(name: str, data: bytes) -> str:
        files[prefix + name] = data
        return prefix + name

    return write


def store_array(write: Write, stem: str, array: np.ndarray) -> dict[str, Any]:
    """As .npy, or as raw .bin for a type that this format lacks, such as bfloat16. iree-run-module reads both."""
    if not dtypes.is_numpys_own(array.dtype):
        name = write(f"{stem}.bin", packed(array).tobytes())
    else:
        np.save(stream := io.BytesIO(), np.array(array, order="C"), allow_pickle=False)
        name = write(f"{stem}.npy", stream.getvalue())
    return {"file": name, "dtype": dtypes.mlir_name(array.dtype), "shape": list(array.shape)}


def parse_array(data: bytes, entry: Mapping[str, Any]) -> np.ndarray:
    if entry["file"].endswith(".npy"):
        return read_npy(io.BytesIO(data))
    dtype, shape = dtypes.from_mlir_name(entry["dtype"]), entry["shape"]
    where = (packed_size(dtype, shape), entry["offset"]) if "offset" in entry else ()
    return unpacked(np.frombuffer(data, np.uint8, *where), dtype, shape)


def _store_weights(write: Write, trial: Trial) -> dict[int, dict[str, Any]]:
    """A file for each scope, which iree-run-module takes. Returns the entry of each weight, by its position."""
    entries, inputs = {}, trial.calls[-1].inputs
    for scope, positions in by_scope({name: position for position, name in trial.weights.items()}).items():
        data, offsets = as_safetensors({key: inputs[position] for key, position in positions.items()})
        file = write(f"{scope}.safetensors", data)
        for key, position in positions.items():
            described = {"dtype": dtypes.mlir_name(inputs[position].dtype), "shape": list(inputs[position].shape)}
            entries[position] = {"file": file, "offset": offsets[key], **described}
    return entries


def store_trial(write: Write, trial: Trial, actual: Arrays = (), joins_weights: bool = False) -> dict[str, Any]:
    """For a trial that the oracle has settled. `actual` are the wrong outputs of its last call, if there were any."""
    texts = {"module": trial.module, "located": trial.located, "with_weights": trial.with_weights}
    # Every call has the same weights, as a rule, and they are stored once.
    joined = _store_weights(write, trial) if joins_weights and trial.calls else {}
    stored: dict[int, dict[str, Any]] = {}  # by an array's id

    def store_input(stem: str, array: np.ndarray, position: int) -> dict[str, Any]:
        if position not in trial.weights:
            return store_array(write, stem, array)
        if position in joined and array is trial.calls[-1].inputs[position]:
            return joined[position]
        return stored.get(id(array)) or stored.setdefault(id(array), store_array(write, stem, array))

    last = len(trial.calls) - 1
    return {
        **{name: text and write(f"{name}.mlir", text.encode(errors="replace")) for name, text in texts.items()},
        "artifact": trial.artifact and write("module.vmfb", trial.artifact.binary),
        "calls": [
            _store_call(write, f"call{number}", call, actual if number == last else (), store_input)
            for number, call in enumerate(trial.calls)
        ],
        "patterns": [vars(pattern) for pattern in trial.patterns],
        "refusal": trial.refusal and vars(trial.refusal),
        "tolerance": trial.tolerance,
        "stateful": trial.stateful,
        "needs_elements": trial.needs_elements,
        "meant_nan": trial.meant_nan,
        "refuses_nan": trial.refuses_nan,
        "caveat": trial.caveat,
        "weights": list(trial.weights.items()),
        "obstacle": _store_outcome(trial.obstacle),
        "doubt": _store_outcome(trial.doubt),
    }


def load_trial(read: Read, entry: Mapping[str, Any]) -> Trial:
    """What format 1 did not store has a default."""
    module, located, with_weights = (
        read(name).decode("utf-8-sig", "replace") if name else ""
        for name in (entry["module"], entry["located"], entry.get("with_weights"))
    )
    read, arrays = functools.lru_cache(maxsize=1)(read), dict[str, np.ndarray]()

    def array(stored: Mapping[str, Any]) -> np.ndarray:
        """Calls that were stored with the same weights get the same arrays, and so share a load."""
        if (key := str(stored)) not in arrays:
            arrays[key] = parse_array(read(stored["file"]), stored)
        return arrays[key]

    rtol, atol = entry.get("tolerance", (None, None))
    refusal = entry.get("refusal")
    return Trial(
        module,
        tuple(_load_call(array, call) for call in entry["calls"]),
        tuple(Pattern(**pattern) for pattern in entry.get("patterns", ())),
        refusal and Refusal(tuple(refusal["kinds"]), refusal["pattern"]),
        tolerance=(rtol and float(rtol), atol and float(atol)),
        stateful=bool(entry.get("stateful")),
        needs_elements=bool(entry.get("needs_elements")),
        meant_nan=tuple(entry.get("meant_nan", ())),
        refuses_nan=bool(entry.get("refuses_nan")),
        located=located,
        with_weights=with_weights,
        artifact=Artifact(read(entry["artifact"])) if entry.get("artifact") else None,
        caveat=entry.get("caveat"),
        weights={int(position): str(name) for position, name in entry.get("weights", ())},
        obstacle=_load_outcome(entry.get("obstacle")),
        doubt=_load_outcome(entry.get("doubt")),
    )


def _store_outcome(outcome: Outcome | None) -> list[Any] | None:
    return [outcome.verdict, outcome.stage, outcome.message, *outcome.causes] if outcome else None


def _load_outcome(entry: Sequence[Any] | None) -> Outcome | None:
    if not entry:
        return None
    verdict, stage, message, *causes = entry
    return Outcome(Verdict(verdict), Stage(stage), message, causes=tuple(causes))


def _store_call(write: Write, stem: str, call: Call, actual: Arrays, store_input: Callable[..., Any]) -> dict[str, Any]:
    assert call.allowed is not None
    is_plain = call.form is Form.PLAIN
    shown = actual and in_form(call, actual, call.expected)
    outputs = []
    for i, (path, expected, allowed) in enumerate(zip(call.paths, call.expected, call.allowed, strict=True)):
        arrays = {"expected": expected, "allowed": allowed, "actual": shown[i] if i < len(shown) else None}
        arrays["overall"] = call.overall[i] if call.overall else None
        arrays["scale"] = call.scale[i] if call.scale else None
        stored = {kind: store_array(write, f"{stem}_{kind}{i}", a) for kind, a in arrays.items() if a is not None}
        outputs.append({"path": path, **stored, **({"open": call.open[i]} if i in call.open else {})})
    return {
        "function": call.function,
        "label": call.label,
        "canonical": not is_plain,
        "form": call.form,
        "donated": call.donated,
        "extra": call.is_extra,
        "unmeasured": call.unmeasured,
        "inputs": [store_input(f"{stem}_input{i}", array, i) for i, array in enumerate(call.inputs)],
        "outputs": outputs,
        "raw": [store_array(write, f"{stem}_raw{i}", array) for i, array in enumerate(actual) if not is_plain],
    }


def _load_call(array: Callable[[Mapping[str, Any]], np.ndarray], entry: Mapping[str, Any]) -> Call:
    outputs = entry["outputs"]
    return Call(
        tuple(map(array, entry["inputs"])),
        tuple(output["path"] for output in outputs),
        tuple(array(output["expected"]) for output in outputs),
        [array(output["allowed"]) if "allowed" in output else None for output in outputs],
        entry["function"],
        entry["label"],
        form=Form(entry.get("form") or (Form.UNKNOWN if entry["canonical"] else Form.PLAIN)),
        donated=tuple(entry.get("donated") or ()),
        unmeasured=entry.get("unmeasured"),
        is_extra=bool(entry.get("extra")),
        open={i: str(output["open"]) for i, output in enumerate(outputs) if "open" in output},
        overall=[array(output["overall"]) if "overall" in output else None for output in outputs],
        scale=[array(output["scale"]) if "scale" in output else None for output in outputs],
    )
