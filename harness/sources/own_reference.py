"""Evaluates the reference= of a case."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from harness.core import dtypes
from harness.core.errors import StageError
from harness.core.outcome import Stage, Verdict
from harness.ir.interface import Interface, adapt
from harness.sources.tracing.export import Export, output_paths


def own_reference(
    reference: Callable[..., Any], forward: Export, interface: Interface, inputs: Sequence[np.ndarray]
) -> list[np.ndarray]:
    binding = forward.binding
    copies = [array.copy() for array in inputs[: len(binding.leaves)]]  # it may sort in place
    with binding.precision(), jax.default_device(jax.devices("cpu")[0]), np.errstate(all="ignore"):
        leaves, tree = jax.tree.flatten(binding.call(copies, reference))
    if tree != forward.out_tree:
        message = f"wrong tree structure: the program returns {forward.out_tree}, and reference= returns {tree}"
        raise StageError(Verdict.MISMATCH, Stage.NUMERICS, message)
    arrays = [adapt(leaf, declared.dtype) for leaf, declared in zip(leaves, interface.outputs, strict=True)]
    for path, array, declared in zip(output_paths(tree), arrays, interface.outputs, strict=True):
        if array.dtype != declared.dtype or not declared.admits(array.shape):
            what, given = (
                "dtype" if array.dtype != declared.dtype else "shape",
                dtypes.describe(array.dtype, array.shape),
            )
            message = f"{path} {declared}: wrong {what}, reference= returns {given}. JAX and the reference must agree"
            raise StageError(Verdict.MISMATCH, Stage.NUMERICS, message)
    return arrays
