"""Evaluates the reference= of a case."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from harness.core import dtypes
from harness.core.errors import StageError
from harness.core.outcome import Stage, Verdict
from harness.ir.interface import Interface, adapt
from harness.sources.guard import user_code
from harness.sources.python_worker import PythonWorker
from harness.sources.tracing.export import Export
from harness.sources.tracing.results import as_arrays, output_paths, results_tree


def own_reference(
    reference: Callable[..., Any],
    forward: Export,
    interface: Interface,
    inputs: Sequence[np.ndarray],
    worker: PythonWorker,
    seconds: float,
) -> list[np.ndarray]:
    """In a worker, where a native crash costs one case. What cannot be sent there, or raises there, runs here."""
    binding, wanted = forward.binding, results_tree(forward.out_tree)  # XLA gives the variables that change
    with user_code(Stage.REFERENCE, seconds):
        copies = [array.copy() for array in inputs[: len(binding.leaves)]]  # it may sort in place
        call = binding.apply(lambda *arguments, **static: functools.partial(reference, *arguments, **static), copies)
    with binding.precision():
        structure, leaves = worker.call(functools.partial(_flat_result, call), seconds) or (None, [])
    with user_code(Stage.REFERENCE, seconds):
        if structure != str(wanted):
            with binding.precision():
                leaves, tree = _evaluated(call)
            if tree != wanted:
                message = f"wrong tree structure: the program returns {wanted}, and reference= returns {tree}"
                raise StageError(Verdict.MISMATCH, Stage.NUMERICS, message)
        return _as_declared(leaves, wanted, interface)


def _evaluated(call: Callable[[], Any]) -> tuple[list[Any], Any]:
    with jax.default_device(jax.devices("cpu")[0]), np.errstate(all="ignore"):
        return jax.tree.flatten(as_arrays(call()))


def _flat_result(call: Callable[[], Any]) -> tuple[str, list[Any]]:
    """As it can come back from the worker, which has its own copies of the user's classes."""
    leaves, tree = _evaluated(call)
    return str(tree), [np.asarray(leaf) if hasattr(leaf, "dtype") else leaf for leaf in leaves]


def _as_declared(leaves: Sequence[Any], tree: Any, interface: Interface) -> list[np.ndarray]:
    outputs = interface.outputs[: tree.num_leaves]
    arrays = [adapt(leaf, declared.dtype) for leaf, declared in zip(leaves, outputs, strict=True)]
    for path, array, declared in zip(output_paths(tree), arrays, outputs, strict=True):
        if array.dtype != declared.dtype or not declared.admits(array.shape):
            what, given = (
                "dtype" if array.dtype != declared.dtype else "shape",
                dtypes.describe(array.dtype, array.shape),
            )
            message = f"{path} {declared}: wrong {what}, reference= returns {given}. JAX and the reference must agree"
            raise StageError(Verdict.MISMATCH, Stage.NUMERICS, message)
    return arrays
