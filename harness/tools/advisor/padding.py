"""Pads a call with zeros up to a bucket's edge, and finds out whether that changes the answer."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from harness.core import dtypes
from harness.core.errors import StageError
from harness.core.outcome import Stage, Verdict
from harness.core.spec import Spec
from harness.core.trial import Arrays, Call, Form, Trial
from harness.run.engine import Engine
from harness.sources.subject import Subject
from harness.tools.advisor.workload import Workload

_LONGEST_STRIDE = 4


def pad(arrays: Arrays, like: Arrays) -> tuple[np.ndarray, ...]:
    return tuple(_padded(array, model) for array, model in zip(arrays, like, strict=True))


def _padded(array: np.ndarray, model: np.ndarray) -> np.ndarray:
    """One that needs no padding, as weights do, is not copied."""
    if array.shape == model.shape:
        return array
    whole = np.zeros(model.shape, model.dtype)
    whole[tuple(map(slice, array.shape))] = array
    return whole


def settled_calls(engine: Engine, subject: Subject) -> Sequence[Call]:
    """With their expected values and allowances. Raises StageError if JAX cannot run the subject."""
    trial = engine.trials.with_calls(subject)
    if trial.obstacle:
        raise StageError.of(trial.obstacle)
    return engine.oracle.settled(trial, trial.calls).calls


def padded_call(call: Call, at_edge: Call, label: str) -> Call:
    """Takes inputs of the edge's shapes, and still expects what the call gives with no padding."""
    inputs = pad(call.inputs, at_edge.inputs)
    return replace(call, inputs=inputs, form=Form.CUT, label=label)


def lengths_between(engine: Engine, workload: Workload, start: int, edge: int) -> list[int]:
    """With the edge they leave every remainder by 4, on which the windows of a strided convolution depend."""
    lengths = [
        each for each in range(max(start + 1, edge - _LONGEST_STRIDE + 1), edge) if (each - start) % _LONGEST_STRIDE
    ]
    return [each for each in lengths if not engine.trials.without_calls(workload.at(each)).obstacle]


def why_padding_fails(engine: Engine, workload: Workload, start: int, edge: int) -> str | None:
    """Of a bucket that serves the lengths from `start` to `edge`."""
    lengths = [start, *lengths_between(engine, workload, start, edge)]
    return next(filter(None, (_why_it_fails_at(engine, workload, length, edge) for length in lengths)), None)


def _why_it_fails_at(engine: Engine, workload: Workload, length: int, edge: int) -> str | None:
    """Asks JAX, so that IREE is never blamed for it.

    Zeros do not change the maximum of typical inputs, so inputs that are all of one sign are tried too.
    """
    at_edge = settled_calls(engine, workload.at(edge))[0]
    if at_edge.reference is None:
        raise StageError(Verdict.ERROR, Stage.REFERENCE, at_edge.unmeasured or "")
    for sign, inputs in ((0, ""), (-1, " of negative inputs"), (1, " of positive inputs")):
        for call in settled_calls(engine, workload.with_specs(partial(_signed, sign=sign)).at(length)):
            where = f"{workload.size}={length}{inputs} padded to {edge}"
            try:
                padded = padded_call(call, at_edge, where)
            except ValueError:
                return f"padding cannot work: an argument shrinks as {workload.size} grows"
            outputs = engine.oracle.reference.evaluate(at_edge.reference, padded.inputs, workload.case.timeout)
            if problem := engine.oracle.compare(Trial(at_edge.reference), padded, outputs).problem:
                mask = workload.case.mask
                fix = f"in spite of the mask {mask!r}" if mask else "unless the case supplies a mask (mask=)"
                return f"padding changes the answer, {fix}. At {where}, {'; '.join(problem.splitlines()[:2])}"
    return None


def _signed(spec: Spec, sign: int) -> Spec:
    kind = dtypes.kind(spec.dtype)
    if not sign or spec.bounds or kind in "bc" or (kind == "u" and sign < 0):
        return spec
    low, high = (1, min(100, dtypes.integer_limits(spec.dtype)[1])) if kind in "iu" else (0.5, 2)
    return replace(spec, bounds=(low, high) if sign > 0 else (-high, -low), edge_values=None)
