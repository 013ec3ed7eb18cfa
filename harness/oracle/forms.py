"""Brings outputs that are not unique into the form in which they are compared."""

import numpy as np

from harness.core.errors import StageError
from harness.core.outcome import Stage, Verdict
from harness.core.trial import Arrays, Call, Form


def in_form(call: Call, outputs: Arrays) -> Arrays:
    match call.form:
        case Form.PLAIN:
            return outputs
        case Form.SELECTED:
            return _selected(call.inputs[0], *outputs)
        case Form.CUT:
            return cut(outputs, call.expected)
    message = "the outputs are not unique, so only the case itself can judge them"
    raise StageError(Verdict.ERROR, Stage.REFERENCE, message)


def _selected(operand: np.ndarray, values: np.ndarray, indices: np.ndarray) -> Arrays:
    """The values, those that the indices point at along the last axis, and whether the indices are valid."""
    is_valid = (indices >= 0) & (indices < operand.shape[-1])
    selected = np.take_along_axis(operand, np.where(is_valid, indices, 0), -1)
    return [values, selected, np.asarray(is_valid.all() and np.diff(np.sort(indices)).all())]


def cut(arrays: Arrays, like: Arrays) -> Arrays:
    return [np.asarray(array[tuple(map(slice, model.shape))]) for array, model in zip(arrays, like, strict=True)]
