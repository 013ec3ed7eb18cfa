"""Brings outputs that are not unique into the form in which they are compared."""

import numpy as np

from harness.core.errors import StageError
from harness.core.outcome import Stage, Verdict
from harness.core.trial import Arrays, Call, Form


def in_form(call: Call, outputs: Arrays, expected: Arrays) -> Arrays:
    match call.form:
        case Form.PLAIN:
            return outputs
        case Form.SELECTED:
            return _selected(call.inputs[0], *outputs)
        case Form.CUT:
            return cut(outputs, expected)
        case Form.EIGENVECTORS | Form.SINGULAR_VECTORS if not _can_be_turned(outputs, expected):
            return outputs
        case Form.EIGENVECTORS:
            return [outputs[0] * _phases(outputs[0], expected[0]), outputs[1]]
        case Form.SINGULAR_VECTORS:
            return _singular_vectors(outputs, expected)
    message = "the outputs are not unique, so only the case itself can judge them"
    raise StageError(Verdict.ERROR, Stage.REFERENCE, message)


def _selected(operand: np.ndarray, values: np.ndarray, indices: np.ndarray) -> Arrays:
    """The values, those that the indices point at along the last axis, and whether the indices are valid."""
    is_valid = (indices >= 0) & (indices < operand.shape[-1])
    selected = np.take_along_axis(operand, np.where(is_valid, indices, 0), -1)
    return [values, selected, np.asarray(is_valid.all() and np.diff(np.sort(indices)).all())]


def cut(arrays: Arrays, like: Arrays) -> Arrays:
    return [np.asarray(array[tuple(map(slice, model.shape))]) for array, model in zip(arrays, like, strict=True)]


def _can_be_turned(outputs: Arrays, expected: Arrays) -> bool:
    is_alike = [(each.shape, each.dtype) for each in outputs] == [(each.shape, each.dtype) for each in expected]
    return (
        is_alike and len(outputs) > 1 and all(each.size and np.isfinite(each).all() for each in (*outputs, *expected))
    )


def _phases(columns: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """The factor of size 1 that brings each column nearest to the wanted one."""
    return np.sign((columns.conj() * wanted).sum(-2, keepdims=True))


def _singular_vectors(outputs: Arrays, expected: Arrays) -> Arrays:
    values, left, right = outputs
    count = values.shape[-1]
    phases = _phases(left[..., :count], expected[1][..., :count])  # one for both, or their product would change

    def turned(columns: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        """The columns past the values span a null space, for which any basis is right."""
        u, _, vh = np.linalg.svd(columns[..., count:].mT.conj() @ wanted[..., count:])
        return np.concatenate([columns[..., :count] * phases, columns[..., count:] @ (u @ vh)], -1)

    return [values, turned(left, expected[1]), turned(right.mT.conj(), expected[2].mT.conj()).mT.conj()]
