"""Extends a function so that it returns its gradient too."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from harness.core import dtypes
from harness.core.errors import UsageError
from harness.core.spec import Spec
from harness.sources.tracing.binding import Binding
from harness.sources.tracing.skeleton import Parts, split_each


def with_gradient(binding: Binding, sizes: Mapping[str, Any]) -> tuple[Binding, list[str]]:
    """A binding that gives (outputs, gradients) at these sizes, and a name for each gradient.

    The gradient is that of a weighted sum of the outputs. Equal weights would hide errors: a softmax's is then zero.
    """
    chosen = [i for i, leaf in enumerate(binding.leaves) if dtypes.is_inexact(leaf.dtype)]
    with binding.precision():
        shapes = jax.eval_shape(lambda *leaves: binding.call(leaves), *binding.abstract(sizes))
    outputs = [i for i, shape in enumerate(jax.tree.leaves(shapes)) if dtypes.is_inexact(shape.dtype)]
    if not (chosen and outputs):
        raise UsageError("grad=True needs a floating-point argument and a floating-point result; remove it")

    def value_and_gradient(leaves: list[Any], weights: list[Any]) -> Any:
        def forward(*varied: Any) -> tuple[list[Any], Any]:
            replaced = dict(zip(chosen, varied, strict=True))
            value = binding.call([replaced.get(i, leaf) for i, leaf in enumerate(leaves)])
            flat = jax.tree.leaves(value)
            return [flat[i] for i in outputs], value

        _, pull_back, value = jax.vjp(forward, *(leaves[i] for i in chosen), has_aux=True)
        return value, pull_back(weights)

    flat_shapes = jax.tree.leaves(shapes)
    weights = [Spec(np.dtype(flat_shapes[i].dtype), flat_shapes[i].shape) for i in outputs]
    skeleton = split_each((list(binding.leaves), weights), ("args", "weights"), parts := Parts())
    extended = Binding(value_and_gradient, {}, skeleton, tuple(parts.leaves), tuple(parts.paths), binding.weak)
    extended = replace(extended, weights=binding.weights)
    return extended, [f"grad[{binding.leaf_names[i]}]" for i in chosen]
